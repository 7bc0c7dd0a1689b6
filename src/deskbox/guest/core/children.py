"""Starting, reaping and finding the guest's descendants."""

from __future__ import annotations

import os
import resource
import sys

from . import loop, users
from .paths import read_small

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable

    OnExit = Callable[[int], None] | None
else:
    import _signal as signal

SIGKILL, SIGTERM, SIGHUP = int(signal.SIGKILL), int(signal.SIGTERM), int(signal.SIGHUP)

# Linux has ignored this limit since 2.4, yet every descendant inherits it through setsid, double forks and `env -i`.
# That makes it a tag by which every process that a command started can be found again.
_RLIMIT_LOCKS = 10
_TAGS_PER_GUEST = 1 << 32
_FIRST_TAG = (1 + int.from_bytes(os.urandom(3), "big")) * _TAGS_PER_GUEST
_PR_SET_CHILD_SUBREAPER = 36
_ALL_SIGNALS = [number for number in range(1, 32) if number not in (signal.SIGKILL, signal.SIGSTOP)]

_unreaped: dict[int, ProcessTree] = {}
_last_tag = _FIRST_TAG
_oom_score_fd = -1
_own_oom_score = b"0"


def adopt_orphans() -> None:
    """Makes this process the reaper of all its descendants."""
    global _oom_score_fd, _own_oom_score
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    # PID 1 gets only the signals that it handles, so with no handler a stray `pkill python` cannot end the box.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    loop.on_readable(wake, lambda: _reap(wake))
    if sys.platform == "linux":
        if os.getpid() != 1:
            become_subreaper()
        try:
            _oom_score_fd = os.open("/proc/self/oom_score_adj", os.O_RDWR)
            _own_oom_score = os.read(_oom_score_fd, 16)
        except OSError:
            _oom_score_fd = -1


def become_subreaper() -> None:
    import ctypes

    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def on_power_failure(callback: Callable[[], object]) -> None:
    """Handles SIGPWR, which is the container's stop signal because nothing in a box sends it by mistake."""
    signal.signal(signal.SIGPWR, lambda *_: callback())


def _reap(wake: int) -> None:
    os.read(wake, 4096)
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if pid == 0:
            return
        if pid in _unreaped:
            _unreaped.pop(pid).record_exit(os.waitstatus_to_exitcode(status))


class _Inheritance:
    """Gives the guest, for the length of a block, the tag and OOM score that a new child should inherit.

    posix_spawn is several times cheaper than a fork of the interpreter, but runs no code of ours in the child.
    """

    def __init__(self, join: int) -> None:
        """With `join`, the child joins the process tree that has this tag, and so ends with it."""
        self._join = join if _FIRST_TAG < join <= _last_tag else 0

    def __enter__(self) -> int:
        global _last_tag
        _last_tag += 1
        tag = self._join or _last_tag
        if sys.platform == "linux":
            try:
                resource.setrlimit(_RLIMIT_LOCKS, (tag, resource.RLIM_INFINITY))
            except (OSError, ValueError):  # sessions and parent pids still find most of a process tree
                pass
        _set_oom_score(b"1000")  # the kernel kills any command before it kills the guest
        return _last_tag

    def __exit__(self, *_: object) -> None:
        _set_oom_score(_own_oom_score)


def own_tag() -> int:
    return resource.getrlimit(_RLIMIT_LOCKS)[0]


