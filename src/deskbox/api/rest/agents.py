"""Routes for the coding agents that run in a box."""

from fastapi import APIRouter, Request, Response

from ...agents import files, prepare, sign_in
from ...agents.prepare import AgentInfo, Launch, Surroundings
from ...agents.sign_in import Login
from ...state.spec import Label
from ..routing.context import Body, box_of, boxes_of, principal_of
from ..routing.streaming import with_progress

router = APIRouter(prefix="/v1/agents", tags=["agents"])
per_box = APIRouter(tags=["agents"])


class AgentList(Body):
    agents: list[AgentInfo]


class FinishSignIn(Body):
    box: Label
    """The box in which the login ran."""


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


@router.post("/{name}/sign-in", response_model=Login)
async def begin_sign_in(request: Request, name: str, surroundings: Surroundings) -> Response:
    """Create a box for an agent's login to a subscription, and get the command to run on its terminal. Owner only."""
    boxes, principal = boxes_of(request), principal_of(request)
    return await with_progress(request, lambda report: sign_in.begin(boxes, principal, name, surroundings, report))


@router.put("/{name}/sign-in", status_code=204)
async def finish_sign_in(request: Request, name: str, body: FinishSignIn) -> None:
    """Store the tokens of that login as the secret `NAME-sign-in`, and delete its box. Owner only."""
    boxes = boxes_of(request)
    await boxes.tasks.run_shielded(sign_in.finish(boxes, principal_of(request), name, body.box))


@per_box.post("/agents/{name}", response_model=Launch)
async def prepare_agent(request: Request, name: str, surroundings: Surroundings) -> Response:
    """Give a box an agent's program, settings and keys, and get the command that starts it. Owner only."""
    boxes, principal, box = boxes_of(request), principal_of(request), box_of(request)
    return await with_progress(
        request, lambda report: prepare.prepare(boxes, principal, box, name, surroundings, report)
    )
