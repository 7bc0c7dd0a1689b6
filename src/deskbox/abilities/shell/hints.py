"""Explaining a command's failure when its cause is a way in which a box differs from the machine."""

import re

from ...box.box import Box
from ...state.records import BoxRecord
from .processes import Process

TAIL_BYTES = 2048
"""How much of the end of each stream is searched."""
_CONTAINERS = (
    "This box cannot make namespaces or run containers. Its owner can give that to a new box with --containers. "
    "Chromium runs without it if given --no-sandbox."
)
_NEEDS_CONTAINERS = re.compile(
    rb"connect to the [Dd]ocker (daemon|API)|\b(docker|podman): (command )?not found|while fetching server API version"
    rb"|unshare: unshare failed|bwrap: (No permissions? to creat|Creating new namespace failed)|cannot clone: Operation"
    rb"|No usable sandbox|Failed to move to new namespace|Could not find a (valid Docker|working container)"
)
_NO_MOUNTS = "A box cannot mount file systems or open FUSE devices. Its owner can add folders with `deskbox mount`."
_MOUNT_REFUSED = re.compile(rb"mount: [^\n]*(permission denied|must be superuser)|fuse: device not found")
_NO_PERF = "A box cannot use perf events or BPF. A profiler that samples by ptrace or a timer, such as py-spy, works."
_PERF_REFUSED = re.compile(rb"No permission to enable \S+ event|perf_event_(open|paranoid)")
_NO_SET_ID = (
    "On the docker runtime, a box with a writable mount cannot set the setuid or setgid bit, which some packages need. "
    "Install them in a template's setup, or use the namespaces runtime."
)
_CHMOD_REFUSED = re.compile(rb"(changing permissions of|error setting permissions of|chmod)[^\n]*not permitted")


def note(box: Box, process: Process, stdout: bytes, stderr: bytes, denials: str | None) -> str | None:
    """Returns the note for a command's result. `denials` is the network policy's part of it."""
    has_failed = bool(process.exit_code)
    output = stderr[-TAIL_BYTES:] + stdout[-TAIL_BYTES:] if has_failed else stderr[-TAIL_BYTES:]
    notices = box.guest.notices(repeat=has_failed) if box.guest else []
    return " ".join(filter(None, (denials, _explain(box.record, output) if output else None, *notices))) or None


def _explain(record: BoxRecord, output: bytes) -> str | None:
    if record.runtime == "host":
        return None
    if not record.containers and _NEEDS_CONTAINERS.search(output):
        return _CONTAINERS
    if not record.containers and _MOUNT_REFUSED.search(output):
        return _NO_MOUNTS
    if _PERF_REFUSED.search(output):
        return _NO_PERF
    if record.runtime == "docker" and record.spec.mounts and _CHMOD_REFUSED.search(output):
        return _NO_SET_ID
    return None
