# Generated from ../aio/snapshots.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for snapshots."""

from .. import models
from ..options import AnyPath
from ..primitives import Content
from .resource import SLOW_CALL_TIMEOUT, Resource, open_if_path


class Snapshots(Resource):
    """The snapshots of every box, including deleted boxes. A snapshot is named by its id or its name."""

    def get(self, snapshot: str) -> models.SnapshotInfo:
        return self._model(models.SnapshotInfo, "GET /v1/snapshots/{snapshot}", snapshot=snapshot)

    def delete(self, snapshot: str) -> None:
        """Deletes a snapshot. Boxes that were created from it keep their files."""
        self._json("DELETE /v1/snapshots/{snapshot}", snapshot=snapshot, _wait=SLOW_CALL_TIMEOUT)

    def export(self, snapshot: str, target: AnyPath) -> None:
        """Writes all of a snapshot's files to a local image archive. Owner only."""
        self._download(target, "GET /v1/snapshots/{snapshot}/export", snapshot=snapshot, _wait=SLOW_CALL_TIMEOUT)

    def load(
        self, archive: AnyPath | Content, name: str | None = None, *, runtime: str | None = None
    ) -> models.SnapshotInfo:
        """Imports an exported snapshot, given as a local path or as its bytes. Owner only."""
        with open_if_path(archive) as content:
            route = "POST /v1/snapshots/import"
            return self._model(
                models.SnapshotInfo, route, name=name, runtime=runtime, _content=content, _wait=SLOW_CALL_TIMEOUT
            )

    def list(self) -> list[models.SnapshotInfo]:
        """Lists the snapshots, oldest first."""
        return self._models(models.SnapshotInfo, "snapshots", "GET /v1/snapshots", all=True)
