"""The control plane's endpoints. Older SDKs create and connect without `/v2`, so both spellings are served."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import pydantic
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from ....api.routing.context import principal_of
from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....base.validation import first_problem
from ....box.box import Box
from ....manager import forks, suspend
from ....manager.manager import BoxManager
from .. import errors
from ..credentials import Credentials
from ..ports import Ports
from ..sandboxes import egress, lifecycle, models, snapshots
from . import listing

_SANDBOX = "/sandboxes/(?P<id>[^/]+)"
_UNSUPPORTED = {
    "templates": ("building or changing templates", "The owner defines them with `deskbox template`."),
    "volume": ("E2B's volumes", "The owner can define a template with volumes."),
    "secrets": ("E2B's secrets", "The owner can bind a secret with `deskbox secret`."),
}

_Model = TypeVar("_Model", bound=models.RequestModel)

_MAX_CACHED_RESPONSES = 4096
_MAX_KEY_CHARS = 255


def build(boxes: BoxManager, credentials: Credentials, ports: Ports) -> ASGIApp:
    return _Routes(boxes, credentials, ports)


class _Routes:
    def __init__(self, boxes: BoxManager, credentials: Credentials, ports: Ports) -> None:
        self._boxes, self._credentials, self._ports = boxes, credentials, ports
        self._idempotency, self._metrics = IdempotencyCache(boxes), listing.Metrics()
        routes: dict[str, Callable[[Request], Awaitable[Response | None]]] = {
            "POST /sandboxes": self._create,
            f"DELETE {_SANDBOX}": self._kill,
            "GET /sandboxes": self._list,
            f"GET (?!/sandboxes/metrics$){_SANDBOX}": self._inspect,
            f"POST {_SANDBOX}/connect": self._connect,
            f"POST {_SANDBOX}/timeout": self._set_timeout,
            f"POST {_SANDBOX}/pause": self._pause,
            f"PUT {_SANDBOX}/paused-retention": self._set_retention,
            f"PUT {_SANDBOX}/network": self._update_network,
            f"GET {_SANDBOX}/metrics": self._read_metrics,
            f"POST {_SANDBOX}/fork": self._fork,
            f"POST {_SANDBOX}/snapshots": self._take_snapshot,
            "GET /snapshots": self._list_snapshots,
            "GET /templates/aliases/(?P<id>.+)": self._find_template,
            "DELETE /templates/(?!tags$)(?P<id>.+)": self._delete_snapshot,
        }
        self._routes = [(re.compile(pattern), handler) for pattern, handler in routes.items()]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        line = f"{scope['method']} {scope['route_path'].removeprefix('/v2')}"
        for pattern, handler in self._routes:
            if found := pattern.fullmatch(line):
                scope["path_params"] = found.groupdict()
                try:
                    response = await handler(Request(scope, receive))
                except pydantic.ValidationError as error:
                    raise _invalid(error) from None
                return await (response or Response(status_code=204))(scope, receive, send)
        other = line[:200], "See docs/reference/e2b-compatibility.md for what is served."
        resource = line.replace("/v3", "", 1).split("/")[1]
        raise errors.unsupported(*next((words for name, words in _UNSUPPORTED.items() if name in resource), other))

    async def _create(self, request: Request) -> Response:
        principal, body = principal_of(request), await _body(request, models.NewSandbox)

        async def create() -> object:
            box = await lifecycle.create(self._boxes, principal, body, request.headers.get("idempotency-key"))
            if body.network.allow_public_traffic:
                await self._ports.make_public(principal, box)
            return self._with_tokens(request, principal, box)

        return await self._idempotency.respond(request, create)

    async def _kill(self, request: Request) -> None:
        await self._boxes.delete(principal_of(request), self._sandbox(request).record.id)

    async def _list(self, request: Request) -> Response:
        query = _query(request, models.SandboxQuery)
        found = listing.matching(self._boxes, principal_of(request), query)
        by_key = {(box.record.created_at, box.record.id): box for box in found}
        return listing.page(by_key, listing.describe, query, newest_first=query.order == "desc")

    async def _inspect(self, request: Request) -> Response:
        box = self._sandbox(request)
        info = listing.describe(box)
        info["network"]["allowPublicTraffic"] = self._ports.made_public_by(box) is not None
        return JSONResponse(info | {"domain": self._ports.domain(request.scope)})

    async def _connect(self, request: Request) -> Response:
        principal, box = principal_of(request), self._sandbox(request)
        was_paused = await lifecycle.connect(self._boxes, principal, box, await _body(request, models.Connect))
        return JSONResponse(self._with_tokens(request, principal, box), 201 if was_paused else 200)

    async def _set_timeout(self, request: Request) -> None:
        box, body = self._sandbox(request), await _body(request, models.Timeout)
        await lifecycle.set_timeout(self._boxes, principal_of(request), box, body.timeout)

    async def _pause(self, request: Request) -> None:
        with errors.recoded("person_in_control", "forbidden"):  # the SDK would read its 409 as "paused already"
            await lifecycle.pause(self._sandbox(request), principal_of(request), await _body(request, models.Pause))

    async def _set_retention(self, request: Request) -> None:
        box, body = self._sandbox(request), await _body(request, models.Retention)
        await suspend.set_retention(box, principal_of(request), body.paused_retention_seconds)

    async def _update_network(self, request: Request) -> None:
        await egress.update(self._sandbox(request), principal_of(request), await _body(request, models.Egress))

    async def _read_metrics(self, request: Request) -> Response:
        return JSONResponse(await self._metrics.read(self._sandbox(request), _query(request, models.Period)))

    async def _fork(self, request: Request) -> Response:
        principal, source, body = principal_of(request), self._sandbox(request), await _body(request, models.Fork)

        async def fork() -> object:
            created, _ = await forks.fork(self._boxes, principal, source, body.count, None, body.timeout)
            for box in created if self._ports.made_public_by(source) else ():
                await self._ports.make_public(principal, box)
            return [{"sandbox": self._with_tokens(request, principal, box)} for box in created]

        return await self._idempotency.respond(request, fork)

    async def _take_snapshot(self, request: Request) -> Response:
        box, body = self._sandbox(request), await _body(request, models.NewSnapshot)

        async def take() -> object:
            return snapshots.describe(await snapshots.take(self._boxes, principal_of(request), box, body))

        return await self._idempotency.respond(request, take)

    async def _list_snapshots(self, request: Request) -> Response:
        query = _query(request, models.SnapshotQuery)
        found = snapshots.matching(self._boxes, principal_of(request), query)
        by_key = {(each.created_at, each.id): each for each in found}
        return listing.page(by_key, snapshots.describe, query, newest_first=True)

    async def _find_template(self, request: Request) -> Response:
        snapshots.resolve_template(self._boxes, principal_of(request), request.path_params["id"])
        return JSONResponse({"templateID": request.path_params["id"], "public": False})

    async def _delete_snapshot(self, request: Request) -> None:
        await snapshots.delete(self._boxes, principal_of(request), request.path_params["id"])

    def _sandbox(self, request: Request) -> Box:
        return lifecycle.get(self._boxes, principal_of(request), request.path_params["id"])

    def _with_tokens(self, request: Request, principal: Principal, box: Box) -> dict[str, Any]:
        return {
            **listing.identity(box),
            "envdAccessToken": self._credentials.issue(principal, box, "access"),
            "trafficAccessToken": self._credentials.issue(principal, box, "traffic"),
            "domain": self._ports.domain(request.scope),
        }


async def _body(request: Request, model: type[_Model]) -> _Model:
    return model.model_validate_json(await request.body() or b"{}")


def _query(request: Request, model: type[_Model]) -> _Model:
    parameters = request.query_params
    return model.model_validate({name: ",".join(parameters.getlist(name)) for name in parameters})


def _invalid(error: pydantic.ValidationError) -> DeskboxError:
    problem = error.errors()[0]
    if problem["type"] == "extra_forbidden":
        return errors.unsupported(f"the field {'.'.join(map(str, problem['loc']))[:200]}", "Leave it out.")
    return DeskboxError("invalid_request", first_problem(error, "The body"))


class IdempotencyCache:
    """Gives a request with a repeated Idempotency-Key the first one's response, even while that is in progress."""

    def __init__(self, boxes: BoxManager) -> None:
        self._tasks = boxes.tasks
        self._entries: dict[tuple[str, str], tuple[str, asyncio.Task[object]]] = {}
        """By token and key: a digest of the request, and the task that carries it out."""
        boxes.tokens.on_revoke.append(self._forget)

    async def respond(self, request: Request, create: Callable[[], Awaitable[object]]) -> Response:
        """Runs `create`, or gives its earlier result. A failure is not cached, so that a retry can succeed."""
        if not (key := request.headers.get("idempotency-key")):
            return JSONResponse(await create(), 201)
        if len(key) > _MAX_KEY_CHARS:
            raise DeskboxError("invalid_request", f"An Idempotency-Key has up to {_MAX_KEY_CHARS} characters.")
        digest = hashlib.sha256(request.scope["raw_path"] + b" " + await request.body()).hexdigest()
        token_id = principal_of(request).token_id
        first_digest, task = self._entries.get((token_id, key), (None, None))
        if task is None or (task.done() and task.exception()):
            if len(self._entries) >= _MAX_CACHED_RESPONSES:
                del self._entries[next(iter(self._entries))]
            task = self._tasks.spawn(create(), quiet=True)
            self._entries[token_id, key] = digest, task
        elif first_digest != digest:
            raise errors.key_reused()
        return JSONResponse(await asyncio.shield(task), 201)

    def _forget(self, token_id: str) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if key[0] != token_id}
