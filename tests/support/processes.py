"""Finding a process's children, any of which may end while they are being read."""

import contextlib
from pathlib import Path

import psutil


def children_with_argument(pid, text, *, recursive=False):
    """Returns the running children of a process that have `text` in one of their arguments."""
    return _children_where(pid, recursive, lambda child: any(text in argument for argument in child.cmdline()))


def descendants_named(pid, program):
    """Returns the descendants of a process whose program has this name."""
    return _children_where(pid, True, lambda child: child.name() == program)


def _children_where(pid, recursive, matches):
    found = []
    for child in psutil.Process(pid).children(recursive):
        with contextlib.suppress(psutil.NoSuchProcess):  # which reading a zombie's arguments raises too
            if matches(child):
                found.append(child)
    return found


def cgroups_by_process(processes):
    """Returns the text of /proc/PID/cgroup for each of the processes that is still running."""
    found = {}
    for process in processes:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            text = Path(f"/proc/{process.pid}/cgroup").read_text()
            if process.status() != psutil.STATUS_ZOMBIE:  # cgroups v1 shows a zombie in the root group
                found[process] = text
    return found
