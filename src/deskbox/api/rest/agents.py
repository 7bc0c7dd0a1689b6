"""Routes for the coding agents that run in a box."""

from fastapi import APIRouter, Request, Response

from ...agents import files, prepare
from ...agents.prepare import AgentInfo, Launch, Surroundings
from ..routing.context import Body, box_of, boxes_of, principal_of
from ..routing.streaming import with_progress

router = APIRouter(prefix="/v1/agents", tags=["agents"])
per_box = APIRouter(tags=["agents"])


class AgentList(Body):
    agents: list[AgentInfo]


@router.get("")
async def list_agents(request: Request) -> AgentList:
    """List the built-in agents and the owner's. Owner only."""
    boxes = boxes_of(request)
    names = files.by_name(boxes.settings.home)
    return AgentList(agents=[prepare.describe(boxes, principal_of(request), name) for name in names])


@router.get("/{name}")
async def show_agent(request: Request, name: str) -> AgentInfo:
    """Get an agent. Owner only."""
    return prepare.describe(boxes_of(request), principal_of(request), name)


@per_box.post("/agents/{name}", response_model=Launch)
async def prepare_agent(request: Request, name: str, surroundings: Surroundings) -> Response:
    """Give a box an agent's program, settings and keys, and get the command that starts it. Owner only."""
    boxes, principal, box = boxes_of(request), principal_of(request), box_of(request)
    return await with_progress(
        request, lambda report: prepare.prepare(boxes, principal, box, name, surroundings, report)
    )
