"""The route by which `deskbox attach` follows the boxes that SpawnContainer creates."""

from typing import Annotated

from fastapi import APIRouter, Query, Request

from ...api.routing.context import Body, WaitSeconds, principal_of, while_connected
from .container import BOX_NAME, Container


class Spawns(Body):
    count: int
    box: str


def build_router(container: Container) -> APIRouter:
    router = APIRouter(tags=["terminals"])

    @router.get("/v1/smyth/spawns")
    async def wait_for_spawn(request: Request, after: Annotated[int, Query(ge=0)] = 0, wait: WaitSeconds = 0) -> Spawns:
        """Count the boxes that SpawnContainer has created, waiting up to `wait` seconds for a count past `after`."""
        principal_of(request).require_all_boxes("follow others")
        with while_connected(request):
            await container.spawns.after(after, wait)
        return Spawns(count=container.spawns.count, box=BOX_NAME)

    return router
