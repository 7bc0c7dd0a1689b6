"""Runs a command as an ordinary user, who exists only in a mount namespace of its own.

Its arguments are `many` or `one`, for a user with or without subordinate ids, a folder to give them, and the command.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

UID = 54321
FIRST_SUBORDINATE = 700_000


def prefix(ids, folder):
    return ["unshare", "--mount", sys.executable, __file__, ids, str(folder)]


def mount(*args, **options):
    subprocess.run(["mount", "--no-canonicalize", *map(str, args)], check=True, **options)


def make_traversable(paths):
    """Makes `paths` reachable even if they lie under directories that only root can enter."""
    held = {path: os.open(path, os.O_PATH) for path in sorted(set(paths))}
    for closed in sorted({parent for path in held for parent in path.parents}):
        if closed.exists() and not closed.stat().st_mode & 0o001:
            mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", closed)
    for path, fd in held.items():
        if not path.exists():
            path.mkdir(parents=True)
            mount("--rbind", f"/proc/self/fd/{fd}", path, pass_fds=[fd])


def main():
    _, ids, folder, *command = sys.argv
    subprocess.run(["chown", "-R", "--from=0", f"{UID}:{UID}", folder], check=True)
    layer = Path(tempfile.mkdtemp(dir=Path(folder).parent))
    for name in ("upper", "work"):
        (layer / name).mkdir()
    mount("-t", "overlay", "-o", f"lowerdir=/etc,upperdir={layer}/upper,workdir={layer}/work", "overlay", "/etc")
    with open("/etc/passwd", "a") as passwd:
        passwd.write(f"ordinary:x:{UID}:{UID}::{folder}:/bin/sh\n")
    for name in ("subuid", "subgid"):
        Path("/etc", name).write_text(f"ordinary:{FIRST_SUBORDINATE}:65536\n" if ids == "many" else "")
    make_traversable(Path(path).resolve() for path in (folder, sys.base_prefix, sys.prefix, Path(__file__).parents[2]))
    os.chdir(os.getcwd())
    os.setgroups([])
    os.setresgid(UID, UID, UID)
    os.setresuid(UID, UID, UID)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
