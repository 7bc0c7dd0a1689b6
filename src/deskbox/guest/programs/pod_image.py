"""Prints what an image asks for. Kubernetes shows nobody an image's configuration, but starts a container with it."""

import json
import os
import stat

from ..core import users

_HOMES = ("/root", "/home")


def _is_blank(folder: str) -> bool:
    """Whether an empty folder of root's can stand for it."""
    try:
        status = os.lstat(folder)
        return (status.st_uid, stat.S_IMODE(status.st_mode)) in ((0, 0o755), (0, 0o700)) and not _has_content(folder)
    except FileNotFoundError:
        return True
    except OSError:
        return False


def _has_content(folder: str) -> bool:
    with os.scandir(folder) as entries:
        return any(entries)


def main() -> None:
    # The interpreter has added to os.environ.
    with open("/proc/self/environ", "rb") as file:
        pairs = [entry.decode(errors="replace").partition("=") for entry in file.read().split(b"\0") if entry]
    # The rest is the kubelet's doing and the container runtime's.
    added = ("KUBERNETES_SERVICE_", "KUBERNETES_PORT")
    env = {name: value for name, _, value in pairs if name != "HOSTNAME" and not name.startswith(added)}
    uid, gid, workdir = os.getuid(), os.getgid(), os.getcwd()
    user, home = users.find(str(uid)), env.get("HOME", "/")
    if home in ("/", user.home):
        env.pop("HOME", None)
    folders = [*_HOMES, "/workspace" if workdir == "/" else workdir]
    if os.path.isdir(home) and os.stat(home).st_uid == uid:
        folders.append(home)
    kept = sorted({os.path.realpath(folder) for folder in folders} - {"/"})
    config = {"Env": [f"{name}={value}" for name, value in env.items()], "WorkingDir": workdir}
    config["User"] = f"{uid}:{gid}" if uid or gid else ""
    print(json.dumps({"config": config, "folders": kept, "filled": [each for each in kept if not _is_blank(each)]}))
