"""The git repositories in one folder that one box mounts."""

import contextlib
import os
import pwd
import time
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from pathlib import Path

from ...base.errors import DeskboxError
from ...guest.shared.locations import GIT_DIRECTORIES
from ...runtimes import Mount
from ...runtimes.mount_protection import is_reserved
from ..changes import Committed, GitChange
from ..files.folder import Folder, ignore_vanished, parents
from . import listing, own_commits
from .branch_repository import BranchRepository
from .command import GitError
from .divergence import CommittedChange
from .exchange import GitSync, Policy
from .folder_paths import FolderPaths, short_key
from .layout import GitLayout, LayoutBuilder
from .ledger import Ledger
from .location import Location
from .locks import BusyError
from .machine_side import unpin
from .repository import Repository
from .sides import Places, Sides
from .stashes import Origin

_RETRY_SECONDS = 5


class Repositories:
    def __init__(
        self,
        mount: Mount,
        state: Path,
        on_change: Callable[[], None],
        *,
        box: str,
        work_tree: str,
        follows: bool,
        history_days: float,
    ) -> None:
        """`mount.source` is the person's folder, and `work_tree` is what the box has at `mount.target`."""
        self._mount, self._state, self._on_change, self._box, self._work_tree = mount, state, on_change, box, work_tree
        self._paths = FolderPaths(mount, state)
        self._policy = Policy(
            carries=mount.writes_through,
            reviews=mount.review,
            follows=follows,
            history_days=history_days,
            branch=mount.branch,
        )
        self._repositories: dict[str, Repository] = {}
        """By their work trees, relative to the folder. It is replaced and not changed, as `has_changes` reads it."""
        self._unusable: dict[str, str] = {}
        self._retry_at, self._is_prepared = 0.0, False
        self._notices: list[str] = []
        self._told: set[str] = set()
        self._facts: dict[str, object] = {}

    @property
    def has_changes(self) -> bool:
        if self._notices or (self._unusable and time.monotonic() > self._retry_at):
            return True
        return any(repository.has_changes for repository in self._repositories.values())

    @property
    def by_name(self) -> Mapping[str, Repository]:
        return self._repositories

    @property
    def outermost(self) -> Repository | None:
        """The repository whose work tree is or holds the folder."""
        return self._repositories.get(self.name_of("") or "")

    def take_current_notices(self) -> list[str]:
        """Returns what keeps changes from crossing now, and the advice that holds now, each once.

        It can be called at any time. They are no part of a sync's notices, which may be read much later.
        """
        current = [notice for repository in self._repositories.values() for notice in repository.current_notices]
        new, self._told = [notice for notice in current if notice not in self._told], set(current)
        return new

    def prepare(
        self, dot_gits: Sequence[str], *, look_above: bool, is_persons: Callable[[str], bool] = lambda _: True
    ) -> GitLayout:
        """Gives each of the person's `.git` entries a git directory of the box's own, if it has none yet."""
        names = [path.rpartition("/")[0] for path in dot_gits]
        above = self._top_above(is_persons) if look_above and "" not in names else None
        before, found = self._repositories, {}
        unusable: dict[str, str] = {}
        for name in (*names, *([above] if above else [])):
            try:
                found[name] = self._opened(name, before.get(name))
            except (GitError, BusyError, FileNotFoundError, PermissionError) as error:
                unusable[name] = f"The box cannot use the git repository in {self._paths.top(name)} ({error})."
        self._notices += [notice for name, notice in unusable.items() if name not in self._unusable]
        self._repositories, self._unusable, self._retry_at = found, unusable, time.monotonic() + _RETRY_SECONDS
        for name, repository in before.items():
            if found.get(name) is not repository:
                repository.sides.close()
        self._link_submodules()
        self._facts, self._is_prepared = self._layout().facts(), True
        return self._layout().build(names, above)

    def conceal(self, paths: Sequence[str]) -> None:
        """Names the machine's secret and hidden paths, whose stand-ins git in the box must not commit."""
        for name, repository in self._repositories.items():
            top = f"{self._paths.top(name)}/"
            repository.conceal({path.removeprefix(top) for path in paths if path.startswith(top)})

    def tracks(self, path: str) -> bool:
        """Returns whether a file on the machine was in its repository's index when the two sides last agreed."""
        tops = {f"{self._paths.top(name)}/": each.sides.ledger.index for name, each in self._repositories.items()}
        return any(listing.entry(index, path.removeprefix(top)) for top, index in tops.items() if path.startswith(top))

    def unfinished(self) -> list[str]:
        """Returns notices of what git in the box has left half done in the person's files."""
        return [notice for repository in self._repositories.values() for notice in repository.unfinished()]

    def end_operations(self, since: float, *, dry_run: bool) -> list[str]:
        """Ends each merge, rebase or the like that the box began after this time, and changes no file."""
        result = GitSync()
        for repository in self._repositories.values():
            repository.end_operation(since, result, dry_run=dry_run)
        return result.notices

    def sync(self) -> GitSync:
        """Carries what has changed, as far as the mount's mode allows."""
        result = GitSync(notices=self._notices)
        self._notices = []
        for repository in self._repositories.values():
            if repository.has_changes:
                repository.sync(result)
        is_due = bool(self._unusable) and time.monotonic() > self._retry_at
        result.layout_changed = is_due or self._facts != self._layout().facts()
        return result

    def pending(self) -> list[GitChange]:
        """Returns what `apply` would carry. Each goes from the machine's value to the box's."""
        with git_errors("list the box's changes to git"):
            return [change for repository in self._repositories.values() for change in repository.pending()]

    def has_work(self) -> bool:
        """Returns whether anything is pending that a fetch could not bring again."""
        with git_errors("list the box's changes to git"):
            return any(repository.has_work() for repository in self._repositories.values())

    def name_of(self, path: str) -> str | None:
        """Returns the innermost repository that holds a path of the folder."""
        names = (*reversed(parents(path)), "", *(name for name in self._repositories if name.startswith("..")))
        return next((name for name in names if name in self._repositories), None)

    def busy_in_box(self) -> dict[str, str]:
        """Returns the repositories in which the box has a merge, a rebase or the like in progress, and its name."""
        return {name: operation for name, each in self._repositories.items() if (operation := each.operation)}

    def warnings(self, files: Collection[str] | None = None) -> dict[str, list[str]]:
        """Returns for each repository what the person must know before applying what `pending` last listed.

        `files` are the paths that are listed with it, if those are all that are pending.
        """
        return {
            name: [*repository.warnings, *(() if files is None else repository.unlisted(files))]
            for name, repository in self._repositories.items()
        }

    def wait_for_checkout(self) -> None:
        """Lets a checkout of the person's end, where the box would not follow it."""
        for repository in self._repositories.values():
            repository.wait_for_checkout()

    def withheld(self) -> dict[str, CommittedChange]:
        """Returns what the person has committed or checked out and the box's git lacks, as of the last `sync`."""
        return {path: change for each in self._repositories.values() for path, change in each.withheld().items()}

    def committed_elsewhere(self, name: str) -> dict[str, bool]:
        """Returns the paths that the box's commits change, if the person has switched to another branch.

        With each comes whether the box's file is as it was committed.
        """
        with git_errors("list the box's changes to git"), Folder(self._work_tree) as work_tree:
            return self._repositories[name].committed_elsewhere(work_tree)

    def stash_origins(self, changes: Sequence[GitChange]) -> dict[str, Origin]:
        """Returns the files that the box's new stashes among these changes have reset."""
        with git_errors("list the box's changes to git"), Folder(self._work_tree) as work_tree:
            found = (each.stash_origins(own, work_tree) for each, own in self._by_repository(changes))
            return {path: origin for origins in found for path, origin in origins.items()}

    def take_unstashed(self) -> dict[str, Origin]:
        """Returns the files that the box's stashes have reset, and that the person's commits have changed since."""
        with git_errors("follow your commit"):
            found = (each.take_unstashed(self._work_tree) for each in self._repositories.values())
            return {path: origin for origins in found for path, origin in origins.items()}

    def busy_on_machine(self) -> list[str]:
        """Returns the person's work trees in which a merge, a rebase or the like is in progress."""
        with git_errors("read the state of your repository"):
            for repository in self._repositories.values():
                repository.pending()
        return [self._paths.top(name) for name, each in self._repositories.items() if each.sides.machine.is_busy]

    def apply(self, changes: Sequence[GitChange], shown: Container[str] | None = None) -> GitSync:
        """Carries those of these changes that are still pending exactly so. `shown` are the files listed with them."""
        result = GitSync()
        for repository, own in self._by_repository(changes):
            if shown is not None:
                with git_errors("apply the box's changes to git"), Folder(self._work_tree) as work_tree:
                    own = repository.drop_outdated(own, shown, work_tree, result)
            repository.apply(own, result)
        return result

    def discard(self, changes: Sequence[GitChange]) -> None:
        with git_errors("discard the box's changes to git"):
            for repository, own in self._by_repository(changes):
                repository.discard(own)

    def discard_operation(self, name: str) -> list[str]:
        """Ends what is in progress in one of the box's repositories, and changes no file. Returns notices."""
        with git_errors("end the box's merge or rebase"):
            return self._repositories[name].discard_operation()

    def discard_staged(self, paths: Collection[str]) -> list[str]:
        """Unstages these discarded paths of the folder in the box. Returns notices of the commits that have them."""
        found: dict[str, set[str]] = {}
        for path in paths:
            if (name := self.name_of(path)) is not None:
                found.setdefault(name, set()).add(
                    os.path.relpath(f"{self._mount.source}/{path}", self._paths.top(name))
                )
        with git_errors("discard the box's changes to git"):
            return [notice for name, own in found.items() for notice in self._repositories[name].discard_staged(own)]

    def revert(self, changes: Sequence[GitChange], kept: Container[str] = (), *, dry_run: bool = False) -> GitSync:
        """Takes these changes back on the machine, where nothing has changed them since. The oldest comes first.

        `kept` are the files that do not go back with them.
        """
        result = GitSync()
        for repository, own in self._by_repository(changes):
            (repository.preview_revert if dry_run else repository.revert)(own, kept, result)
        return result

    def committed_since(self, time: float) -> dict[str, list[Committed]]:
        """Returns the versions that the person has committed after a time, by path, the oldest first."""
        found: dict[str, list[Committed]] = {}
        for name, repository in self._repositories.items():
            with contextlib.suppress(GitError):  # files must come back even if the repository is damaged
                for path, committed in own_commits.since(repository.sides.machine.git, time):
                    if inner := self._paths.inner(name, path):
                        found.setdefault(inner, []).append(committed)
        return found

    def save(self, folder: Path) -> int:
        """Writes what is pending, with its objects, and returns the bytes that this added."""
        folder.mkdir(parents=True, exist_ok=True)
        self._notices = self.sync().notices
        return sum(each.sides.save(folder / short_key(name)) for name, each in self._repositories.items())

    def restore(self, folder: Path) -> None:
        with git_errors("restore the snapshot's git state"):
            for name, repository in self._repositories.items():
                if (folder / short_key(name)).exists():
                    repository.sides.restore(folder / short_key(name))
                else:
                    repository.sides.seed(from_machine=True)

    def stores_at(self, path: str) -> list[str]:
        """Returns the folders on the machine with the objects that the box finds at a path of its own, if any."""
        for name, repository in self._repositories.items():
            location, places = repository.sides.location, repository.sides.places
            if path in (f"{self._paths.top_in_box(name)}/.git/objects", f"{places.git_dir_in_box(location)}/objects"):
                return [f"{os.path.realpath(places.git_dir)}/objects", *location.object_stores]
            if path == f"{places.shared_in_box}/objects":
                return [f"{os.path.realpath(places.shared)}/objects"]
            if borrowed := [store for store in location.object_stores if places.store_in_box(store) == path]:
                return borrowed
        return []

    def close(self) -> None:
        repositories, self._repositories = self._repositories, {}
        for repository in repositories.values():
            repository.sides.close()

    def _layout(self) -> LayoutBuilder:
        return LayoutBuilder(self._paths, self._work_tree, self._repositories)

    def _by_repository(self, changes: Sequence[GitChange]) -> Iterator[tuple[Repository, list[GitChange]]]:
        for name, repository in self._repositories.items():
            if own := [change for change in changes if change.repository == name]:
                yield repository, own

    def _top_above(self, is_persons: Callable[[str], bool]) -> str | None:
        """Returns the work tree that the folder is a subfolder of, if the box may see it."""
        source = Path(self._mount.source)
        top = next((folder for folder in source.parents if os.path.lexists(folder / ".git")), None)
        if top is None or top.stat().st_uid != (owner := source.stat().st_uid):
            return None
        homes = [os.path.expanduser("~")]
        with contextlib.suppress(KeyError):
            homes.append(pwd.getpwuid(owner).pw_dir)
        if any(Path(os.path.realpath(home)).is_relative_to(top) for home in homes):
            return None
        if not is_persons(str(top / ".git")):
            if not self._is_prepared:
                self._notices.append(
                    f"Git does not work in {self._mount.target}, as a box may have written the repository {top}. "
                    f"Starting a box in that folder, while no other runs there, makes it the owner's."
                )
            return None
        name = os.path.relpath(top, source)
        if self._mount.target.endswith(f"/{source.relative_to(top)}") and not is_reserved(self._paths.top_in_box(name)):
            return name
        if not self._is_prepared:
            self._notices.append(
                f"Git does not work in {self._mount.target}, a subfolder of the repository {top}. Mount it at its own "
                f"path, or mount the whole repository."
            )
        return None

    def _opened(self, name: str, known: Repository | None) -> Repository:
        location = Location.find(self._paths.top(name))
        if known and known.sides.location == location:
            with ignore_vanished():
                known.sides.borrow()
            return known
        state = self._state / short_key(name, location.object_format)
        places = Places(state, self._paths.top_in_box(name), f"{GIT_DIRECTORIES}/{short_key(self._mount.target, name)}")
        self._paths.own_folder(places.git_dir)
        self._paths.own_folder(places.shared)
        sides = Sides(location, places, self._on_change, box=self._box, read_only=self._mount.read_only)
        try:
            if not sides.ledger.exists and not sides.box.is_intact:
                sides.seed(from_machine=True)
            sides.read_machine()
            with ignore_vanished():
                sides.borrow()
        except BaseException:
            sides.close()
            raise
        kind = BranchRepository if self._mount.branch else Repository
        return kind(name, sides, self._policy, lambda path: self._paths.inner(name, path), self._is_covered)

    def _is_covered(self, name: str | None) -> bool:
        return name in self._repositories

    def _link_submodules(self) -> None:
        everyone = {each.sides.location.git_dir: each.sides for each in self._repositories.values()}
        links: dict[str, dict[str, str]] = {git_dir: {} for git_dir in everyone}
        for git_dir, sides in everyone.items():
            if parent := max((each for each in everyone if git_dir.startswith(f"{each}/modules/")), default=None):
                links[parent][os.path.relpath(git_dir, parent)] = sides.places.git_dir_in_box(sides.location)
        for git_dir, sides in everyone.items():
            sides.link_submodules(links[git_dir])


def release(state: Path) -> None:
    """Drops what a box has pinned in the person's repositories. Call it before `state` is deleted."""
    for file in state.glob("*/ledger.json"):
        with contextlib.suppress(GitError, OSError, DeskboxError):  # the repository may be gone
            if (ledger := Ledger(file.parent)).pinned_in:
                unpin(*ledger.pinned_in)


@contextlib.contextmanager
def git_errors(action: str) -> Iterator[None]:
    try:
        yield
    except (GitError, BusyError) as error:
        raise DeskboxError("file_error", f"Cannot {action}: {error}. Try again once that is mended.") from None
