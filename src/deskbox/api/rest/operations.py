"""What those who run a server ask of it: whether it is alive, whether it is ready, and its figures."""

import asyncio
import hmac

from fastapi import APIRouter, Request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest
from starlette.responses import Response

from ...auth.tokens import digest_of
from ...base.errors import DeskboxError
from .context import Body, boxes_of

router = APIRouter(tags=["server"])

_DATABASE_TIMEOUT = 5

disable_created_metrics()  # type: ignore[no-untyped-call]


class Health(Body):
    ok: bool = True
    root: str
    """The default box's workspace."""
    path: str
    """The MCP endpoint's."""


class Readiness(Body):
    ready: bool = True


@router.get("/healthz")
@router.head("/healthz", include_in_schema=False)
async def health(request: Request) -> Health:
    """Needs no token."""
    boxes = boxes_of(request)
    return Health(root=str(boxes.defaults.root or "/workspace"), path=boxes.settings.mcp_path)


@router.get("/readyz")
@router.head("/readyz", include_in_schema=False)
async def readiness(request: Request) -> Readiness:
    """503 while the server shuts down, or its database does not answer. Needs no token."""
    boxes = boxes_of(request)
    boxes.tasks.require_open()
    try:
        await asyncio.wait_for(boxes.store.execute("SELECT 1 FROM boxes LIMIT 1"), _DATABASE_TIMEOUT)
    except (DeskboxError, TimeoutError):
        raise DeskboxError("server_unavailable", "The database does not answer. Check the server's disk.") from None
    return Readiness()


@router.get("/metrics", response_class=Response, openapi_extra={"security": [{"token": []}]})
async def metrics(request: Request) -> Response:
    """In Prometheus's text format. For the owner, or DESKBOX_METRICS_TOKEN."""
    boxes, principal = boxes_of(request), request.scope["principal"]
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    wanted = boxes.settings.metrics_token
    if not (wanted and scheme.lower() == "bearer" and hmac.compare_digest(digest_of(given.strip()), digest_of(wanted))):
        if principal is None:
            raise DeskboxError("unauthorized", "Send DESKBOX_METRICS_TOKEN, or the owner's, as a bearer token.")
        principal.require_owner("read the metrics")
    return Response(generate_latest(boxes.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)
