"""A client for one namespace of the Kubernetes API, which finds its cluster and credentials as kubectl does."""

import asyncio
import contextlib
import dataclasses
import importlib
import importlib.util
import json
import math
import os
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any, Self, TypeVar

from ...base.errors import DeskboxError, install_hint
from ...base.settings import Settings
from ...base.tasks import backoff
from ...transport import sanitize

if not all(map(importlib.util.find_spec, ("aiohttp", "kubernetes_asyncio"))):
    raise DeskboxError(
        "runtime_unavailable", f"The kubernetes runtime lacks its libraries. {install_hint('kubernetes')}"
    )

import aiohttp

Object = dict[str, Any]
WebSocket = aiohttp.ClientWebSocketResponse

GROUPS = {"networkpolicies": "networking.k8s.io"}
"""The API group of each resource that we use outside the core group."""

_TIMEOUT = 30
_MAX_ATTEMPTS = 4
_MAX_CONCURRENT_REQUESTS = 32
# What has been deleted counts against a quota for a moment more, as when a box stops and starts.
_QUOTA_LAG_SECONDS = 4
_MAX_RESPONSE_BYTES = 32 << 20
_WATCH_SECONDS = 120
_ONLY_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"
_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_DEFAULT_KUBECONFIG = "~/.kube/config"
# A credential plug-in may be waiting for a person to sign in.
_SIGN_IN_TIMEOUT = 120

_Result = TypeVar("_Result")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Credentials:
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
                async with asyncio.timeout(_SIGN_IN_TIMEOUT):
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


class ApiError(DeskboxError):
    def __init__(self, http_status: int, body: bytes | Object) -> None:
        with contextlib.suppress(ValueError):
            body = json.loads(body) if isinstance(body, bytes) else body
        fields = body if isinstance(body, dict) else {"message": body}
        text = fields.get("message") or f"status {http_status}"
        self.detail = sanitize(text.decode(errors="replace") if isinstance(text, bytes) else text).rstrip(".?")
        self.http_status, self.reason = http_status, fields.get("reason")
        super().__init__(*self._explain())

    def _explain(self) -> tuple[str, str]:
        reason = self.detail.partition("is forbidden: ")[2] or self.detail
        if "exceeded quota" in reason:
            return "quota_exceeded", f"The namespace is full: {reason}. Delete some boxes, or raise its ResourceQuota."
        if "failed quota" in reason:
            return "quota_exceeded", f"The namespace has a ResourceQuota: {reason}. Give the box those limits."
        if "violates PodSecurity" in reason:
            level = "`baseline` (`privileged` with DESKBOX_KUBE_REDIRECT)"
            return "runtime_unavailable", f"Boxes need a namespace of Pod Security level {level}. The pod {reason}."
        if self.http_status == 404 and reason.startswith("namespaces "):
            return "runtime_unavailable", f"Kubernetes says: {reason}. Create it, or set DESKBOX_KUBE_NAMESPACE."
        if self.http_status == 401:
            return "runtime_unavailable", "Kubernetes does not accept our credentials. Renew them, as for kubectl."
        if self.http_status == 403 and " cannot " in reason:
            return "runtime_unavailable", f"Kubernetes refused: {reason}. `deskbox doctor` checks RBAC permissions."
        if self.http_status in (403, 422):
            return "invalid_request", f"Kubernetes refused: {reason}. Change the box's limits or runtime_options."
        return "runtime_unavailable", f"Kubernetes answered: {reason}. Try again, or run `deskbox doctor`."

    @property
    def is_transient(self) -> bool:
        return self.http_status in (429, 500, 502, 503, 504) or self.reason == "Conflict"


