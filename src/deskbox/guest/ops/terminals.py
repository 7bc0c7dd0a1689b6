"""The `terminal.*` requests."""

from __future__ import annotations

import os

from ..core import children, terminfo
from ..core.login import find_program
from ..core.terminal import Terminal
from ..shared import protocol
from ..shared.protocol import GuestError
from .commands import working_folder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..core.connection import Call, Fields
    from ..core.login import Login
    from ..core.spool import Spool
    from ..shared import requests

# What bash reads instead of .bashrc. It marks prompts and commands (OSC 133) around whatever the user has set up.
# The status comes from PS1, where bash restores it after any hook. `&& :` keeps `set -e` from acting on a hook.
_BASH_STARTUP = rb"""
exec 3<&-
[ -r ~/.bashrc ] && . ~/.bashrc
__deskbox_ended() { local status=$?; printf '\e]133;D\a'; return "$status"; }
__deskbox_mark() {
    local status=$?
    [[ $PS1 == *'133;B'* ]] || PS1='\[\e]133;A;status=$?\a\]'$PS1'\[\e]133;B\a\]'
    [[ $PS2 == *'133;B'* ]] || PS2='\[\e]133;A;k=s\a\]'$PS2'\[\e]133;B\a\]'
    [[ $PS0 == *'133;C'* ]] || PS0=$PS0'\e]133;C\a'
    return "$status"
}
printf -v __deskbox_theirs '%s\n' "${PROMPT_COMMAND[@]}"
unset PROMPT_COMMAND
PROMPT_COMMAND=$'{ __deskbox_ended && :; } 2>/dev/null\n'$__deskbox_theirs'{ __deskbox_mark && :; } 2>/dev/null'
unset __deskbox_theirs
"""
_ESCAPE_TIMEOUT = 0.1
_ANSWER_TIMEOUT = 0.05
_PASSTHROUGH_READ = 64 << 10


class Terminals:
    def __init__(self, login: Login, spool: Spool) -> None:
        self._login = login
        self._spool = spool
        self._terminals: dict[str, Terminal] = {}

    @property
    def are_working(self) -> bool:
        return any(terminal.is_working for terminal in self._terminals.values())

    @property
    def shells(self) -> list[int]:
        return [terminal.tree.pid for terminal in self._terminals.values() if not terminal.ended]

    async def open(self, call: Call, args: requests.TerminalOpen) -> Fields:
        await (self._login.refresh_if_possible() if args.get("argv") else self._login.refresh())
        if args["id"] not in self._terminals:
            cwd = working_folder(args)
            env = {**args["defaults"], **self._login.env, **self._login.credential_env, "PWD": cwd, **args["env"]}
            if (term := args.get("term")) and "TERM" not in args["env"] and terminfo.has_entry(term, env):
                env["TERM"] = term
            if words := args.get("argv"):
                argv, extra = [find_program(words[0], env, cwd), *words[1:]], list[int]()
            else:
                argv, extra = self._command_line(args["command"], env, cwd)
            try:
                terminal = self._terminals[args["id"]] = Terminal(args, argv, env, extra, self._spool)
                if args.get("passthrough"):
                    terminal.record_reader(call.connection, 0, is_passthrough=True)
            except OSError as error:
                raise GuestError("no_resources", str(error)) from None
            finally:
                for fd in extra:
                    os.close(fd)
        return self._terminals[args["id"]].describe()

    def _command_line(self, command: str | None, env: dict[str, str], cwd: str) -> tuple[list[str], list[int]]:
        shell = self._login.shell
        if command is not None and os.path.basename(command) != "bash":
            return [shell, "-c", command], []
        if command is not None:
            shell = find_program(command, env, cwd)
        if os.path.basename(shell) != "bash":
            return [shell, "-i"], []
        reader, writer = os.pipe()
        os.write(writer, _BASH_STARTUP)
        os.close(writer)
        return [shell, "--rcfile", "/dev/fd/3", "-i"], [reader]

    def describe(self) -> list[Fields]:
        return [terminal.describe() for terminal in self._terminals.values()]

    async def read(self, call: Call, args: requests.TerminalRead) -> Fields:
        """Waits for output, the end, or a size other than the reader's. The output stops where the size changes."""
        terminal, offset = self._get(args), args["offset"]
        is_passthrough = args.get("passthrough", False)
        terminal.record_reader(call.connection, offset, is_passthrough)
        log = terminal.output.log

        def size_at(position: int) -> list[int]:
            return list(next((size for size in reversed(terminal.sizes) if size[0] <= position), terminal.sizes[0])[1:])

        def is_resized() -> bool:
            return not is_passthrough and size_at(offset) != args["size"]

        await terminal.changed.until(lambda: log.size > offset or terminal.ended or is_resized())
        start, data = log.read(offset, _PASSTHROUGH_READ if is_passthrough else protocol.WINDOW)
        call.blob = data[: next((size[0] - start for size in terminal.sizes if size[0] > start), len(data))]
        is_all = start + len(call.blob) == log.size
        return {"start": start, "size": size_at(start), "exit_code": terminal.exit_code if is_all else None}

    async def write(self, call: Call, args: requests.TerminalWrite) -> Fields:
        terminal = self._get(args)
        before, discards = terminal.state(thorough=False), terminal.discards
        try:
            while data := await call.receive():
                await terminal.write(data, args["patience"], discards)
        except TimeoutError:
            message = f"the program read no input for {args['patience']:g} s, so only part was sent"
            raise GuestError("timeout", message) from None
        if args["until_read"]:
            await terminal.wait_until_read(_ESCAPE_TIMEOUT)
        return before

    async def discard(self, call: Call, args: requests.ById) -> Fields:
        self._get(args).discard_input()
        return {}

    async def release(self, call: Call, args: requests.ById) -> Fields:
        self._get(args).release_passthrough()
        return {}

    async def clear(self, call: Call, args: requests.TerminalClear) -> Fields:
        self._get(args).cleared_at = args["offset"]
        return {}

    async def answer(self, call: Call, args: requests.TerminalAnswer) -> Fields:
        await self._get(args).answer(args["text"].encode(), args["asked_at"], _ANSWER_TIMEOUT)
        return {}

    async def state(self, call: Call, args: requests.TerminalState) -> Fields:
        return self._get(args).state(args["thorough"])

    async def resize(self, call: Call, args: requests.TerminalResize) -> Fields:
        self._get(args).resize(args["cols"], args["rows"])
        return {}

    async def close(self, call: Call, args: requests.TerminalClose) -> Fields:
        terminal = self._get(args)
        if terminal.ended and args.get("spare_leftovers"):
            terminal.output.log.discard()
        else:
            await terminal.close()
        self._terminals.pop(args["id"], None)
        return terminal.describe()

    def hang_up(self) -> None:
        children.send([each.tree.pid for each in self._terminals.values() if not each.ended], children.SIGHUP)

    def _get(self, args: requests.ById) -> Terminal:
        if args["id"] not in self._terminals:
            raise GuestError("no_terminal", "")
        return self._terminals[args["id"]]
