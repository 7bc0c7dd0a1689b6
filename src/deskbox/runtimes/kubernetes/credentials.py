"""Finding the cluster and our credentials for it, as kubectl would."""

import asyncio
import dataclasses
import importlib
import os
import ssl
from pathlib import Path
from typing import Any, Self

from ...base.errors import DeskboxError
from ...base.settings import Settings

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_DEFAULT_KUBECONFIG = "~/.kube/config"
# A credential plug-in may be waiting for a person to sign in.
_TIMEOUT = 120


@dataclasses.dataclass(frozen=True, kw_only=True)
class Credentials:
    """The cluster's address, with the TLS settings and the token for it."""

    files: str | None
    """The kubeconfig, or None for the service account of the pod that we run in."""
    context: str | None
    namespace: str
    client_config: Any
    tls: ssl.SSLContext

    @classmethod
    async def find(cls, settings: Settings) -> Self:
        files = str(settings.kube_config or os.environ.get("KUBECONFIG", ""))
        is_in_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (_SERVICE_ACCOUNT / "token").exists()
        if is_in_pod and not (files or settings.kube_context):
            return await cls._load(None, None)
        return await cls._load(files or os.path.expanduser(_DEFAULT_KUBECONFIG), settings.kube_context)

    async def renewed(self) -> Self:
        """Loads the credentials again from the same context, even if another has become the current one."""
        return await self._load(self.files, self.context)

    async def headers(self) -> dict[str, str]:
        token = await self.client_config.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}

    @property
    def url(self) -> str:
        return str(self.client_config.host)

    @property
    def connection_options(self) -> dict[str, Any]:
        """The connection arguments for each of aiohttp's requests."""
        config = self.client_config
        return {"ssl": self.tls, "proxy": config.proxy, "server_hostname": config.tls_server_name}

    @classmethod
    async def _load(cls, files: str | None, context: str | None) -> Self:
        library = await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")  # which takes most of a second
        config = library.client.Configuration()
        advice = "Set DESKBOX_KUBE_CONFIG or KUBECONFIG to one that kubectl works with."
        if files and not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
            raise DeskboxError("runtime_unavailable", f"There is no kubeconfig at {files}. {advice}")
        try:
            if files is None:
                library.config.load_incluster_config(config)
                namespace = (_SERVICE_ACCOUNT / "namespace").read_text().strip()
            else:
                async with asyncio.timeout(_TIMEOUT):
                    chosen = (await library.config.load_kube_config(files, context, config)).current_context
                context, namespace = chosen["name"], chosen["context"].get("namespace") or "default"
            tls = _tls(config)
        except Exception as error:  # the library passes on whatever YAML, a plug-in or a missing key raises
            detail = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            message = f"Cannot use {f'the kubeconfig {files}' if files else 'the service account'}: {detail}. {advice}"
            raise DeskboxError("runtime_unavailable", message) from None
        return cls(files=files, context=context, namespace=namespace, client_config=config, tls=tls)


def _tls(config: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=config.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' authorities lack extensions that it demands
    if not config.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if config.cert_file:
        context.load_cert_chain(config.cert_file, config.key_file)
    return context
