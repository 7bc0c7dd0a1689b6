"""Requests to the API server about one namespace, with retries, and its refusals in words."""

import asyncio
import contextlib
import importlib.util
import json
import math
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, Self, TypeVar

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...transport import plain
from ..backoff import backoff
from .credentials import Credentials

if not all(map(importlib.util.find_spec, ("aiohttp", "kubernetes_asyncio"))):
    raise DeskboxError("runtime_unavailable", "The kubernetes runtime needs `pip install 'deskbox[kubernetes]'`.")

import aiohttp

Object = dict[str, Any]
WebSocket = aiohttp.ClientWebSocketResponse

GROUPS = {"networkpolicies": "networking.k8s.io"}
"""Of the resources that we use, those outside the core group."""

_TIMEOUT = 30
_TRIES = 4
_AT_ONCE = 32
# What has been deleted counts against a quota for a moment more, as when a box stops and starts.
_QUOTA_LAG = 4
_LARGEST_ANSWER = 32 << 20
_WATCH_SECONDS = 120
_ONLY_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"

_Result = TypeVar("_Result")


class ApiError(DeskboxError):
    def __init__(self, http_status: int, answer: bytes | Object) -> None:
        with contextlib.suppress(ValueError):
            answer = json.loads(answer) if isinstance(answer, bytes) else answer
        fields = answer if isinstance(answer, dict) else {"message": answer}
        said = fields.get("message") or f"status {http_status}"
        self.said = plain(said.decode(errors="replace") if isinstance(said, bytes) else said).rstrip(".?")
        self.http_status, self.reason = http_status, fields.get("reason")
        super().__init__(*self._in_words())

    def _in_words(self) -> tuple[str, str]:
        why = self.said.partition("is forbidden: ")[2] or self.said
        if "exceeded quota" in why:
            return "quota_exceeded", f"The namespace is full: {why}. Delete some boxes, or raise its ResourceQuota."
        if "failed quota" in why:
            return "quota_exceeded", f"The namespace has a ResourceQuota: {why}. Give the box those limits."
        if "violates PodSecurity" in why:
            level = "`baseline` (`privileged` with DESKBOX_KUBE_REDIRECT)"
            return "runtime_unavailable", f"Boxes need a namespace of Pod Security level {level}. The pod {why}."
        if self.http_status == 404 and why.startswith("namespaces "):
            return "runtime_unavailable", f"Kubernetes says: {why}. Create it, or set DESKBOX_KUBE_NAMESPACE."
        if self.http_status == 401:
            return "runtime_unavailable", "Kubernetes does not accept our credentials. Renew them, as for kubectl."
        if self.http_status == 403 and " cannot " in why:
            return "runtime_unavailable", f"Kubernetes refused: {why}. `deskbox doctor` lists the missing rights."
        if self.http_status in (403, 422):
            return "invalid_request", f"Kubernetes refused: {why}. Change the box's limits or runtime_options."
        return "runtime_unavailable", f"Kubernetes answered: {why}. Try again, or run `deskbox doctor`."

    @property
    def may_pass(self) -> bool:
        return self.http_status in (429, 500, 502, 503, 504) or self.reason == "Conflict"


