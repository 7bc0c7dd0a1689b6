"""Prints an image's configuration. Kubernetes has no API for it, so it is read from inside a container."""

import json
import os
import stat

from ..core import users

_HOMES = ("/root", "/home")


def _is_blank(folder: str) -> bool:
    """Whether an empty directory owned by root can replace `folder`."""
    try:
        status = os.lstat(folder)
        return (status.st_uid, stat.S_IMODE(status.st_mode)) in ((0, 0o755), (0, 0o700)) and not os.listdir(folder)
    except FileNotFoundError:
        return True
    except OSError:
        return False


def main() -> None:
    # The interpreter has added to os.environ.
    with open("/proc/self/environ", "rb") as file:
        pairs = [entry.decode(errors="replace").partition("=") for entry in file.read().split(b"\0") if entry]
    # The kubelet and the container runtime add these and HOSTNAME.
    added = ("KUBERNETES_SERVICE_", "KUBERNETES_PORT")
    env = {name: value for name, _, value in pairs if name != "HOSTNAME" and not name.startswith(added)}
    uid, gid, workdir = os.getuid(), os.getgid(), os.getcwd()
    user, home = users.find(str(uid)), env.get("HOME", "/")
    if home in ("/", user.home):
        env.pop("HOME", None)
    folders = [*_HOMES, "/workspace" if workdir == "/" else workdir]
    if os.path.isdir(home) and os.stat(home).st_uid == uid:
        folders.append(home)
    persistent = sorted({os.path.realpath(folder) for folder in folders} - {"/"})
    config = {"Env": [f"{name}={value}" for name, value in env.items()], "WorkingDir": workdir}
    config["User"] = f"{uid}:{gid}" if uid or gid else ""
    filled = [each for each in persistent if not _is_blank(each)]
    print(json.dumps({"config": config, "folders": persistent, "filled": filled}))
