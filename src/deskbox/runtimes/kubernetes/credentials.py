"""Finding the cluster, and who we are to it, as kubectl would."""

import asyncio
import dataclasses
import importlib
import os
import ssl
from pathlib import Path
from typing import Any, Self

from ...base.errors import DeskboxError
from ...base.settings import Settings

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_USUAL_FILE = "~/.kube/config"
# A credential plug-in may be waiting for a person to sign in.
_TIMEOUT = 120


@dataclasses.dataclass(frozen=True, kw_only=True)
class Credentials:
    files: str | None
    """The kubeconfig, or None for the account of the pod that we run in."""
    context: str | None
    namespace: str
    library_configuration: Any
    tls: ssl.SSLContext

    @classmethod
    async def find(cls, settings: Settings) -> Self:
        files = str(settings.kube_config or os.environ.get("KUBECONFIG", ""))
        is_in_a_pod = "KUBERNETES_SERVICE_HOST" in os.environ and (_ACCOUNT / "token").exists()
        if is_in_a_pod and not (files or settings.kube_context):
            return await cls._load(None, None)
        return await cls._load(files or os.path.expanduser(_USUAL_FILE), settings.kube_context)

    async def renewed(self) -> Self:
        """In the same context, whichever has become the current one."""
        return await self._load(self.files, self.context)

    async def headers(self) -> dict[str, str]:
        token = await self.library_configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token.strip()} if token else {}

    @property
    def url(self) -> str:
        return str(self.library_configuration.host)

    @property
    def route(self) -> dict[str, Any]:
        """Arguments for each of aiohttp's requests."""
        found = self.library_configuration
        return {"ssl": self.tls, "proxy": found.proxy, "server_hostname": found.tls_server_name}

    @classmethod
    async def _load(cls, files: str | None, context: str | None) -> Self:
        library = await asyncio.to_thread(importlib.import_module, "kubernetes_asyncio")  # which takes most of a second
        found = library.client.Configuration()
        advice = "Set DESKBOX_KUBE_CONFIG or KUBECONFIG to one that kubectl works with."
        if files and not any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
            raise DeskboxError("runtime_unavailable", f"There is no kubeconfig at {files}. {advice}")
        try:
            if files is None:
                library.config.load_incluster_config(found)
                namespace = (_ACCOUNT / "namespace").read_text().strip()
            else:
                async with asyncio.timeout(_TIMEOUT):
                    chosen = (await library.config.load_kube_config(files, context, found)).current_context
                context, namespace = chosen["name"], chosen["context"].get("namespace") or "default"
            tls = _tls(found)
        except Exception as error:  # the library passes on whatever YAML, a plug-in or a missing key raises
            said = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            message = f"Cannot use {f'the kubeconfig {files}' if files else 'the service account'}: {said}. {advice}"
            raise DeskboxError("runtime_unavailable", message) from None
        return cls(files=files, context=context, namespace=namespace, library_configuration=found, tls=tls)


def _tls(found: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=found.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # many clusters' authorities lack extensions that it demands
    if not found.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if found.cert_file:
        context.load_cert_chain(found.cert_file, found.key_file)
    return context
