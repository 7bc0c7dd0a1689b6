"""Starting a unit's commands with its user, environment and output, and making the folders that they expect."""

from __future__ import annotations

import os
import re

from ...core import users
from ...shared import signals
from ...shared.protocol import GuestError
from . import units
from .units import ServiceError, Unit

LOGS = "/var/log/deskbox"
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# As under systemd, a service gets none of its caller's variables, except those that it needs for the box's network.
_PASSED_ON = re.compile(r"LANG|TZ|(?i:(https?|all|no)_proxy)|SSL_CERT_\w+|\w+_CA_(BUNDLE|CERTS)")
_FOLDER_SETTINGS = {"Runtime": "/run", "State": "/var/lib", "Cache": "/var/cache", "Logs": "/var/log"}
_TMPFILES = ("/lib/tmpfiles.d", "/usr/lib/tmpfiles.d", "/etc/tmpfiles.d")
_MAX_LOG_BYTES = 8 << 20
_TAIL_BYTES = 8 << 10


def log_path(name: str) -> str:
    return f"{LOGS}/{name}.log"


def open_log(name: str) -> int:
    os.makedirs(LOGS, 0o755, exist_ok=True)
    return os.open(log_path(name), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o640)


def rotate_log(name: str) -> None:
    path = log_path(name)
    if os.path.isfile(path) and os.path.getsize(path) > _MAX_LOG_BYTES:
        os.replace(path, f"{path}.1")


def last_lines(name: str, count: int, since: int = 0) -> list[str]:
    try:
        with open(log_path(name), "rb") as log:
            log.seek(max(since, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return log.read().decode(errors="replace").splitlines()[-count:]
    except OSError:
        return []


def base_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _PASSED_ON.fullmatch(name)} | {"PATH": _PATH}


def may_fail(line: str) -> bool:
    return "-" in _prefix(line)


def spawn(unit: Unit, line: str, variables: dict[str, str], output: int) -> int:
    """Starts one of the unit's `Exec` lines and returns its pid. Raises ServiceError if it cannot be executed."""
    prefix, user = _prefix(line), _user(unit)
    env = base_environment() | user.variables | variables | _environment(unit)
    words = units.split(line[len(prefix) :])
    argv = words if ":" in prefix else expand(words, env)
    if not argv:
        raise ServiceError(f"{line!r} names no program")
    as_root = "+" in prefix or "!" in prefix
    reader, writer = os.pipe()
    if (pid := os.fork()) == 0:
        step = "open its output"
        try:
            os.setsid()
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(_output(unit.value("StandardOutput"), output), 1)
            os.dup2(_output(unit.value("StandardError"), 1), 2)
            step = f"become the user {user.name}"
            users.become(users.ROOT if as_root else user)
            folder = unit.value("WorkingDirectory", "/")
            step, path = f"enter {folder}", user.home if folder.lstrip("-") == "~" else folder.lstrip("-")
            os.chdir("/" if folder.startswith("-") and not os.path.isdir(path) else path)
            os.umask(_mode(unit.value("UMask"), 0o022))
            signals.restore_defaults()
            step = f"run {argv[0]}"
            os.execvpe(argv[0], argv[1:] if "@" in prefix else argv, env)
        except (OSError, ValueError) as error:
            os.write(writer, os.fsencode(f"cannot {step}: {getattr(error, 'strerror', error)}"))
        finally:
            os._exit(127)
    os.close(writer)
    with open(reader, "rb") as pipe:
        if problem := pipe.read():
            os.waitpid(pid, 0)
            raise ServiceError(os.fsdecode(problem))
    return pid


def run(unit: Unit, line: str, variables: dict[str, str], output: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(spawn(unit, line, variables, output), 0)[1])


def script_status(unit: Unit) -> int:
    with open(os.devnull, "wb") as nowhere:
        return run(unit, f"{unit.path} status", {}, nowhere.fileno())


def expand(words: list[str], env: dict[str, str]) -> list[str]:
    """Substitutes variables as systemd does: `$NAME` as a whole word is split, and `${NAME}` never is."""
    expanded = []
    for word in words:
        if re.fullmatch(r"\$\w+", word):
            expanded += units.split(env.get(word[1:], ""))
        else:
            expanded.append(re.sub(r"\$\$|\$\{(\w+)\}", lambda match: env.get(match[1], "") if match[1] else "$", word))
    return expanded


def make_folders(unit: Unit) -> dict[str, str]:
    """Makes the unit's `RuntimeDirectory` and the like, and returns the variables that name them."""
    user, variables = _user(unit), {}
    for kind, parent in _FOLDER_SETTINGS.items():
        if paths := [f"{parent}/{name}" for name in unit.words(f"{kind}Directory")]:
            variables[f"{kind.upper()}_DIRECTORY"] = ":".join(paths)
        for path in paths:
            _make_folder(path, _mode(unit.value(f"{kind}DirectoryMode"), 0o755), user)
    return variables


def make_run_folders() -> None:
    """Makes the missing folders that tmpfiles.d lists in /run, which is empty when a box starts."""
    files = {name: f"{folder}/{name}" for folder in _TMPFILES for name in units.listing(folder)}
    for name, source in files.items():
        # systemd's own folders would make programs believe that it is running.
        for line in [] if name.startswith("systemd") else units.read_text(source).splitlines():
            kind, path, mode, owner, group = [*line.split(), *"-----"][:5]
            is_wanted = kind in ("d", "D") and re.fullmatch(r"(/var)?/run/(?!systemd)[^%]+", path)
            if is_wanted and not os.path.lexists(path):
                try:
                    user = users.find(":".join("0" if each == "-" else each for each in (owner, group)))
                    _make_folder(path, _mode(mode, 0o755), user)
                except (OSError, GuestError):  # the package is on the machine, and is not set up in the box
                    pass


def _make_folder(path: str, mode: int, user: users.User) -> None:
    os.makedirs(path, exist_ok=True)
    os.chown(path, user.uid, user.gid)
    os.chmod(path, mode & 0o1777)  # a box with a writable mount can have no set-id bits


def _mode(text: str, default: int) -> int:
    return int(text, 8) if re.fullmatch("[0-7]{1,5}", text) else default


def _prefix(line: str) -> str:
    return line[: len(line) - len(line.lstrip("-@+!:"))]


def _user(unit: Unit) -> users.User:
    name, group = unit.value("User", "root"), unit.value("Group")
    try:
        return users.find("65534:65534" if unit.is_on("DynamicUser") else f"{name}:{group}")
    except GuestError as error:
        raise ServiceError(str(error)) from None


def _environment(unit: Unit) -> dict[str, str]:
    pairs = [word.partition("=") for word in unit.words("Environment")]
    for path in unit.values("EnvironmentFile"):
        if not (path.startswith("-") or os.path.isfile(path)):
            raise ServiceError(f"its EnvironmentFile {path} does not exist")
        lines = (line.strip() for line in units.read_text(path.removeprefix("-")).splitlines())
        for name, equals, value in (line.partition("=") for line in lines if line[:1] not in "#;"):
            is_quoted = value.strip().startswith(("'", '"'))
            pairs.append((name.strip(), equals, " ".join(units.split(value)) if is_quoted else value.strip()))
    return {name: value for name, equals, value in pairs if name and equals}


def _output(setting: str, default: int) -> int:
    kind, _, path = setting.partition(":")
    flags = {"file": 0, "append": os.O_APPEND, "truncate": os.O_TRUNC, "null": 0}.get(kind)
    return default if flags is None else os.open(path or os.devnull, os.O_WRONLY | os.O_CREAT | flags, 0o644)
