"""Taking back a box's changes in the folders that it has live."""

import functools
from collections.abc import Mapping

from ..box.box import Box
from ..projects.mounted import MountedFolder


async def take_back(box: Box, checkpoints: Mapping[MountedFolder, int]) -> list[str]:
    """Undoes the box's changes since these checkpoints. Returns what stays as it is."""

    def undo(folder: MountedFolder) -> list[str]:
        history, repositories = folder.history, folder.repositories
        assert history is not None
        plan = history.plan(box.record.id, checkpoints[folder])
        done = history.undo(
            box.record.id, plan, lambda git: repositories.revert(git).carried if repositories else []
        ).done
        return [f"{folder.mount.target}/{path} ({why})" for path, why in (done.kept | done.lost).items()]

    return [remark for folder in checkpoints for remark in await folder.run(functools.partial(undo, folder))]
