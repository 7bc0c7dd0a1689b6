"""The SDK's methods for the changes that wait for review."""

from collections.abc import Sequence

from .. import models
from ..exceptions import ConflictError
from .resource import SLOW_CALL_TIMEOUT, AsyncResource


class AsyncReview(AsyncResource):
    """A box's pending changes to folders under review, and to the guarded paths of live ones."""

    async def pending(
        self, *paths: str, patch: bool = False, limit: int | None = None, cursor: str | None = None
    ) -> models.PendingChanges:
        """Returns the pending changes: all of them, or those under `paths`. With `patch`, they include patches."""
        return await self._model(
            models.PendingChanges,
            "GET …/review",
            path=paths,
            patch=patch,
            limit=limit,
            cursor=cursor,
            _wait=SLOW_CALL_TIMEOUT,
        )

    async def apply(
        self,
        *paths: str,
        seen: Sequence[models.ProposedChange] | None = None,
        overwrite: bool = False,
        trust: bool = False,
    ) -> models.Applied:
        """Writes changes to the host's folder: all of them, those under `paths`, or just those `seen`. Owner only.

        `overwrite` includes files that also changed on the host, and `trust` those that the host would run by itself.
        """
        versions = _versions(seen)
        route = "POST …/review/apply"
        return await self._model(
            models.Applied, route, paths=paths, seen=versions, overwrite=overwrite, trust=trust, _wait=SLOW_CALL_TIMEOUT
        )

    async def discard(self, *paths: str, seen: Sequence[models.ProposedChange] | None = None) -> str:
        """Drops changes: all of them, those under `paths`, or just those `seen`. Returns a snapshot that has them.

        If some cannot be dropped, as when the box has changed them since, the others are, and ConflictError is raised.
        """
        route = "POST …/review/discard"
        result = await self._json(route, paths=paths, seen=_versions(seen), _wait=SLOW_CALL_TIMEOUT)
        if refused := result.get("refused"):
            problem = f"{len(refused)} of the changes still wait, such as {refused[0]['path']}: {refused[0]['reason']}."
            raise ConflictError("in_use", f"{problem} Snapshot {result['previous']} has those that were discarded.")
        return str(result["previous"])


def _versions(seen: Sequence[models.ProposedChange] | None) -> dict[str, str] | None:
    return None if seen is None else {change.path: change.version for change in seen}
