"""The layers of snapshots on disk, and who needs each. One that nobody needs is deleted."""

import contextlib
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.state_file import StateFile, disk_errors
from .launcher_client import Launcher

Chains = Mapping[str, list[str]]
"""For each of a box's trees, layers from the bottom up."""

_FORMAT = 1


def layers_file(path: Path) -> StateFile:
    """Returns the state file at `path`, which lists the layers of a box or a snapshot."""
    return StateFile(path, _FORMAT)


class LayerShelf:
    def __init__(self, folder: Path, launcher: Launcher) -> None:
        self.layers, self._drafts = folder / "layers", folder / "drafts"
        for path in (self.layers, self._drafts):
            path.mkdir(parents=True, exist_ok=True)
        self._launcher = launcher
        self._needs: dict[str, set[str]] = {}
        self._users: Counter[str] = Counter()
        self._sizes: dict[str, int] = {}
        self._at_work = 0
        self._is_untidy = True

    def files(self, chain: list[str]) -> list[str]:
        """From the top down, as an overlay takes them."""
        return [f"{self.layers}/{layer}/files" for layer in reversed(chain)]

    def size(self, layer: str) -> int:
        if layer not in self._sizes:
            file = self.layers / layer / "size"
            self._sizes[layer] = int(file.read_text()) if file.exists() else 0
        return self._sizes[layer]

    def total_size(self) -> int:
        self._users = +self._users
        self._sizes = {layer: self.size(layer) for layer in self._users}
        return sum(self._sizes.values())

    def set_needs(self, who: str, *chains: Chains) -> None:
        before, now = self._needs.pop(who, set()), {layer for each in chains for c in each.values() for layer in c}
        if now:
            self._needs[who] = now
        self._users.update(now)
        self._users.subtract(before)
        self._is_untidy |= any(self._users[layer] == 0 for layer in before)

    @contextlib.asynccontextmanager
    async def at_work(self) -> AsyncIterator[Path]:
        """Yields a folder for drafts. No layer is deleted meanwhile."""
        draft = self._drafts / secrets.token_hex(8)
        self._at_work += 1
        try:
            with disk_errors():
                draft.mkdir()
                yield draft
        except BaseException:
            self._is_untidy = True
            raise
        finally:
            self._at_work -= 1
            with contextlib.suppress(OSError):
                draft.rmdir()
            await self.delete([draft])
            await self.tidy()

    def note_spare(self) -> None:
        self._is_untidy = True

    async def tidy(self) -> None:
        """Left to the last who is at work, if anyone is."""
        if self._is_untidy and not self._at_work:
            self._is_untidy = False
            await self.delete([folder for folder in self.layers.iterdir() if self._users[folder.name] <= 0])

    async def clear_drafts(self) -> None:
        await self.delete(list(self._drafts.iterdir()))

    async def delete(self, paths: Iterable[Path]) -> None:
        """Each is moved away before any wait, so that half of one is never taken for the whole."""
        doomed = []
        for path in paths:
            try:
                doomed.append(str(path.rename(self._drafts / secrets.token_hex(8))))
            except FileNotFoundError:
                pass
            except OSError:  # the disk is too full even for that, and a layer without its size is not whole
                with contextlib.suppress(OSError):
                    (path / "size").unlink()
                doomed.append(str(path))
        for start in range(0, len(doomed), 1000):
            with contextlib.suppress(DeskboxError):  # the next server tries again
                await self._launcher.run("rm", "-rf", "--", *doomed[start : start + 1000])


def as_chains(baselines: Mapping[str, str]) -> Chains:
    return {name: [layer] for name, layer in baselines.items()}
