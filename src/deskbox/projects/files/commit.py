"""The second half of a write: moving staged content into place, unless another program got there first."""

import contextlib
import dataclasses
import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from ...guest.shared import inodes
from ...guest.shared.inodes import closing
from ...guest.shared.other_writers import (
    ContendedError,
    InUseError,
    is_awaited,
    rename_to_free_name,
    replace_if,
    take_lease,
)
from .content import attributes_of, copy_content, set_attributes
from .folder import VANISHED, Folder, Stamp, open_file, stamp_of

_MAX_SINGLE_FLUSHES = 64
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
NOT_ALLOWED = (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EROFS, errno.ETXTBSY)
_IN_THE_WAY = (*VANISHED, *NOT_ALLOWED, errno.ENOTEMPTY, errno.EISDIR, errno.EXDEV)


@dataclasses.dataclass
class Written:
    refused: dict[str, str] = dataclasses.field(default_factory=dict)
    """`changed_on_host`, `open_on_host`, `blocked`, `unsupported` or the reason of a RefusedError, by path."""
    stamps: dict[str, Stamp] = dataclasses.field(default_factory=dict)
    """The stamp of what was written, for each edit that was made."""


@dataclasses.dataclass
class Step:
    path: str
    staged: str
    old: Stamp
    mode: int = 0
    new: Stamp = None
    in_place: bool = False
    is_linked: bool = False
    follows: str | None = None
    """The path that is written in place, and of which this is another name."""


class Parents(contextlib.ExitStack):
    """Keeps the last folder open, as sorted paths come folder by folder."""

    def __init__(self, folder: Folder) -> None:
        super().__init__()
        self._folder, self._fd = folder, -1
        self._path: str | None = None
        self._missing: str | None = None

    def close(self) -> None:
        self._path = self._missing = None
        super().close()

    def of(self, path: str, *, create: bool = False) -> tuple[int, str]:
        parent, _, name = path.rpartition("/")
        if name in ("", ".", ".."):
            raise FileNotFoundError(errno.ENOENT, "it is not a plain relative path", path)
        if parent != self._path:
            self.close()
            if create and self._folder.stat(parent) is None:
                self._folder.make_folders(parent)
            self._fd, self._path = self.enter_context(self._folder.opened(parent)), parent
        return self._fd, name

    def stat(self, path: str) -> os.stat_result | None:
        if (folder := path.rpartition("/")[0]) == self._missing:
            return None
        try:
            parent, name = self.of(path)
            return os.lstat(name, dir_fd=parent)
        except OSError as error:
            if error.errno not in VANISHED:
                raise
            self._missing = folder if self._path is None and folder else None
            return None


