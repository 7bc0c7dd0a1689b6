"""Runs as root before `deskbox serve`, and puts the server out of reach of the user that commands run as.

With DESKBOX_HOST_SPAWNER, as in compose.yaml, that user is in another container, and may be root there. Without it,
the spawner is started here, and the user loses sudo.
"""

import argparse
import contextlib
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

from deskbox.base.home import Home
from deskbox.runtimes.host import INHERITED_ENV
from deskbox.state.spec import ACCOUNTS_BOX

HERE = Path(__file__).parent
USER = "butterbox"
USER_HOME = Path("/home/butterbox")
STATE_IN_HOME = USER_HOME / ".deskbox"
SPAWNER_BOXES = Home(USER_HOME / ".deskbox-spawner").boxes
SPAWNER_SOCKET = Path("/run/deskbox-spawner/spawner.sock")
AS_USER = ("setpriv", f"--reuid={USER}", f"--regid={USER}", "--init-groups", "--no-new-privs")
CODE_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


def main() -> None:
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--home", type=Path, default=os.environ["DESKBOX_HOME"])
    state = parser.parse_known_args()[0].home.expanduser().absolute()
    workspace = Path(os.environ["SANDBOX_ROOT"]).absolute()
    shared = (USER_HOME, Path("/workspace"), workspace)
    has_own_container = bool(os.environ.get("DESKBOX_HOST_SPAWNER"))

    require_own_code(shared)
    if is_inside(state, shared) and (has_own_container or state != STATE_IN_HOME):
        sys.exit(f"deskbox: Commands could replace {state}. Set DESKBOX_HOME to a volume of its own, or leave it out.")
    subprocess.run([*AS_USER, "mkdir", "-p", workspace], check=False)  # the server reports a folder that cannot be used
    if has_own_container:
        move_state_out_of_home(state)
    else:
        protect_state(state)
        start_spawner()
    os.environ.pop("HOME", None)  # commands get the server's variables, and this one is root's
    os.execv(sys.executable, [sys.executable, "-I", "-m", "deskbox", *sys.argv[1:]])


def is_inside(path: Path, folders: tuple[Path, ...]) -> bool:
    return any(each.is_relative_to(folder) for each in (path, path.resolve()) for folder in folders)


def require_own_code(shared: tuple[Path, ...]) -> None:
    for name in CODE_PATHS:
        entries = os.environ[name].split(":") if os.environ.get(name) else ()
        if any(is_inside(Path(entry), shared) for entry in entries):
            problem = f"{name} names a folder that commands can write, so they could run code as the server."
            sys.exit(f"deskbox: {problem} Set it in {USER_HOME}/.profile instead, which only commands read.")


def move_state_out_of_home(state: Path) -> None:
    """Only a server that has no state yet does this. Later, whatever is in the home may have been put there."""
    unfinished = state / "moving"
    if unfinished.exists() or (Home(STATE_IN_HOME).database.exists() and not Home(state).database.exists()):
        state.mkdir(parents=True, exist_ok=True)
        if Home(STATE_IN_HOME).database.exists():
            unfinished.touch()
            hand_over_boxes(STATE_IN_HOME)
            subprocess.run(["cp", "--archive", "--no-target-directory", STATE_IN_HOME, state], check=True)
            os.sync()
            Home(STATE_IN_HOME).database.unlink()  # first, so that a partly deleted original is not copied again
        give_to_root(state)
        shutil.rmtree(STATE_IN_HOME, ignore_errors=True)
        unfinished.unlink()
        print(f"Moved the server's state from {STATE_IN_HOME} to {state}.", file=sys.stderr, flush=True)


def protect_state(state: Path) -> None:
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    if state.stat().st_uid != 0:
        hand_over_boxes(state)
        give_to_root(state)
    state.chmod(0o700)
    if state == STATE_IN_HOME:
        # As in /tmp, the user can then make files in the home, but cannot rename or delete root's.
        shutil.chown(USER_HOME, "root", USER)
        USER_HOME.chmod(0o1775)
    # A folder that Docker Desktop shares takes any owner and mode, and enforces neither.
    can_enter = subprocess.run([*AS_USER, "ls", state], capture_output=True, check=False).returncode == 0
    if can_enter or state.is_symlink() or not all(map(keeps_roots_files, state.parents)):
        sys.exit(f"deskbox: Commands could read or replace {state}. Keep it in a Docker volume that root owns.")


def keeps_roots_files(folder: Path) -> bool:
    status = folder.stat()
    return status.st_uid == 0 and bool(status.st_mode & stat.S_ISVTX or not status.st_mode & 0o022)


def hand_over_boxes(state: Path) -> None:
    """Moves boxes' files to the spawner, from a server that ran them as its own user. The sign-ins stay."""
    if not Home(state).database.exists():
        return
    with contextlib.closing(sqlite3.connect(Home(state).database)) as database:
        boxes = database.execute("SELECT id FROM boxes WHERE runtime = 'host' AND name != ?", [ACCOUNTS_BOX]).fetchall()
    for (box_id,) in boxes:
        for name in ("workspace", "scratch"):
            if (folder := Home(state).boxes / box_id / name).exists():
                subprocess.run([*AS_USER, "mkdir", "-p", SPAWNER_BOXES / box_id], check=True)
                subprocess.run(["mv", "--no-target-directory", folder, SPAWNER_BOXES / box_id / name], check=True)


def give_to_root(state: Path) -> None:
    """chown changes the folder itself last, so its owner shows whether this was finished."""
    subprocess.run(["chown", "--recursive", "root:root", state], check=True)


def start_spawner() -> None:
    subprocess.run([HERE / "revoke-sudo"], check=True)
    subprocess.run(["install", "-d", "-o", USER, SPAWNER_SOCKET.parent], check=True)
    # It comes back after a command's `pkill python`. The pipe keeps the container's terminal from it.
    loop = 'while :; do "$@" 2>&1 | cat >&2; sleep 1; done'
    subprocess.Popen(
        ["sh", "-c", loop, "sh", *AS_USER, HERE / "spawner"],
        stdin=subprocess.DEVNULL,
        cwd="/",
        env={name: os.environ[name] for name in INHERITED_ENV if name in os.environ},
        start_new_session=True,
    )
    os.environ["DESKBOX_HOST_SPAWNER"] = str(SPAWNER_SOCKET)


if __name__ == "__main__":
    main()