class Api:
    """A connection to the API server. A path such as `pods/NAME` is in the namespace, unless it starts with /."""

    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession, namespace: str) -> None:
        self.namespace, self.url = namespace, str(credentials.client_config.host)
        self.is_in_cluster = credentials.files is None
        self._credentials, self._session = credentials, session
        self._last_deleted_at = -math.inf
        self._renew_lock, self._slots = asyncio.Lock(), asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls, settings: Settings) -> AsyncIterator[Self]:
        credentials = await Credentials.find(settings)
        # Each box's streams hold connections for as long as it runs.
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(_TIMEOUT, sock_connect=5)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield cls(credentials, session, settings.kube_namespace or credentials.namespace)

    async def get(self, path: str, *, only_metadata: bool = False) -> Object | None:
        """Returns the object at `path`, or None if there is none."""
        return await self._call_or_none("GET", path, accept=_ONLY_METADATA.format("") if only_metadata else None)

    async def list_all(self, resource: str, *, only_metadata: bool = False, **query: str) -> tuple[list[Object], str]:
        """Returns the objects, and the resource version to watch from."""
        objects: list[Object] = []
        cursor, accept = "", _ONLY_METADATA.format("List") if only_metadata else None
        while True:
            page = await self.call("GET", resource, None, accept=accept, limit="500", **query, **{"continue": cursor})
            objects += page.get("items") or ()
            if not (cursor := page["metadata"].get("continue")):
                return objects, page["metadata"]["resourceVersion"]

    async def create(self, resource: str, body: Object) -> Object | None:
        """Creates an object. Returns None if it exists already, as after an attempt whose response was lost."""
        deadline, delays = self._last_deleted_at + _QUOTA_LAG_SECONDS, backoff(0.2, 1)
        while True:
            try:
                return await self.call("POST", resource, body)
            except ApiError as error:
                if error.reason == "AlreadyExists":
                    return None
                if error.code != "quota_exceeded" or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(next(delays))

    async def apply(self, resource: str, body: Object) -> None:
        path, kind = f"{resource}/{body['metadata']['name']}", "application/apply-patch+yaml"
        await self.call("PATCH", path, body, content_type=kind, fieldManager="deskbox", force="true")

    async def label(self, path: str, labels: dict[str, str]) -> None:
        await self.call("PATCH", path, {"metadata": {"labels": labels}}, content_type="application/merge-patch+json")

    async def delete(self, path: str, **query: str) -> bool:
        """Deletes an object, and returns whether it existed."""
        self._last_deleted_at = time.monotonic()
        return await self._call_or_none("DELETE", path, **query) is not None

    async def _call_or_none(self, method: str, path: str, **options: Any) -> Object | None:
        try:
            return await self.call(method, path, **options)
        except ApiError as error:
            if error.http_status != 404:
                raise
        return None

    async def call(self, method: str, path: str, body: Object | None = None, **options: Any) -> Object:
        try:
            content: Object = json.loads(await self.read(method, path, body, **options))
        except ValueError:
            raise DeskboxError("runtime_unavailable", f"{self.url} is no Kubernetes. Check the kubeconfig.") from None
        return content

    async def read(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        *,
        content_type: str = "application/json",
        accept: str | None = None,
        **query: str,
    ) -> bytes:
        headers = {"Content-Type": content_type} | ({"Accept": accept} if accept else {})
        data = None if body is None else json.dumps(body)

        async def send(url: str, auth: dict[str, str], options: dict[str, Any]) -> bytes:
            request = self._session.request(method, url, params=query, data=data, headers=headers | auth, **options)
            async with request as response:
                content = await _read_body(response)
            if not response.ok:
                raise ApiError(response.status, content)
            return content

        async with self._slots:
            return await self._with_retries(path, send)

    async def watch(self, resource: str, version: str, **query: str) -> AsyncIterator[Object]:
        """Yields events for a few minutes. Raises an ApiError with the status 410 when `version` is too old."""
        query |= {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        timeout = aiohttp.ClientTimeout(_WATCH_SECONDS + _TIMEOUT, sock_connect=5)

        async def send(url: str, auth: dict[str, str], options: dict[str, Any]) -> aiohttp.ClientResponse:
            options |= {"timeout": timeout, "read_bufsize": 2 << 20}
            response = await self._session.get(url, params=query, headers=auth, **options)
            if not response.ok:
                async with response:
                    raise ApiError(response.status, await _read_body(response))
            return response

        async with await self._with_retries(resource, send, attempts=1) as response:
            try:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"])
                    yield event
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise self._unreachable(error) from None

    async def stream(self, path: str, query: list[tuple[str, str]]) -> WebSocket:
        async def send(url: str, auth: dict[str, str], options: dict[str, Any]) -> WebSocket:
            options |= {"protocols": ["v4.channel.k8s.io"], "heartbeat": _TIMEOUT}
            options["timeout"] = aiohttp.ClientWSTimeout(ws_close=1)
            try:
                remote: WebSocket = await self._session.ws_connect(url, params=query, headers=auth, **options)
            except aiohttp.WSServerHandshakeError as error:
                verb = "we cannot get" if error.status == 403 else f"status {error.status} for"
                raise ApiError(error.status, {"message": f"{verb} {path}"}) from None
            return remote

        return await self._with_retries(path, send, attempts=1)

    async def _with_retries(
        self,
        path: str,
        send: Callable[[str, dict[str, str], dict[str, Any]], Awaitable[_Result]],
        attempts: int = _MAX_ATTEMPTS,
    ) -> _Result:
        """Sends a request, retrying transient failures and renewing expired credentials.

        Every request of ours is safe to repeat, as we choose the names of what we create.
        """
        has_renewed, delays, deadline = False, backoff(0.2, 2), time.monotonic() + _TIMEOUT
        while True:
            credentials, attempts = self._credentials, attempts - 1
            config = credentials.client_config
            options = {"ssl": credentials.tls, "proxy": config.proxy, "server_hostname": config.tls_server_name}
            try:
                return await send(f"{config.host}{self._absolute(path)}", await credentials.headers(), options)
            except ApiError as error:
                if error.http_status == 401 and not has_renewed:
                    has_renewed = True
                    await self._renew(credentials)
                    continue
                if error.http_status == 429 and time.monotonic() < deadline:
                    await asyncio.sleep(1)  # the least that a busy API server asks for
                elif attempts <= 0 or not error.is_transient:
                    raise
            except (aiohttp.ClientError, OSError) as error:
                if attempts <= 0 or isinstance(error, (aiohttp.ClientSSLError, TimeoutError)):
                    raise self._unreachable(error) from None
            await asyncio.sleep(next(delays))

    async def _renew(self, refused: Credentials) -> None:
        async with self._renew_lock:
            if self._credentials is refused:
                self._credentials = await refused.renewed()

    def _absolute(self, path: str) -> str:
        if path.startswith("/"):
            return path
        group = GROUPS.get(path.partition("/")[0])
        return f"/{f'apis/{group}' if group else 'api'}/v1/namespaces/{self.namespace}/{path}"

    def _unreachable(self, error: Exception) -> DeskboxError:
        detail = sanitize(str(error)) or "it did not answer in time"
        message = f"Cannot reach Kubernetes at {self.url}: {detail}. See whether kubectl can, then try again."
        return DeskboxError("runtime_unavailable", message)


async def _read_body(response: aiohttp.ClientResponse) -> bytes:
    content = bytearray()
    async for data in response.content.iter_any():
        content += data
        if len(content) > _MAX_RESPONSE_BYTES:
            raise DeskboxError("runtime_unavailable", "Kubernetes sent an answer of over 32 MiB. Check the cluster.")
    return bytes(content)
