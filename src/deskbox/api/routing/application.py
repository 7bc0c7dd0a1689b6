"""The FastAPI application: its error handling, its lazily loaded routes and its OpenAPI document."""

from collections.abc import Sequence
from typing import Any

from fastapi import APIRouter, FastAPI
from starlette.types import Receive, Scope, Send

from ...base.lazy import Lazy
from ...base.version import __version__
from ..http.guard import PUBLIC_PATHS
from .error_handlers import HANDLED_EXCEPTIONS, handle_exception

_DESCRIPTION = (
    "Each route under `/v1/boxes/{box}/` is also at `/v1/`, for the default box or a box token's own. "
    'Errors are `{"detail": text, "code": stable name}`.'
)
_BOX_PARAMETER = {
    "name": "box",
    "in": "path",
    "required": True,
    "description": "The box's id or name.",
    "schema": {"type": "string"},
}


class RestApp(FastAPI):
    """The REST API. It adds `lazy_routers` when a request first matches no route, or when it is asked for OpenAPI."""

    def __init__(self, lazy_routers: Lazy[Sequence[APIRouter]]) -> None:
        super().__init__(
            title="Deskbox",
            version=__version__,
            description=_DESCRIPTION,
            openapi_url="/v1/openapi.json",
            docs_url=None,
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers=dict.fromkeys(HANDLED_EXCEPTIONS, handle_exception),
        )
        self._lazy_routers = lazy_routers
        self._has_all_routes = False
        self.router.default = self._load_and_retry

    def include_box_router(self, router: APIRouter) -> None:
        """Serves a router's routes both for a named box and for the caller's default box."""
        self.include_router(router, prefix="/v1/boxes/{box}")
        self.include_router(router, prefix="/v1")

    def openapi(self) -> dict[str, Any]:
        """Returns the OpenAPI document, with the token and the `box` parameter, which FastAPI cannot see."""
        if self.openapi_schema:
            return self.openapi_schema
        self._include_lazy_routers(self._lazy_routers.get_blocking())
        schema = super().openapi()
        for path, methods in schema["paths"].items():
            for operation in methods.values():
                if "{box}" in path:
                    operation["parameters"] = [_BOX_PARAMETER, *operation.get("parameters", [])]
                if path not in PUBLIC_PATHS:
                    operation["security"] = [{"token": []}]
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema

    async def _load_and_retry(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._include_lazy_routers(await self._lazy_routers.get())
        await self.router(scope, receive, send)

    def _include_lazy_routers(self, routers: Sequence[APIRouter]) -> None:
        if not self._has_all_routes:
            self._has_all_routes = True
            self.router.default = self.router.not_found
            for router in routers:
                self.include_router(router)
