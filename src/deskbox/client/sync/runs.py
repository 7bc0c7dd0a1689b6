# Generated from ../aio/runs.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for a box's runs, and for the boxes of its branches."""

from .. import models
from .resource import SLOW_CALL_TIMEOUT, Resource


class Runs(Resource):
    """The steps in which a box's changes are listed and undone. Owner only."""

    def begin(self, name: str | None = None) -> models.BegunRun:
        """Makes the changes from now until `end` one step. If the work is done in a terminal, give its name."""
        return self._model(models.BegunRun, "POST …/runs/begin", name=name, _wait=SLOW_CALL_TIMEOUT)

    def end(self, name: str | None = None) -> models.RunSummary:
        """Ends a run, and returns its files, commits and connections, and what waits to be applied."""
        return self._model(models.RunSummary, "POST …/runs/end", name=name, _wait=SLOW_CALL_TIMEOUT)


class Branches(Resource):
    """Private checkouts of a project, each in a box of its own, whose work comes back as a git branch. Owner only."""

    def open(self, branch: str) -> models.OpenedBranch:
        """Returns the box of a branch. The first call forks it from this one, and it lasts until it is deleted."""
        return self._model(models.OpenedBranch, "POST …/branches", branch=branch, _wait=SLOW_CALL_TIMEOUT)

    def finish(self) -> models.FinishedBranch:
        """On a branch's box: commits what is uncommitted, and returns the commits that came back."""
        return self._model(models.FinishedBranch, "POST …/branch/finish", _wait=SLOW_CALL_TIMEOUT)
