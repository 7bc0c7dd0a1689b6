"""The mounts and covers that give a box its own git directories."""

import dataclasses
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...base.errors import DeskboxError
from ...runtimes import Cover, Mount
from ..files.folder import Folder, ignore_vanished, is_under, join, parents
from .folder_paths import FolderPaths, short_key
from .repository import Repository


@dataclasses.dataclass(frozen=True, kw_only=True)
class GitLayout:
    covers: tuple[Cover, ...] = ()
    pinned: tuple[str, ...] = ()
    mounts: tuple[Mount, ...] = ()
    """The borrowed objects, and the git directories that a `.git` file names."""
    above: Mount | None = None
    """For a subfolder, the top of its repository. It is read-only."""


class LayoutBuilder:
    def __init__(self, paths: FolderPaths, work_tree: str, repositories: Mapping[str, Repository]) -> None:
        self._paths, self._mount, self._work_tree, self._repositories = paths, paths.mount, work_tree, repositories

    def build(self, names: Sequence[str], above: str | None) -> GitLayout:
        found = {name: cover for name in (*names, *([above] if above else [])) if (cover := self._cover_of(name))}
        mounts = [
            mount
            for name, repository in self._repositories.items()
            if name in found
            for mount in self._mounts_of(repository, is_named_by_file=os.path.isfile(found[name].source))
        ]
        covers = [cover for name, cover in found.items() if name != above]
        covers += self._covers_of_git_dirs([cover.path for cover in covers])
        with Folder(self._work_tree) as work_tree:
            if self._mount.review:
                covers = [cover for cover in covers if _make_mount_point(work_tree, cover)]
            elif self._mount.writes_through:
                covers += [
                    cover for cover in self._covers_of_submodules(work_tree) if _make_mount_point(work_tree, cover)
                ]
        return GitLayout(
            covers=tuple(sorted(covers, key=lambda cover: cover.path.split("/"))),
            pinned=tuple(sorted({folder for cover in covers for folder in parents(cover.path)})),
            mounts=tuple(mounts),
            above=self._mount_above(above, found[above]) if above in found and above in self._repositories else None,
        )

    def facts(self) -> dict[str, object]:
        """Returns what the layout depends on, apart from the `.git` entries."""
        facts: dict[str, object] = {}
        for name, repository in self._repositories.items():
            location = repository.sides.location
            facts[name] = (
                self._submodules(name),
                [_inode(path) for path in (*location.object_stores, location.lfs_store)],
            )
        return facts

    def _submodules(self, name: str) -> list[str]:
        entries = self._repositories[name].sides.machine.index.entries
        return list(map(os.fsdecode, dict.fromkeys(entries.gitlinks))) if entries else []

    def _covers_of_submodules(self, work_tree: Folder) -> Iterator[Cover]:
        """Gives the box private folders for the uninitialised submodules, which the person's git would enter."""
        for name in self._repositories:
            for path in self._submodules(name):
                if (inner := self._paths.inner(name, path)) and not work_tree.stat(f"{inner}/.git"):
                    yield Cover(
                        path=inner,
                        source=str(self._paths.own_folder(self._paths.state / f"submodule-{short_key(inner)}")),
                    )

    def _mount_above(self, name: str, git_cover: Cover) -> Mount:
        top, covers = self._paths.top(name), [dataclasses.replace(git_cover, path=".git")]
        for path in self._submodules(name):
            holds_folder = Path(self._mount.source).is_relative_to(f"{top}/{path}")
            is_beside = not (holds_folder or self._paths.inner(name, path))
            # Its `.git` names a git directory that the box lacks, which would stop `git status`.
            if is_beside and os.path.lexists(f"{top}/{path}/.git"):
                covers.append(Cover(path=path, source=self._paths.empty(is_folder=True), read_only=True))
        return Mount(source=top, target=self._paths.top_in_box(name), read_only=True, covers=tuple(covers))

    def _cover_of(self, name: str) -> Cover | None:
        path, repository = join(name, ".git"), self._repositories.get(name)
        try:
            mode = os.lstat(f"{self._paths.top(name)}/.git").st_mode
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(mode) and not self._mount.review:
            if self._mount.writes_through and not name.startswith(".."):
                raise DeskboxError(
                    "invalid_request",
                    f"{self._paths.top(name)}/.git is a symlink, which a box could point at a git directory of its "
                    "own. Replace it with a file that says `gitdir: PATH`, or use --review.",
                )
            return None
        is_folder = not stat.S_ISREG(mode)
        if repository is None:
            return Cover(path=path, source=self._paths.empty(is_folder=is_folder), read_only=True)
        places = repository.sides.places
        if is_folder:
            return Cover(path=path, source=str(places.git_dir), read_only=self._mount.read_only)
        # It is writable, as `git reset --recurse-submodules` writes it anew.
        text = f"gitdir: {places.git_dir_in_box(repository.sides.location)}\n"
        return Cover(
            path=path, source=self._paths.own_file(places.state / "dot-git", text), read_only=self._mount.read_only
        )

    def _covers_of_git_dirs(self, covered: Sequence[str]) -> list[Cover]:
        """Hides the git directories that lie in the folder under another name than `.git`."""
        locations = [repository.sides.location for repository in self._repositories.values()]
        paths = {path for each in locations for path in (each.common_dir, each.git_dir)}
        inside = [
            inner for path in sorted(paths) if (inner := self._paths.inner("", path)) and not is_under(inner, covered)
        ]
        outermost = [path for path in inside if not any(parent in inside for parent in parents(path))]
        return [Cover(path=path, source=self._paths.empty(is_folder=True), read_only=True) for path in outermost]

    def _mounts_of(self, repository: Repository, *, is_named_by_file: bool) -> Iterator[Mount]:
        location, places = repository.sides.location, repository.sides.places
        yield Mount(source=str(places.shared), target=places.shared_in_box, read_only=True)
        if is_named_by_file:
            yield Mount(
                source=str(places.git_dir), target=places.git_dir_in_box(location), read_only=self._mount.read_only
            )
        for store in location.object_stores:
            # That file has the machine's paths, of which git in the box would complain.
            borrows = os.path.isfile(f"{store}/info/alternates")
            covers = (
                (Cover(path="info/alternates", source=self._paths.empty(is_folder=False), read_only=True),)
                if borrows
                else ()
            )
            yield Mount(source=store, target=places.store_in_box(store), read_only=True, covers=covers)
        if os.path.isdir(location.lfs_store):  # Git LFS looks beside each store that git borrows from
            beside = os.path.dirname(places.store_in_box(location.object_stores[0]))
            yield Mount(source=location.lfs_store, target=f"{beside}/lfs/objects", read_only=True)


def _make_mount_point(work_tree: Folder, cover: Cover) -> bool:
    """Creates what a cover is mounted on, and returns whether it is there."""
    is_folder = os.path.isdir(cover.source)
    with ignore_vanished():
        if is_folder:
            work_tree.make_folders(cover.path)
        elif not work_tree.stat(cover.path):
            work_tree.write(cover.path, b"")
    info = work_tree.stat(cover.path)
    return info is not None and (stat.S_ISDIR if is_folder else stat.S_ISREG)(info.st_mode)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None
