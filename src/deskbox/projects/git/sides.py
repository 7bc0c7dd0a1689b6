"""The two sides of one repository of one box: setting up the box's, and seeing where they differ."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from ...guest.shared.staging import TEMP_PREFIX
from ..files.folder import Folder
from ..files.watch import EVERYTHING, Watch
from . import listing, settings
from .box_side import BoxSide
from .command import GitError
from .ledger import Ledger, updated
from .location import Location
from .locks import BusyError, remove_if_stale
from .machine_side import MachineSide
from .preferences import Copy, Preferences, write_copy
from .quarantine import Quarantine, object_types
from .values import HEAD, OURS, Key, Values, commit_of, is_object_id, object_of

_NOISE = ("FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "logs/HEAD", "gc.log", "gc.pid", "fsmonitor--daemon")
_SETTLE_SECONDS = 0.03
_DELETION_SECONDS = 0.1
_MAX_SETTLE_SECONDS = 2


class Difference(NamedTuple):
    base: str | None
    machine: str | None
    box: str | None


class Places(NamedTuple):
    """Where the parts of the box's side are, on the machine and in the box."""

    state: Path
    top_in_box: str
    parts_in_box: str
    """The folder below which the box has the parts that are not in its work tree."""

    @property
    def git_dir(self) -> Path:
        return self.state / "git"

    @property
    def shared(self) -> Path:
        """What the server writes and the box can only read."""
        return self.state / "shared"

    @property
    def shared_in_box(self) -> str:
        return f"{self.parts_in_box}/shared"

    def git_dir_in_box(self, location: Location) -> str:
        """Where a `.git` file leads. Git insists that a submodule's git directory ends with the submodule's name."""
        return f"{self.parts_in_box}/git" + "".join(location.git_dir.partition("/modules/")[1:])

    def store_in_box(self, store: str) -> str:
        """A folder that the person has replaced gets another path, as a mount would go on showing the old one."""
        return f"{self.parts_in_box}/borrowed-{os.stat(store).st_ino}/objects"