def leave_command() -> None:
    """Gives this process the guest's first tag, which no command has, so that it ends only with the box."""
    if (tag := own_tag()) > 0:
        resource.setrlimit(_RLIMIT_LOCKS, (tag - tag % _TAGS_PER_GUEST, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def _set_oom_score(score: bytes) -> None:
    if _oom_score_fd >= 0:
        try:
            os.pwrite(_oom_score_fd, score, 0)
        except OSError:
            pass


class ProcessTree:
    """A child process and all its descendants."""

    def __init__(self, pid: int, tag: int, on_exit: OnExit) -> None:
        self.pid, self._tag, self._on_exit = pid, tag, on_exit
        self.exit_code: int | None = None
        self._exited = loop.Condition()
        _unreaped[pid] = self

    def record_exit(self, exit_code: int) -> None:
        self.exit_code = exit_code
        self._exited.notify()
        if self._on_exit:
            self._on_exit(exit_code)

    async def wait(self, timeout: float | None = None) -> None:
        await self._exited.until(lambda: self.exit_code is not None, timeout)

    def members(self) -> list[int]:
        leader = self.pid if self.exit_code is None else -1  # once the child is reaped, its pid may be reused
        return _find(lambda pid, session, tag: tag == self._tag or leader in (pid, session))

    def send(self, number: int) -> int:
        return send(self.members(), number)

    async def end(self, grace: float) -> None:
        await _end(self.members, grace)


def spawn(
    argv: list[str], env: dict[str, str], cwd: str, fds: list[int], on_exit: OnExit = None, join: int = 0
) -> ProcessTree:
    """Starts `argv[0]`, a path, in a session of its own, with `fds` as its descriptors 0, 1, 2 and so on."""
    os.chdir(cwd)
    try:
        with _Inheritance(join) as tag:
            actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in enumerate(fds)]
            pid = os.posix_spawn(argv[0], argv, env, file_actions=actions, setsid=True, setsigdef=_ALL_SIGNALS)
    finally:
        os.chdir("/")
    return ProcessTree(pid, tag, on_exit)


def spawn_on_terminal(
    argv: list[str], env: dict[str, str], cwd: str, terminal: int, extra: list[int], on_exit: OnExit, join: int = 0
) -> ProcessTree:
    """Like `spawn`, with a controlling terminal, which posix_spawn cannot set on every system."""

    def become() -> None:
        try:
            os.login_tty(terminal)
            for number, fd in enumerate(extra, 3):
                os.set_inheritable(os.dup2(fd, number), True)
            for number in _ALL_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            os.chdir(cwd)
            os.execve(argv[0], argv, env)
        except OSError as error:
            os.write(2, f"deskbox: {error}\n".encode())
            os._exit(127)

    return fork(become, [terminal, *extra], on_exit, join)


def fork(child: Callable[[], None], keep: list[int], on_exit: OnExit = None, join: int = 0) -> ProcessTree:
    """Runs `child` in a copy of the guest that holds no descriptors but `keep`."""
    with _Inheritance(join) as tag:
        pid = os.fork()
        if pid == 0:
            try:
                signal.set_wakeup_fd(-1)
                start = 3
                for fd in [*sorted(keep), resource.getrlimit(resource.RLIMIT_NOFILE)[0]]:
                    os.closerange(start, fd)
                    start = fd + 1
                child()
            finally:
                os._exit(0)
    return ProcessTree(pid, tag, on_exit)


def all_pids() -> list[int]:
    """Returns the pids of all the box's processes except the guest."""
    guest = os.getpid()

    def is_ours(pid: int, session: int, tag: int) -> bool:
        return guest == 1 or pid in _unreaped or session in _unreaped or _FIRST_TAG <= tag <= _last_tag

    return _find(is_ours)


def any_left_running(services: list[ProcessTree], shells: list[int]) -> bool:
    """Returns whether a process that the guest started, or a descendant, runs besides these trees and these pids."""
    known = {tree._tag for tree in services}
    return any(
        _FIRST_TAG < tag <= _last_tag and tag not in known and pid not in (*shells, os.getpid())
        for pid, _, _, tag in _process_table()
    )


def descendants() -> list[int]:
    """Returns the live descendants of a program other than the guest, such as a service's supervisor."""
    own = os.getpid()
    return _find(lambda pid, session, tag: stat_fields(pid)[1:2] == [b"%d" % own])


async def end_all(grace: float) -> None:
    await _end(all_pids, grace)


async def _end(members: Callable[[], list[int]], grace: float) -> None:
    # Only a parent is notified of an exit, so the rest of the tree has to be polled.
    pause = 0.001
    if grace and send(members(), SIGTERM):
        while grace > 0 and members():
            await loop.sleep(pause)
            grace -= pause
            pause = min(pause * 2, 0.05)
    for _ in range(200):  # a process stuck in the kernel must not hold up the answer for ever
        if not send(members(), SIGKILL):
            return
        await loop.sleep(0.005)


def send(pids: list[int], number: int) -> int:
    sent = 0
    with users.ActingAs(users.ROOT):  # some may have been started through sudo
        for pid in pids:
            try:
                os.kill(pid, number)
                sent += 1
            except OSError:
                pass
    return sent


def _find(belongs: Callable[[int, int, int], bool]) -> list[int]:
    """The live processes for which `belongs(pid, session, tag)` holds, and their descendants."""
    found = []
    by_parent: dict[int, list[int]] = {}
    guest = os.getpid()
    for pid, parent, session, tag in _process_table() if sys.platform == "linux" else _process_table_from_ps():
        if pid != guest and belongs(pid, session, tag):
            found.append(pid)
        else:
            by_parent.setdefault(parent, []).append(pid)
    for pid in found:
        found.extend(by_parent.pop(pid, ()))
    return found


def _process_table() -> list[tuple[int, int, int, int]]:
    table = []
    for name in os.listdir("/proc"):
        if name.isdigit():
            fields = stat_fields(name)
            # A zombie is dead, unless it is a main thread that left other threads running.
            if fields and (fields[0] != b"Z" or fields[17] != b"1"):
                tag = b"".join(read_small(f"/proc/{name}/limits").partition(b"Max file locks")[2].split()[:1])
                table.append((int(name), int(fields[1]), int(fields[3]), int(tag) if tag.isdigit() else 0))
    return table


def _process_table_from_ps() -> list[tuple[int, int, int, int]]:
    import subprocess

    listing = subprocess.run(["/bin/ps", "-Ao", "pid=,ppid=,pgid=,stat="], capture_output=True, check=False).stdout
    rows = [line.split() for line in listing.splitlines()]
    return [(int(pid), int(parent), int(group), 0) for pid, parent, group, state in rows if not state.startswith(b"Z")]


def stat_fields(process: int | str) -> list[bytes]:
    """Returns the fields of /proc/PROCESS/stat that follow the name, or [] if the process is gone."""
    return read_small(f"/proc/{process}/stat").rpartition(b")")[2].split()