class Api:
    def __init__(self, credentials: Credentials, session: aiohttp.ClientSession, namespace: str) -> None:
        self.namespace, self.url = namespace, credentials.url
        self.is_in_the_cluster = credentials.files is None
        self._credentials, self._session = credentials, session
        self._freed_at = -math.inf
        self._renewing, self._turns = asyncio.Lock(), asyncio.Semaphore(_AT_ONCE)

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls, settings: Settings) -> AsyncIterator[Self]:
        credentials = await Credentials.find(settings)
        # Each box's streams hold connections for as long as it runs.
        connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(_TIMEOUT, sock_connect=5)
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
            yield cls(credentials, session, settings.kube_namespace or credentials.namespace)

    async def get(self, path: str, *, only_metadata: bool = False) -> Object | None:
        """`path` is like pods/NAME. None if there is no such thing."""
        return await self._unless_absent("GET", path, accept=_ONLY_METADATA.format("") if only_metadata else None)

    async def list_all(self, resource: str, *, only_metadata: bool = False, **query: str) -> tuple[list[Object], str]:
        """The objects, and the version to watch from."""
        found: list[Object] = []
        more, accept = "", _ONLY_METADATA.format("List") if only_metadata else None
        while True:
            page = await self.call("GET", resource, None, accept=accept, limit="500", **query, **{"continue": more})
            found += page.get("items") or ()
            if not (more := page["metadata"].get("continue")):
                return found, page["metadata"]["resourceVersion"]

    async def create(self, resource: str, body: Object) -> Object | None:
        """None if it was there already, as after a try whose answer was lost."""
        deadline, waits = self._freed_at + _QUOTA_LAG, backoff(0.2, 1)
        while True:
            try:
                return await self.call("POST", resource, body)
            except ApiError as error:
                if error.reason == "AlreadyExists":
                    return None
                if error.code != "quota_exceeded" or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(next(waits))

    async def apply(self, resource: str, body: Object) -> None:
        path, kind = f"{resource}/{body['metadata']['name']}", "application/apply-patch+yaml"
        await self.call("PATCH", path, body, content_type=kind, fieldManager="deskbox", force="true")

    async def label(self, path: str, labels: dict[str, str]) -> None:
        await self.call("PATCH", path, {"metadata": {"labels": labels}}, content_type="application/merge-patch+json")

    async def delete(self, path: str, **query: str) -> bool:
        """Whether it was there."""
        self._freed_at = time.monotonic()
        return await self._unless_absent("DELETE", path, **query) is not None

    async def _unless_absent(self, method: str, path: str, **options: Any) -> Object | None:
        try:
            return await self.call(method, path, **options)
        except ApiError as error:
            if error.http_status != 404:
                raise
        return None

    async def call(self, method: str, path: str, body: Object | None = None, **options: Any) -> Object:
        try:
            answer: Object = json.loads(await self.read(method, path, body, **options))
        except ValueError:
            raise DeskboxError("runtime_unavailable", f"{self.url} is no Kubernetes. Check the kubeconfig.") from None
        return answer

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

        async def ask(url: str, identity: dict[str, str], route: dict[str, Any]) -> bytes:
            request = self._session.request(method, url, params=query, data=data, headers=headers | identity, **route)
            async with request as response:
                answer = await _whole(response)
            if not response.ok:
                raise ApiError(response.status, answer)
            return answer

        async with self._turns:
            return await self._patiently(path, ask)

    async def watch(self, resource: str, version: str, **query: str) -> AsyncIterator[Object]:
        """Events, for a few minutes. Raises an ApiError with the status 410 when `version` is too old."""
        query |= {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "true"}
        query["timeoutSeconds"] = str(_WATCH_SECONDS)
        timeout = aiohttp.ClientTimeout(_WATCH_SECONDS + _TIMEOUT, sock_connect=5)

        async def ask(url: str, identity: dict[str, str], route: dict[str, Any]) -> aiohttp.ClientResponse:
            response = await self._session.get(
                url, params=query, headers=identity, timeout=timeout, read_bufsize=2 << 20, **route
            )
            if not response.ok:
                async with response:
                    raise ApiError(response.status, await _whole(response))
            return response

        async with await self._patiently(resource, ask, tries=1) as response:
            try:
                async for line in response.content:
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"])
                    yield event
            except (aiohttp.ClientError, OSError, ValueError) as error:
                raise self._out_of_reach(error) from None

    async def stream(self, path: str, query: list[tuple[str, str]]) -> WebSocket:
        async def ask(url: str, identity: dict[str, str], route: dict[str, Any]) -> WebSocket:
            try:
                remote: WebSocket = await self._session.ws_connect(
                    url,
                    params=query,
                    headers=identity,
                    protocols=["v4.channel.k8s.io"],
                    heartbeat=_TIMEOUT,
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                    **route,
                )
            except aiohttp.WSServerHandshakeError as error:
                verb = "we cannot get" if error.status == 403 else f"status {error.status} for"
                raise ApiError(error.status, {"message": f"{verb} {path}"}) from None
            return remote

        return await self._patiently(path, ask, tries=1)

    async def _patiently(
        self, path: str, ask: Callable[[str, dict[str, str], dict[str, Any]], Awaitable[_Result]], tries: int = _TRIES
    ) -> _Result:
        """Every request of ours can be repeated, as we choose the names of what we make."""
        has_renewed, waits, deadline = False, backoff(0.2, 2), time.monotonic() + _TIMEOUT
        while True:
            credentials, tries = self._credentials, tries - 1
            try:
                return await ask(self._url_of(path), await credentials.headers(), credentials.route)
            except ApiError as error:
                if error.http_status == 401 and not has_renewed:
                    has_renewed = True
                    await self._renew(credentials)
                    continue
                if error.http_status == 429 and time.monotonic() < deadline:
                    await asyncio.sleep(1)  # the least that a busy API server asks for
                elif tries <= 0 or not error.may_pass:
                    raise
            except (aiohttp.ClientError, OSError) as error:
                if tries <= 0 or isinstance(error, (aiohttp.ClientSSLError, TimeoutError)):
                    raise self._out_of_reach(error) from None
            await asyncio.sleep(next(waits))

    async def _renew(self, refused: Credentials) -> None:
        async with self._renewing:
            if self._credentials is refused:
                self._credentials = await refused.renewed()

    def _url_of(self, path: str) -> str:
        if path.startswith("/"):
            return self._credentials.url + path
        group = GROUPS.get(path.partition("/")[0])
        return f"{self._credentials.url}/{f'apis/{group}' if group else 'api'}/v1/namespaces/{self.namespace}/{path}"

    def _out_of_reach(self, error: Exception) -> DeskboxError:
        said = plain(str(error)) or "it did not answer in time"
        message = f"Cannot reach Kubernetes at {self.url}: {said}. See whether kubectl can, then try again."
        return DeskboxError("runtime_unavailable", message)


async def _whole(response: aiohttp.ClientResponse) -> bytes:
    answer = bytearray()
    async for data in response.content.iter_any():
        answer += data
        if len(answer) > _LARGEST_ANSWER:
            raise DeskboxError("runtime_unavailable", "Kubernetes sent an answer of over 32 MiB. Check the cluster.")
    return bytes(answer)