class Sides:
    def __init__(
        self, location: Location, places: Places, on_change: Callable[[], None], *, box: str, read_only: bool
    ) -> None:
        self.location, self.places, self._read_only = location, places, read_only
        self.awaits_lock = False
        """Whether a lock's removal counts as a change."""
        self._held = places.shared / "objects"
        with Folder(places.shared) as shared:
            shared.make_folders("objects/pack")
        self.quarantine = Quarantine(places.state / "quarantine", location, places.git_dir, self._held)
        self.ledger = Ledger(places.state)
        self._machine_watch, self._box_watch = Watch(on_change, self._is_wanted), Watch(on_change, self._is_wanted)
        self.machine = MachineSide(location, self.quarantine, self._machine_watch, box)
        self.box = BoxSide(places.git_dir, self.quarantine, self._box_watch)
        self.preferences = Preferences(self.machine, places.top_in_box, places.shared, places.shared_in_box)
        self.machine_values: Values = {}
        self.box_values: Values = {}
        """What each side had at the last `look`, apart from the index."""
        self.busy_side: str | None = None
        """The side on which a merge, a rebase or the like is in progress."""
        self.concealed: set[str] = set()
        """The secret and hidden paths of the work tree."""
        self._machine_is_stale = True
        self._modules: dict[str, Copy] | None = None
        with self.machine.open() as folder:
            remove_if_stale(folder, "index.lock")
        remove_if_stale(self.box.folder, "index.lock")

    @property
    def has_changes(self) -> bool:
        return self._machine_watch.has_changes or self._box_watch.has_changes or self.preferences.has_changes

    def close(self) -> None:
        self._machine_watch.close()
        self._box_watch.close()
        self.box.folder.close()

    def read_machine(self) -> None:
        self._machine_is_stale |= bool(self._machine_watch.take() - {"index"}) or self.preferences.has_changes
        if self._machine_is_stale:
            self.machine.read()
            self.preferences.read()
            self.quarantine.set_shallow(self.machine.shallow_commits())
            self.machine_values = self.machine.values | self.preferences.values
            if self.box.is_intact:
                self._give_copies()
            self._machine_is_stale = False
        with self.machine.open() as folder:
            self.machine.index.read(folder)
        if self.machine.index.is_damaged:
            raise GitError("the index on the machine is damaged")

    def machine_value(self, key: Key) -> str | None:
        if key.kind == "index":
            return listing.entry(self.machine.index.listing, key.name)
        return self.machine_values.get(key)

    def base_value(self, key: Key) -> str | None:
        return listing.entry(self.ledger.index, key.name) if key.kind == "index" else self.ledger.base.get(key)

    def look(self) -> dict[Key, Difference] | None:
        """Returns the values on which the sides and the base do not all agree, or None if the box's side is wrecked."""
        ledger, deadline = self.ledger, time.monotonic() + _MAX_SETTLE_SECONDS
        self.read_machine()
        was_quiet = False
        while True:
            self._box_watch.take()
            self.box_values = self.box.read(ledger.base)
            is_intact = self.box.is_intact
            gone = (key for key in ledger.base.keys() - self.box_values.keys() if key not in ledger.ahead)
            # What looks like a deletion may be the middle of `rm -rf .git`, or of renaming a branch.
            if (
                is_intact and not any(key.kind != "setting" and key in self.machine_values for key in gone)
            ) or was_quiet:
                break
            time.sleep(_SETTLE_SECONDS)
            was_quiet = self._box_watch.is_blind or not self._box_watch.has_changes or time.monotonic() > deadline
        if not is_intact:
            self._wait_for_deletion(deadline)
            self.box_values = self.box.read(ledger.base)
            return None
        self.box.index.read(self.box.folder)
        busy = {"on the machine": self.machine.is_busy, "in the box": self.box.is_busy}
        self.busy_side = next((side for side, is_busy in busy.items() if is_busy), None)
        sides = (ledger.base, self.machine_values, self.box_values)
        keys = dict.fromkeys(key for side in sides[1:] if side != sides[0] for each in (side, sides[0]) for key in each)
        found = {key: Difference(*(side.get(key) for side in sides)) for key in keys}
        if self.busy_side:
            found.pop(HEAD, None)
        else:
            found |= self._index_differences()
        return {key: each for key, each in found.items() if not each.base == each.machine == each.box}

    def seed(self, *, from_machine: bool) -> None:
        """Makes the box's side what the ledger says, or else what the machine has. Its objects are kept."""
        ledger = self.ledger
        self.read_machine()
        if from_machine:
            ledger.base, ledger.ahead, ledger.index = dict(self.machine_values), {}, self._settled_index()
        values = updated(ledger.base, ledger.ahead)
        if not self.box.is_intact:
            ledger.copies, ledger.shallow = {}, []
            self.box.create([*self._own_settings(), *settings.to_entries(values)])
        self.box.assign(values)
        entries = {key.name: value for key, value in ledger.ahead.items() if key.kind == "index"}
        with self.machine.open() as model:
            self.box.index.replace(self.box.folder, listing.patched(ledger.index, entries), model)
        self.borrow()
        self._give_copies()
        ledger.save()
        self.box.mark_intact()
        self._box_watch.put_back({EVERYTHING})

    def borrow(self) -> None:
        stores = map(self.places.store_in_box, self.location.object_stores)
        self.box.borrow([*stores, f"{self.places.shared_in_box}/objects"])

    def link_submodules(self, git_dirs: Mapping[str, str]) -> None:
        """Has each submodule's git directory in the box found at its usual path, such as `modules/NAME`."""
        if self._modules != (links := {path: Copy(stat.S_IFLNK, os.fsencode(git_dirs[path])) for path in git_dirs}):
            self._modules = links
            if self.box.is_intact:
                self._give_copies()

    def write_box_index(self, entries: Mapping[str, str | None]) -> None:
        if self.box.index.entries:
            self.box.index.edit(self.box.folder, entries)
            return
        with self.machine.open() as model:
            self.box.index.replace(self.box.folder, listing.patched(self.ledger.index, entries), model)

    def hold(self, values: Mapping[Key, str | None], days: float) -> set[Key]:
        """Makes what these values of the box's need outlive a `git gc` on either side. Returns those that lack it.

        The machine's commits that they rest on are pinned there, and the server holds all the other objects.
        """
        ledger, quarantine = self.ledger, self.quarantine
        objects = {key: name for key, value in values.items() if (name := object_of(key, value))}
        if not objects and not self.busy_side:
            ledger.held, ledger.pins = [], []
            self._pin([])
            # They stay for `days`, as the box's gc has left it to them to keep what its reflog names.
            for file in sorted((self._held / "pack").iterdir()):
                if file.stat().st_mtime < time.time() - days * 86400:
                    file.unlink()
        elif new := set(objects.values()).difference(ledger.held):
            quarantine.collect()
            new &= object_types(quarantine.git, new).keys()
            tips = quarantine.commits({name for key, name in objects.items() if key.kind != "index" and name in new})
            own, boundary = quarantine.beyond(tips, set(filter(is_object_id, self.machine.values.values())))
            pins, is_partial = sorted({*ledger.pins, *boundary, *(tips - own)}), self.preferences.is_partial_clone
            self._pin(pins)
            ledger.pins = pins
            with quarantine.pack(new, {*pins, *ledger.held}, is_partial=is_partial) as pack:
                quarantine.hold(pack)
            ledger.held = sorted({*ledger.held, *new})
        held = set(ledger.held)
        return {key for key, name in objects.items() if name not in held}

    def keep_in_box(self, keys: Collection[Key], values: Values) -> list[str]:
        """Gives those of these values whose objects exist refs in the box that are never carried, and names them."""
        if not keys:
            return []
        self.quarantine.collect()
        present = object_types(self.quarantine.git, [values[key] for key in keys])
        prefix = f"{OURS}rescued-{int(time.time())}/"
        refs = {prefix + key.name.removeprefix("refs/"): values[key] for key in keys if values[key] in present}
        for name, value in refs.items():
            self.box.folder.write(name, f"{value}\n".encode())
        return sorted(refs)

    def save(self, folder: Path) -> int:
        folder.mkdir(parents=True, exist_ok=True)
        self.ledger.save(folder)
        size = sum(file.stat().st_size for file in folder.iterdir())
        _link_packs(self._held / "pack", folder)
        return size

    def restore(self, folder: Path) -> None:
        saved = Ledger(folder)
        self.read_machine()
        if not saved.exists or len(object_types(self.machine.git, saved.pins)) != len(saved.pins):
            raise GitError("the commits that it rests on are no longer in the repository on the machine")
        self._pin({*saved.pins, *self.ledger.pins})
        _link_packs(folder, self._held / "pack")
        self.ledger.load(folder)
        self.seed(from_machine=False)

    def _wait_for_deletion(self, deadline: float) -> None:
        """Waits until the box's side has stopped shrinking, as `rm` would go on to delete what we put back."""
        sizes = [-1]
        while (size := sum(len(each.entries) for each in self.box.folder.walk())) != sizes[-1]:
            if len(sizes) > 1 and time.monotonic() > deadline:
                raise BusyError("the git directory")
            sizes.append(size)
            time.sleep(_DELETION_SECONDS)

    def _pin(self, commits: Collection[str]) -> None:
        if commits:
            self.ledger.pinned_in = [self.location.common_dir, self.quarantine.name]
            self.ledger.save()
        self.machine.pin(self.quarantine.name, commits)

    def _index_differences(self) -> dict[Key, Difference]:
        base, own = self.ledger.index, self.box.index.entries
        machine = listing.differences(base, self.machine.index.listing)
        box = listing.differences(base, own.listing if own else base)
        for path in box.keys() & self.ledger.skipped:  # that mark is ours, and no change of the box's
            if (new := box[path].new) and new[0] == "S":
                box[path] = box[path]._replace(new=(box[path].old or "H")[0].replace("N", "H") + new[1:])
        olds = {path: move.old for path, move in (machine | box).items()}
        return {
            Key("index", path): Difference(old, *(side[path].new if path in side else old for side in (machine, box)))
            for path, old in olds.items()
        }

    def _settled_index(self) -> bytes:
        """Returns the machine's index, or its commit's files while the index holds half of a merge."""
        if not self.machine.is_busy:
            return self.machine.index.listing
        commit = commit_of(self.machine.values)
        return listing.of_commit(self.machine.git, commit) if commit else b""

    def _own_settings(self) -> list[tuple[str, str]]:
        # A box's ids for the files' owner differ, and in a read-only index git cannot take note of that.
        relaxed = [("core.checkstat", "minimal")] if self._read_only else []
        own = [("core.bare", "false"), ("core.logallrefupdates", "true"), *relaxed]
        # What comes later overrides the person's global settings, and `git config` adds to existing sections.
        return [("include.path", f"{self.places.shared_in_box}/config"), *own, *self.location.format_settings]

    def _give_copies(self) -> None:
        """Gives the box the hooks and such that the person has changed. Its own changes to the others stay."""
        ledger, copies = self.ledger, self.preferences.copies() | (self._modules or {})
        digests = {path: copy.digest for path, copy in copies.items()}
        if self._modules is None:  # they are not known yet
            digests |= {path: digest for path, digest in ledger.copies.items() if path.startswith("modules/")}
        for path in ledger.copies.keys() | digests.keys():
            if ledger.copies.get(path) != digests.get(path):
                with contextlib.suppress(OSError):  # the box has put something in the way
                    write_copy(self.box.folder, path, copies.get(path))
        ledger.copies = digests
        if (shallow := self.machine.shallow_commits()) != (before := set(ledger.shallow)):
            with contextlib.suppress(BusyError):
                self.box.set_shallow((self.box.shallow_commits() - (before - shallow)) | (shallow - before))
                ledger.shallow = sorted(shallow)

    def _is_wanted(self, path: str) -> bool:
        if path.endswith(".lock"):
            return self.awaits_lock
        return not path.startswith(_NOISE) and not path.rpartition("/")[2].startswith(TEMP_PREFIX)


def _link_packs(source: Path, target: Path) -> None:
    for file in sorted(source.glob("pack-*"), reverse=True):  # a pack before its index
        try:
            os.link(file, target / file.name)
        except FileExistsError:
            pass
        except OSError:
            shutil.copy(file, target / file.name)
