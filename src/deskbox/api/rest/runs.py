"""Routes for the beginning and the end of a run, and for the boxes of branches."""

from fastapi import APIRouter, Request

from ...abilities.branches import finishing, opening
from ...abilities.runs import summary
from ...abilities.terminal.registry import Name
from ...state.spec import StrictModel, SystemText
from ..routing.context import box_of, boxes_of, principal_of

per_box = APIRouter(tags=["snapshots"])


class RunBody(StrictModel):
    name: Name = "command"
    """The name of the run's terminal, if it has one. Runs that overlap need different names."""


class BranchBody(StrictModel):
    branch: SystemText


@per_box.post("/runs/begin")
async def begin_run(request: Request, body: RunBody | None = None) -> summary.BegunRun:
    """Make the box's changes from now until the run's end one step for diff and undo. Owner only."""
    return await summary.begin(principal_of(request), box_of(request), (body or RunBody()).name)


@per_box.post("/runs/end")
async def end_run(request: Request, body: RunBody | None = None) -> summary.RunSummary:
    """End a run, and sum up its files, commits and connections, and what waits to be applied. Owner only."""
    return await summary.end(principal_of(request), box_of(request), (body or RunBody()).name)


@per_box.post("/branches")
async def open_branch(request: Request, body: BranchBody) -> opening.OpenedBranch:
    """Return the box in which a git branch is worked on. The first call forks it from this box. Owner only."""
    return await opening.open_branch(boxes_of(request), principal_of(request), box_of(request), body.branch)


@per_box.post("/branch/finish")
async def finish_branch(request: Request) -> finishing.FinishedBranch:
    """Commit what a branch's box has left uncommitted, and list the commits that came back. Owner only."""
    return await finishing.finish(principal_of(request), box_of(request))
