"""bubblewrap's command line, and a probe of whether this machine lets it make a working box."""

import asyncio
import errno
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from ...base.errors import DeskboxError
from ...guest.shared.locations import KIT
from .. import kit
from ..confinement import CAPABILITIES
from . import prerequisites, seccomp
from .host_image.image import read_only_bind
from .launcher.jobs import STAGE, Message
from .launcher_client import Launcher, LaunchError

_OPTIONS = (
    *("--as-pid-1", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup", "--cap-drop", "ALL"),
    *(word for name in CAPABILITIES for word in ("--cap-add", f"CAP_{name}")),
    *("--bind", STAGE, "/", "--proc", "/proc", "--dev", "/dev", "--bind", f"{STAGE}/dev/shm", "/dev/shm"),
    *("--remount-ro", "/dev", "--remount-ro", "/sys", "--chdir", "/"),
)


def arguments(hostname: str, proc_covers: Sequence[str] = ()) -> list[str]:
    return [*_OPTIONS, *proc_covers, "--hostname", hostname, *kit.command("programs.sandboxed", kit.IS_GLIBC)]


async def probe(launcher: Launcher, bubblewrap: str | None, kit_folder: Path, folder: Path) -> None:
    """Starts an empty box in `folder`, whose guest ends at once. Raises DeskboxError if no box could work here."""
    try:
        outcome = await _run_empty_box(launcher, bubblewrap, kit_folder, folder)
    except (OSError, LaunchError) as error:
        outcome = str(error)
    # Also after a failure: if namespaces are refused altogether, this raises with the same explanation.
    await launcher.run("rm", "-rf", "--", str(folder), check=False)
    # A full disk says nothing about the machine, and the owner needs the server to free it.
    is_disk_full = any(os.strerror(number) in outcome for number in (errno.ENOSPC, errno.EDQUOT))
    if outcome != "ok" and not is_disk_full:
        raise DeskboxError("runtime_unavailable", f"Boxes cannot run here. {prerequisites.explain(outcome)}")


async def _run_empty_box(launcher: Launcher, bubblewrap: str | None, kit_folder: Path, folder: Path) -> str:
    """Returns the last line that bubblewrap or the guest printed."""
    (folder / "image").mkdir(parents=True, exist_ok=True)
    request: Message = {
        "record": {"roles": []},
        "folder": str(folder),
        "disk": None,
        "user": (0, 0),
        "swap": (0, 0),
        "mounts": [
            {"kind": "overlay", "target": "/", "lower": [str(folder / "image")], "layer": str(folder / "layer")},
            read_only_bind(kit_folder, KIT),
            *({"kind": "tmpfs", "target": target, "options": "size=1m"} for target in ("/dev/shm", "/sys")),
        ],
        "cgroups": [],
        "process_limit": None,
        "seccomp": seccomp.program(forbid_set_id=False).hex(),
        "bubblewrap": bubblewrap,
        "arguments": [*arguments("probe"), "--probe"],
    }
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            await launcher.run_job_as_root("start", request, [theirs.fileno()] * 2)
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        output = await reader.read()
        writer.close()
    return output.decode(errors="replace").strip().rpartition("\n")[2] or "its first process was killed"
