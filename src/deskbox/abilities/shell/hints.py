"""Explaining a command's failure when its cause is a way in which a box differs from the machine."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ...auth import calls
from ...box.box import Box
from .processes import Process

TAIL_BYTES = 2048
"""How much of the end of each stream is searched."""


class _Hint(NamedTuple):
    pattern: bytes
    text: str
    """It may have {box}, the box's name."""
    applies: Callable[[Box], object] = lambda box: True


_HINTS = (
    _Hint(
        rb"connect to the [Dd]ocker (daemon|API)|\b(docker|podman): (command )?not found|while fetching server API"
        rb"|unshare: unshare failed|bwrap: (No permissions? to creat|Creating new namespace failed)|cannot clone: Oper"
        rb"|No usable sandbox|Failed to move to new namespace|Could not find a (valid Docker|working container)",
        "This box lacks the option `containers`, so it cannot run Docker or make namespaces. If you need it, ask the "
        "owner to run: deskbox containers on {box}",
        lambda box: not box.record.containers,
    ),
    _Hint(
        rb"does not support CPU CFS|runc[^\n]*/sys/fs/cgroup|[Cc]annot pause container",
        "Containers in a box share its limits and have no cgroups, so --cpus, `docker top` and `docker pause` fail.",
        lambda box: box.record.containers,
    ),
    _Hint(
        rb"mount: [^\n]*(permission denied|must be superuser)|fuse: device not found",
        "A box cannot mount disks or FUSE file systems. Its owner can add folders with `deskbox mount`.",
    ),
    _Hint(
        rb"su: (Authentication failure|Permission denied)|/var/spool/cron[^\n]*Permission denied|passwd: Authentication"
        rb"|setgroups: Operation not permitted|must be (owned by uid 0|setuid root)|chsh: PAM",
        "Setuid and setgid programs have no effect in a box. Run this one with sudo, as in `sudo su NAME` or "
        "`sudo crontab -u NAME`.",
    ),
    _Hint(
        rb"Could not install packages due to an OSError: \[Errno 30\] Read-only file system",
        "The Pythons that come from the machine are read-only. Run pip without sudo, or in a virtual environment.",
    ),
    _Hint(
        rb"Failed to connect to (localhost|127\.0\.0\.1) port|ECONNREFUSED (127\.0\.0\.1|::1):"
        rb"|(localhost|127\.0\.0\.1)[^\n]{0,60}Connection refused",
        "localhost is this box. If the server that you want runs on the owner's machine, ask them to run: "
        "deskbox network add-port -b {box} PORT",
        lambda box: not box.defaults.host_ports(box.record),
    ),
    _Hint(
        rb"fatal: '(\.\.?/|/|~)[^\n]*' does not appear to be a git repository",
        "This remote is a path, and the box has only the folders that are mounted in it. Your commits in a live "
        "project are on the machine already, so leave fetching and pushing to the owner.",
        lambda box: any(each.repositories for each in box.folders.mounted),
    ),
    _Hint(
        rb"git-(lfs|crypt)\W[^\n]{0,30}not found|'lfs' is not a git command|external filter [^\n]* failed",
        "This repository passes files through a git filter, such as Git LFS, which failed or is not installed in the "
        "box. Install its program, as with `sudo apt-get install git-lfs`. Do not turn the filter off to commit.",
    ),
    _Hint(
        rb"ping6?: socket|missing cap_net_raw",
        "A box has TCP and DNS, but no ping or raw sockets. To test a host, use curl or `nc -z HOST PORT`.",
    ),
    _Hint(
        rb"root to change the host name|sysctl: (permission denied|setting key)|cannot set date|modprobe: FATAL",
        "A box shares the machine's kernel, so even its root cannot change the kernel's settings, modules or clock, "
        "or the host name.",
    ),
    _Hint(
        rb"No permission to enable \S+ event|perf_event_(open|paranoid)",
        "A box cannot use perf events or BPF. A profiler that samples by ptrace or a timer, such as py-spy, works.",
    ),
    _Hint(
        rb"(unable to (unlink|create file)|cannot create directory at) [^\n]*Read-only file system",
        "Git could not change files outside the box's writable folders, so this command is only half done. "
        "`git status` shows what is left.",
    ),
    _Hint(
        rb"[Ii]nvalid cross-device link|\bEXDEV\b",
        "Renames and hard links cannot cross into a mounted folder, but `mv` and `cp` work. Without a root server, a "
        "folder from a snapshot or an image can be renamed only after `mv DIR DIR.new && mv DIR.new DIR`.",
    ),
    _Hint(
        rb"((changing|setting|preserving) permissions|chmod|change mode|create temporary file)[^\n]*not permitted"
        rb"|Could not make [^\n]* writable by group",
        "This box cannot set the setuid or setgid bit, as it has a writable mount. If the command tried to, it will "
        "succeed without the bit as `drop-setid COMMAND` or `sudo drop-setid COMMAND`.",
        lambda box: box.record.runtime == "docker" and not all(mount.read_only for mount in box.record.spec.mounts),
    ),
)
_PATTERNS = [(re.compile(hint.pattern), hint) for hint in _HINTS]


def note(box: Box, process: Process, stdout: bytes, stderr: bytes, denials: str | None) -> str | None:
    """Returns the note for a command's result. `denials` is the network policy's part of it."""
    has_failed = bool(process.exit_code)
    output = stderr[-TAIL_BYTES:] + stdout[-TAIL_BYTES:] if has_failed else stderr[-TAIL_BYTES:]
    notices = box.guest.notices(repeat=has_failed) if box.guest else []
    about_folders = box.folders.take_notices(stderr[-TAIL_BYTES:] + stdout)
    restart = box.announcement.deliver(calls.caller())
    return " ".join(filter(None, (denials, *_explain(box, output), restart, *notices, *about_folders))) or None


def _explain(box: Box, output: bytes) -> list[str]:
    if not output or box.record.runtime == "host":
        return []
    found = (hint for pattern, hint in _PATTERNS if hint.applies(box) and pattern.search(output))
    return [hint.text.format(box=box.name) for hint in found]