class Commit:
    """Carries out steps. Each of them can be repeated after a crash."""

    def __init__(self, folder: Folder, stage: int, written: Written, *, is_durable: bool, is_repeat: bool) -> None:
        self._folder, self._stage, self._written = folder, stage, written
        self._is_durable, self._is_repeat = is_durable, is_repeat

    def run(self, steps: Sequence[Step]) -> None:
        self._each(self._write_in_place, [step for step in steps if step.in_place])
        # What is in a folder goes before the folder does, and comes after.
        self._each(self._remove, [step for step in reversed(steps) if _is_in_the_way(step)])
        self._each(self._move_into_place, [step for step in steps if step.mode and not step.in_place], create=True)
        done = [step for step in steps if step.path not in self._written.refused]
        rewritten = {step.path: step.new for step in done if step.in_place}
        with Parents(self._folder) as parents:
            for step in reversed(done):
                self._written.stamps[step.path] = self._conclude(parents, step, rewritten.get(step.follows or ""))
        if self._is_durable:
            flush(self._folder, list({step.path.rpartition("/")[0] for step in done}))

    def _each(self, action: Callable[[int, str, Step], None], steps: Sequence[Step], *, create: bool = False) -> None:
        refused = self._written.refused
        with Parents(self._folder) as parents:
            for step in steps:
                if step.follows in refused:
                    refused[step.path] = refused[step.follows]
                if step.path in refused:
                    continue
                try:
                    action(*parents.of(step.path, create=create), step)
                except (InUseError, BlockingIOError):
                    refused[step.path] = "open_on_host"
                except (ContendedError, FileExistsError):
                    refused[step.path] = "changed_on_host"
                except OSError as error:
                    if error.errno not in _IN_THE_WAY:
                        raise
                    # Nothing to remove is no failure, and a second run finds the folder gone too.
                    if not (action == self._remove and error.errno in VANISHED):
                        refused[step.path] = "blocked"

    def _remove(self, parent: int, name: str, step: Step) -> None:
        now = stamp_at(parent, name)
        if now is None or (step.mode and stat.S_ISDIR(now[0]) == stat.S_ISDIR(step.mode)):  # an earlier run did it
            return
        if not _is_same(now, step.old):
            raise ContendedError
        if stat.S_ISDIR(now[0]):
            os.rmdir(name, dir_fd=parent)
            return
        with _guarded(parent, name, step) as is_unchanged:
            os.rename(name, removed := f"{step.staged}.removed", src_dir_fd=parent, dst_dir_fd=self._stage)
            if not is_unchanged(os.lstat(removed, dir_fd=self._stage)):
                rename_to_free_name(removed, name, self._stage, parent)
                raise ContendedError

    def _move_into_place(self, parent: int, name: str, step: Step) -> None:
        now = stamp_at(parent, name)
        if stat.S_ISDIR(step.mode):
            if now is None:
                os.mkdir(name, 0o700, dir_fd=parent)
                self._folder.give_to_owner(name, parent)
            elif not stat.S_ISDIR(now[0]):
                raise ContendedError
        elif now and step.new and now[1] == step.new[1]:  # an earlier run did it, or it is a name of the same file
            return
        elif not self._is_staged(step):
            raise ContendedError
        elif now is None:
            rename_to_free_name(step.staged, name, self._stage, parent)
        else:
            with _guarded(parent, name, step) as is_unchanged:
                if not replace_if(is_unchanged, step.staged, name, self._stage, parent):
                    os.rename(step.staged, name, src_dir_fd=self._stage, dst_dir_fd=parent)

    def _is_staged(self, step: Step) -> bool:
        """Returns whether the staged file is still ours. A box that has the folder can reach the staging folder too."""
        staged = stamp_at(self._stage, step.staged)
        if step.follows:
            return bool(staged and step.new and staged[1] == step.new[1])
        return _is_same(staged, step.new) if step.is_linked else staged == step.new

    def _write_in_place(self, parent: int, name: str, step: Step) -> None:
        if not self._is_staged(step):
            raise ContendedError
        with _guarded(parent, name, step):  # it finds the writers, but would hold us back too
            pass
        with open_file(self._stage, step.staged) as staged, closing(_open_to_write(parent, name)) as fd:
            with contextlib.suppress(InUseError):  # readers are no reason to refuse
                take_lease(fd, ".", parent, exclusive=True)
            source, info = staged.fileno(), os.fstat(fd)
            is_torn = self._is_repeat and step.old and info.st_ino == step.old[1] and _is_start_of(fd, source)
            if not (is_torn or _is_same(stamp_of(info), step.old)):
                raise ContendedError
            # Emptying it first makes whatever a crash leaves a start of the new content, unlike anyone else's edit.
            os.ftruncate(fd, 0)
            copy_content(source, fd, (new := os.fstat(source)).st_size)
            set_attributes(fd, {**dict.fromkeys(attributes_of(fd)), **attributes_of(source)})
            with contextlib.suppress(PermissionError):  # one can write another user's file, but not change these
                os.fchmod(fd, step.mode & 0o777)
                os.utime(fd, ns=(new.st_atime_ns, new.st_mtime_ns))
            if self._is_durable:
                os.fsync(fd)
            step.new = stamp_of(os.fstat(fd))

    @staticmethod
    def _conclude(parents: Parents, step: Step, followed: Stamp) -> Stamp:
        """Returns the stamp of what a step wrote. A folder gets its mode only now, as that may forbid writing in it."""
        if not step.mode:
            return None
        now = None
        with contextlib.suppress(OSError):
            parent, name = parents.of(step.path)
            if stat.S_ISDIR(step.mode):
                with closing(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)) as fd:
                    os.fchmod(fd, step.mode & 0o3777)
            now = stamp_at(parent, name)
        new = followed or step.new
        # If another program has changed it already, the caller must see that as a change.
        return now if new is None or _is_same(now, new) else new


def _is_in_the_way(step: Step) -> bool:
    """A rename replaces anything but a folder, and a folder replaces nothing."""
    return bool(step.old and (not step.mode or stat.S_ISDIR(step.mode) != stat.S_ISDIR(step.old[0])))


@contextlib.contextmanager
def _guarded(parent: int, name: str, step: Step) -> Iterator[Callable[[os.stat_result], bool]]:
    """Holds back the writers of a file, and yields a test of whether it is still the file that the step saw."""
    with contextlib.ExitStack() as stack:
        leased = None
        if step.old and stat.S_ISREG(step.old[0]):
            with contextlib.suppress(PermissionError):  # a file can be replaced without being readable
                fd = stack.enter_context(open_file(parent, name)).fileno()
                leased = fd if take_lease(fd, ".", parent) else None
        yield lambda info: _is_same(stamp_of(info), step.old) and not (leased and is_awaited(leased))


def _open_to_write(parent: int, name: str) -> int:
    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
    try:
        return os.open(name, flags, dir_fd=parent)
    except PermissionError:  # a read-only file, which its owner may still replace
        with open_file(parent, name) as file:
            os.fchmod(file.fileno(), (mode := stat.S_IMODE(os.fstat(file.fileno()).st_mode)) | stat.S_IWUSR)
            try:
                return os.open(name, flags, dir_fd=parent)
            finally:
                os.fchmod(file.fileno(), mode)


def _is_start_of(fd: int, whole: int) -> bool:
    at = 0
    while data := os.pread(fd, 1 << 20, at):
        if data != os.pread(whole, len(data), at):
            return False
        at += len(data)
    return True


def flush(folder: Folder, paths: Sequence[str]) -> None:
    if len(paths) > _MAX_SINGLE_FLUSHES:
        inodes.flush_file_system(folder.fd)
        return
    for path in paths:
        try:
            with folder.parent(path) as (parent, name), closing(os.open(name, _READ, dir_fd=parent)) as fd:
                os.fsync(fd)
        except OSError as error:
            if error.errno not in (*_IN_THE_WAY, errno.EINVAL):  # a symlink goes to the disk with its folder
                raise


def _is_same(now: Stamp, before: Stamp) -> bool:
    """Compares two stamps without the change time, which moves when we replace another hard link to the same file."""
    return now is not None and before is not None and now[:4] == before[:4]


def stamp_at(folder: int, name: str) -> Stamp:
    try:
        return stamp_of(os.lstat(name, dir_fd=folder))
    except FileNotFoundError:
        return None
