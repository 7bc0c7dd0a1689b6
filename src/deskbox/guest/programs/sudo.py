"""`sudo` for a box, where no program can be set-uid. Root changes user itself; the box's user asks the guest."""

from __future__ import annotations

import os
import select
import signal
import sys
import termios
import tty

from ..core import children, sudo_server, users
from ..shared import protocol, signals
from ..shared.protocol import GuestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from typing import NoReturn

_WITH_VALUE = {"user": "u", "group": "g", "chdir": "D", "prompt": "p"}
_SWITCHES = {
    "login": "i",
    "shell": "s",
    "preserve-env": "E",
    "set-home": "H",
    "non-interactive": "n",
    "stdin": "S",
    "validate": "v",
    "reset-timestamp": "k",
    "remove-timestamp": "K",
    "list": "l",
    "askpass": "A",
}
_USAGE = "usage: sudo [-EHins] [-u user] [-g group] [-D folder] [NAME=value] [command]"
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def main() -> None:
    try:
        options, command = _parse(sys.argv[1:])
        if os.geteuid() == 0:
            _run(options, command)
        _run_through_guest()
    except GuestError as error:
        sys.exit(f"sudo: {error}")
    except OSError as error:
        sys.exit(f"sudo: {error.strerror}")


def _parse(words: list[str]) -> tuple[dict[str, str], list[str]]:
    options: dict[str, str] = {}
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            letters = _SWITCHES.get(name) or _WITH_VALUE.get(name, "?") + value
        else:
            letters = word[1:]
        while letters:
            letter, letters = letters[0], letters[1:]
            if letter in _WITH_VALUE.values() and (letters or words):
                options[letter], letters = letters or words.pop(0), ""
            elif letter in _SWITCHES.values():
                options[letter] = ""
            else:
                raise GuestError("invalid", f"{word} is not understood in a box\n{_USAGE}")
    return options, words


def _run(options: dict[str, str], command: list[str]) -> NoReturn:
    if "l" in options or (not command and options.keys() & set("vkK")):
        sys.exit(0)
    user = users.find(f"{options.get('u', 'root').lstrip('#')}:{options.get('g', '').lstrip('#')}")
    env = {**os.environ, **user.variables}
    if "E" in options and not options.keys() & set("Hi"):
        env["HOME"] = os.environ.get("HOME", user.home)
    while command and "=" in command[0][1:] and "/" not in command[0].partition("=")[0]:
        name, _, env[name] = command.pop(0).partition("=")
    if options.keys() & set("is"):
        shell = user.shell if "i" in options else env.get("SHELL", user.shell)
        # As sudo does it: the words stay words, but variables in them are expanded.
        script = " ".join("".join(c if c.isalnum() or c in "_-$" else f"\\{c}" for c in word) for word in command)
        command = [shell, *(["-l"] if "i" in options else []), *(["-c", script] if command else [])]
    if not command:
        raise GuestError("invalid", _USAGE)
    users.become(user)
    if folder := options.get("D") or ("i" in options and os.path.isdir(user.home) and user.home):
        os.chdir(folder)
    signals.restore_defaults()
    # Real sudo has a PATH of its own for root's programs.
    env["PATH"] = ":".join(dict.fromkeys([*env.get("PATH", os.defpath).split(":"), "/usr/sbin", "/sbin"]))
    try:
        os.execvpe(command[0], command, env)
    except FileNotFoundError:
        raise GuestError("no_program", f"{command[0]}: command not found") from None


def _run_through_guest() -> NoReturn:
    caller = users.find(str(os.getuid()))
    env = {**os.environ, "SUDO_USER": caller.name, "SUDO_UID": str(caller.uid), "SUDO_GID": str(os.getgid())}
    # The command cannot join our session, so only a terminal of its own gives it job control and /dev/tty.
    on_terminal = all(map(os.isatty, range(3))) and os.tcgetpgrp(0) == os.getpgrp()
    request = {"argv": sys.argv[1:], "env": env, "cwd": os.getcwd(), "tag": children.own_tag()}
    request |= {"terminal": on_terminal, "group": os.getpgrp()}
    streams = [0, 1, 2]
    if on_terminal:
        master, slave = os.openpty()
        termios.tcsetattr(slave, termios.TCSANOW, termios.tcgetattr(0))
        termios.tcsetwinsize(master, termios.tcgetwinsize(0))
        streams = [slave] * 3
    try:
        guest = sudo_server.send_request(protocol.pack_message(request), streams)
    except (FileNotFoundError, PermissionError):
        raise GuestError("permission_denied", "only root and the box's own user can use sudo in a box") from None
    for number in _FORWARDED_SIGNALS:
        signal.signal(number, lambda number, _: guest.send(bytes([number])))
    if on_terminal:
        _relay(master, guest)
    answer = guest.recv(sudo_server.STATUS.size)
    if not answer:
        raise GuestError("failed", "the box could not start the command. It may be out of processes or memory")
    (status,) = sudo_server.STATUS.unpack(answer)
    sys.exit(status if status >= 0 else 128 - status)


def _relay(master: int, guest: _socket.socket) -> None:
    """Copies between our terminal and the command's until it has exited and its last output is shown."""
    modes = termios.tcgetattr(0)
    signal.signal(signal.SIGWINCH, lambda *_: termios.tcsetwinsize(master, termios.tcgetwinsize(0)))
    os.set_blocking(master, False)
    tty.setraw(0, termios.TCSANOW)
    typed = b""
    try:
        while True:
            sources = [master, guest.fileno(), *([] if typed else [0])]
            readable, writable, _ = select.select(sources, [master] if typed else [], [])
            if master in readable:
                sys.stdout.buffer.write(os.read(master, 1 << 16))
                sys.stdout.buffer.flush()
            elif guest.fileno() in readable:
                return
            if writable:
                typed = typed[os.write(master, typed) :]
            elif 0 in readable and not (typed := os.read(0, 1024)):
                sys.exit(1)
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, modes)
