"""The layers of snapshots on disk, and who needs each. One that nobody needs is deleted."""

import contextlib
import os
import secrets
import sys
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.state_file import StateFile, disk_errors
from ..interface import Finding
from .launcher.layers import marks
from .launcher_client import Launcher

Chains = Mapping[str, list[str]]
"""The layers of each of a box's trees, from the bottom up."""

_FORMAT = 1


def layers_file(path: Path) -> StateFile:
    return StateFile(path, _FORMAT)


def diagnose(home: Path) -> list[Finding]:
    """Says whether a fork treats its parent's files as the parent does."""
    if sys.platform != "linux":
        return []
    if marks.can_trust(str(next(folder for folder in (home, *home.parents) if os.path.exists(folder)))):
        return [Finding("forks", "ok", "folders can be renamed, and hard links stay together")]
    detail = (
        "a folder that came from a snapshot, a template or an image cannot be renamed (EXDEV, which `mv` handles by "
        "copying), and writing to such a file separates it from its hard links"
    )
    fix = "Linux allows both only to root. Run the server as root, with DESKBOX_HOME on ext4, XFS or Btrfs."
    return [Finding("forks", "warning", detail, fix)]


class LayerStore:
    def __init__(self, folder: Path, launcher: Launcher) -> None:
        self.layers, self._staging = folder / "layers", folder / "drafts"
        for path in (self.layers, self._staging):
            path.mkdir(parents=True, exist_ok=True)
        self._launcher = launcher
        self._references: dict[str, set[str]] = {}
        self._reference_counts: Counter[str] = Counter()
        self._sizes: dict[str, int] = {}
        self._active_jobs = 0
        self._may_have_garbage = True

    def files(self, chain: list[str]) -> list[str]:
        """Returns the layers' folders from the top down, as an overlay takes them."""
        return [f"{self.layers}/{layer}/files" for layer in reversed(chain)]

    def size(self, layer: str) -> int:
        if layer not in self._sizes:
            file = self.layers / layer / "size"
            self._sizes[layer] = int(file.read_text()) if file.exists() else 0
        return self._sizes[layer]

    def total_size(self) -> int:
        self._reference_counts = +self._reference_counts
        self._sizes = {layer: self.size(layer) for layer in self._reference_counts}
        return sum(self._sizes.values())

    def set_references(self, holder: str, *chains: Chains) -> None:
        before = self._references.pop(holder, set())
        now = {layer for each in chains for chain in each.values() for layer in chain}
        if now:
            self._references[holder] = now
        self._reference_counts.update(now)
        self._reference_counts.subtract(before)
        self._may_have_garbage |= any(self._reference_counts[layer] == 0 for layer in before)

    @contextlib.asynccontextmanager
    async def staging(self) -> AsyncIterator[Path]:
        """Yields a staging folder. No layer is deleted meanwhile."""
        folder = self._staging / secrets.token_hex(8)
        self._active_jobs += 1
        try:
            with disk_errors():
                folder.mkdir()
                yield folder
        except BaseException:
            self._may_have_garbage = True
            raise
        finally:
            self._active_jobs -= 1
            with contextlib.suppress(OSError):
                folder.rmdir()
            await self.delete([folder])
            await self.collect_garbage()

    def mark_for_collection(self) -> None:
        self._may_have_garbage = True

    async def collect_garbage(self) -> None:
        """Deletes unreferenced layers. While work is in progress, that is left to the last one to finish."""
        if self._may_have_garbage and not self._active_jobs:
            self._may_have_garbage = False
            await self.delete([folder for folder in self.layers.iterdir() if self._reference_counts[folder.name] <= 0])

    async def clear_staging(self) -> None:
        await self.delete(list(self._staging.iterdir()))

    async def delete(self, paths: Iterable[Path]) -> None:
        """Deletes folders, renaming each before any wait so that a partly deleted one never counts as complete."""
        to_delete = []
        for path in paths:
            try:
                to_delete.append(str(path.rename(self._staging / secrets.token_hex(8))))
            except FileNotFoundError:
                pass
            except OSError:  # the disk is too full even for that, and a layer without its size counts as incomplete
                with contextlib.suppress(OSError):
                    (path / "size").unlink()
                to_delete.append(str(path))
        for start in range(0, len(to_delete), 1000):
            with contextlib.suppress(DeskboxError):  # the next server tries again
                await self._launcher.run("rm", "-rf", "--", *to_delete[start : start + 1000])


def as_chains(baselines: Mapping[str, str]) -> Chains:
    return {name: [layer] for name, layer in baselines.items()}
