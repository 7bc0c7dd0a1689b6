"""Starting the browser's worker in a sandbox, so that a browser that compromised it would reach nothing."""

import functools
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ...base.errors import DeskboxError, install_hint
from ...base.settings import Settings
from ...base.workers import Command
from ...runtimes import apparmor, mount_protection
from .worker import clock

_SYSTEM = ("/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache")
_NOBODY = 65534
_PRELOAD = Path(clock.__file__).with_suffix(".js")
_ENV = {"HOME": "/tmp", "NODE_OPTIONS": f'--max-old-space-size=2048 --require "{_PRELOAD}"'}


def require_playwright() -> Path:
    """Returns the folder that Playwright is installed in, or raises `missing_program`."""
    found = importlib.util.find_spec("playwright")
    if found is None or found.origin is None:
        raise DeskboxError("missing_program", f"The browser needs Playwright. {install_hint('browser')}")
    return Path(found.origin).parents[1]


def worker_command(settings: Settings, sockets: Path, *, is_isolated: bool) -> Command:
    packages = [require_playwright(), Path(__file__).parents[3]]
    command = [sys.executable, "-P", "-m", "deskbox.abilities.browser.worker.main"]
    env = _ENV | {"PYTHONPATH": os.pathsep.join(map(str, packages)), clock.PATH_ENV_VAR: str(sockets / clock.FILE_NAME)}
    if not is_isolated and settings.host_spawner and os.geteuid() == 0:
        # A container allows no namespaces, but another user cannot read the server's files either.
        os.chown(sockets, 0, _NOBODY)
        sockets.chmod(0o710)
        as_nobody = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups", "--no-new-privs"]
        return Command([*as_nobody, *command], env | {"HOME": "/nonexistent"})
    if sys.platform != "linux" or not is_isolated or not settings.confine_browser_driver:
        return Command(command, env)
    code = dict.fromkeys([*map(Path, (*_SYSTEM, sys.base_prefix, sys.prefix)), packages[0], packages[1] / "deskbox"])
    hidden = [path / name for path in code for name in mount_protection.secrets_in(path, settings)]
    sandbox = [
        *bubblewrap(),
        *("--cap-drop", "ALL", "--new-session", "--die-with-parent", "--dev", "/dev", "--tmpfs", "/tmp"),
        *(word for path in code for word in ("--ro-bind-try", str(path), str(path))),
        *(word for path in hidden for word in _masking_args(path)),
        *("--ro-bind", str(sockets), str(sockets), "--remount-ro", "/", "--chdir", "/"),
    ]
    return Command([*sandbox, *command], env)


def _masking_args(path: Path) -> tuple[str, ...]:
    return ("--tmpfs", str(path)) if path.is_dir() else ("--ro-bind", os.devnull, str(path))


@functools.cache
def bubblewrap() -> tuple[str, ...]:
    """Returns the start of a command that runs a program in namespaces of its own, having tried it."""
    command = [shutil.which("bwrap") or "bwrap", "--unshare-user", "--unshare-net", "--unshare-pid", "--unshare-ipc"]
    if wrapper := apparmor.wrapper():  # the profile allows user namespaces, which the worker must not inherit
        command = [*wrapper, *command, "--disable-userns"]
    try:
        subprocess.run([*command, "--ro-bind", "/", "/", "true"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        problem = f"The browser's driver cannot be confined ({str(getattr(error, 'stderr', error)).strip()})."
        advice = "Run `make setup` in Deskbox's clone for bubblewrap and its AppArmor profile, or accept the risk with"
        raise DeskboxError("runtime_unavailable", f"{problem} {advice} DESKBOX_CONFINE_BROWSER_DRIVER=false.") from None
    return tuple(command)
