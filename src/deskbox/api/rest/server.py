"""Routes about the server itself: health checks, metrics, status, shutdown and the API documentation."""

import asyncio
import hmac
import importlib.resources
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest
from starlette.responses import FileResponse, Response

from ...abilities.status import services_of
from ...auth.tokens import digest_of
from ...base.errors import DeskboxError
from ...base.settings.environment import TOKEN_VARIABLES
from ...base.version import __version__
from ...box.box import State
from ..http.guard import bearer_token
from ..routing.context import Body, box_of, boxes_of, principal_of

_DATABASE_TIMEOUT = 5

router = APIRouter(tags=["server"])
per_box = APIRouter(tags=["server"])

disable_created_metrics()  # type: ignore[no-untyped-call]


class Health(Body):
    ok: bool = True
    root: str
    """The default box's workspace."""
    path: str
    """The MCP endpoint's path."""


class Readiness(Body):
    ready: bool = True


@router.get("/healthz")
@router.head("/healthz", include_in_schema=False)
async def health(request: Request) -> Health:
    """Check that the server is alive. Needs no token."""
    boxes = boxes_of(request)
    return Health(root=str(boxes.defaults.root or "/workspace"), path=boxes.settings.mcp_path)


@router.get("/readyz")
@router.head("/readyz", include_in_schema=False)
async def readiness(request: Request) -> Readiness:
    """Check that the server is ready: 503 while it shuts down, or its database does not respond. Needs no token."""
    boxes = boxes_of(request)
    boxes.tasks.require_open()
    try:
        await asyncio.wait_for(boxes.store.execute("SELECT 1 FROM boxes LIMIT 1"), _DATABASE_TIMEOUT)
    except (DeskboxError, TimeoutError):
        raise DeskboxError("server_unavailable", "The database does not answer. Check the server's disk.") from None
    return Readiness()


@router.get("/metrics", response_class=Response, openapi_extra={"security": [{"token": []}]})
async def metrics(request: Request) -> Response:
    """Get the metrics in Prometheus's text format. Needs the owner's token or DESKBOX_METRICS_TOKEN."""
    boxes, principal = boxes_of(request), request.scope["principal"]
    token, expected = bearer_token(request.headers.get("authorization", "")), boxes.settings.metrics_token
    if token is None or not (expected and hmac.compare_digest(digest_of(token), digest_of(expected))):
        if principal is None:
            raise DeskboxError("unauthorized", "Send DESKBOX_METRICS_TOKEN, or the owner's, as a bearer token.")
        principal.require_owner("read the metrics")
    return Response(generate_latest(boxes.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)


class Status(Body):
    services: dict[str, bool]
    """Whether each of `vnc`, `browser`, `vscode` and `mcp` is available."""
    running: list[str]
    state: State
    version: str


@per_box.get("/status")
async def status(request: Request) -> Status:
    """Get the box's state and its services. A service that starts on demand counts as available."""
    box = box_of(request)
    available, running = await services_of(box)
    return Status(services=available | {"mcp": True}, running=running, state=box.state, version=__version__)


class ClientSettings(Body):
    variables: dict[str, str] = {}
    """The client's settings, by environment variable."""
    names: list[str] = []
    """The names of all of its environment variables."""
    config: bool = False
    """Whether to look for edits to config.toml too."""


class SettingsComparison(Body):
    lacking: list[str]
    auto_started: bool


@router.post("/v1/server/compare-settings")
async def compare_settings(request: Request, body: ClientSettings) -> SettingsComparison:
    """List those of a client's settings that the server was not started with."""
    startup = boxes_of(request).startup
    if principal_of(request).role == "owner":
        lacking = startup.lacking_settings(body.variables)
        lacking += startup.lacking_standard_variables(body.variables, body.names)
    else:  # the answer would confirm a guess at a token, or at a proxy's password
        lacking = startup.lacking_settings(
            {name: body.variables[name] for name in body.variables.keys() - TOKEN_VARIABLES}
        )
    if body.config:
        lacking += startup.lacking_config()
    return SettingsComparison(lacking=lacking, auto_started=startup.is_automatic)


@router.post("/v1/server/shutdown", status_code=202, response_class=Response)
async def shut_down(request: Request) -> None:
    """Shut the server down, as SIGTERM does. Owner only."""
    principal_of(request).require_owner("shut the server down")
    request.app.state.shut_down()


@router.get("/v1/docs", include_in_schema=False)
async def documentation(request: Request) -> Response:
    prefix = f"{request.scope['root_path']}/v1"
    return get_swagger_ui_html(
        title="Deskbox",
        openapi_url=f"{prefix}/openapi.json",
        swagger_js_url=f"{prefix}/docs/swagger-ui-bundle.js",
        swagger_css_url=f"{prefix}/docs/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get("/v1/docs/{name}", include_in_schema=False)
async def documentation_asset(name: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> Response:
    return FileResponse(str(importlib.resources.files("fastapi_offline") / "static" / name))
