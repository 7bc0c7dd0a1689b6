"""The server itself: status, documentation and shutdown."""

import importlib.resources
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.openapi.docs import get_swagger_ui_html
from starlette.responses import FileResponse, Response

from ...abilities.status import services_of
from ...base.version import __version__
from ...box.box import State
from .context import Body, box_of, principal_of

router = APIRouter(tags=["server"])
per_box = APIRouter(tags=["server"])


class Status(Body):
    services: dict[str, bool]
    """For `vnc`, `browser`, `vscode` and `mcp`."""
    running: list[str]
    state: State
    version: str


@per_box.get("/status")
async def status(request: Request) -> Status:
    """The box's state, and its services. One that starts on use counts as available."""
    box = box_of(request)
    available, running = await services_of(box)
    return Status(services=available | {"mcp": True}, running=running, state=box.state, version=__version__)


@router.post("/v1/server/shutdown", status_code=202, response_class=Response)
async def shut_down(request: Request) -> None:
    """End the server, as SIGTERM does. For the owner."""
    principal_of(request).require_owner("shut the server down")
    request.app.state.shut_down()


@router.get("/v1/docs", include_in_schema=False)
async def documentation(request: Request) -> Response:
    here = f"{request.scope['root_path']}/v1"
    return get_swagger_ui_html(
        title="Deskbox",
        openapi_url=f"{here}/openapi.json",
        swagger_js_url=f"{here}/docs/swagger-ui-bundle.js",
        swagger_css_url=f"{here}/docs/swagger-ui.css",
        swagger_favicon_url="data:,",
        swagger_ui_parameters={"validatorUrl": None},
    )


@router.get("/v1/docs/{name}", include_in_schema=False)
async def documentation_asset(name: Literal["swagger-ui-bundle.js", "swagger-ui.css"]) -> Response:
    return FileResponse(str(importlib.resources.files("fastapi_offline") / "static" / name))
