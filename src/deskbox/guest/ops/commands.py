"""The `process.*` requests."""

from __future__ import annotations

import errno
import os

from ..core import children, loop
from ..core.login import Login, find_program
from ..core.paths import printable, resolve
from ..core.process import Process
from ..core.spool import Spool
from ..shared import names, protocol
from ..shared.protocol import GuestError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence

    from ..core.connection import Call, Fields
    from ..shared import requests

MAX_FINISHED = 200
_MAX_TITLE = 1000
# Linux refuses a single argument of 128 KiB, and a here-document can be longer.
_MAX_ARGUMENT = 100_000
_EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


class Commands:
    def __init__(self, settings: requests.Hello, env: dict[str, str]) -> None:
        self.spool = Spool(settings["scratch"], self._free_space, settings.get("spool_bytes"))
        self.login = Login(settings["shell"], env)
        self._devnull = os.open(os.devnull, os.O_RDONLY)
        self._max_running = settings["max_commands"]
        self._running: dict[str, Process] = {}
        self._finished: dict[str, Process] = {}
        self._oom_counter = next((os.open(path, os.O_RDONLY) for path in _OOM_COUNTERS if os.path.exists(path)), None)

    async def prepare(self, call: Call, args: requests.NoArgs) -> Fields:
        await self.login.refresh_if_possible()
        return {}

    async def start(self, call: Call, args: requests.ProcessStart) -> Fields:
        return (await self._start(call, args)).describe()

    async def run(self, call: Call, args: requests.ProcessRun) -> Fields:
        """Starts a command and waits for it in one round trip."""
        process = await self._start(call, args)
        try:
            await process.changed.until(lambda: process.finished, args.get("wait"))
        except loop.Cancelled:
            if not call.connection.closed:  # a server that crashed will be back for it
                await process.end("cancel")
            raise
        return self._with_output(call, process, [0, 0], args["inline"])

    async def read(self, call: Call, args: requests.ProcessRead) -> Fields:
        process = self.get(args)
        offsets = args["offsets"]
        pacing = args.get("pacing") and process.pacer is call.connection
        if pacing:
            for output, offset in zip(process.outputs, offsets, strict=True):
                output.pace(offset)

        def is_ready() -> bool:
            seen = zip(process.outputs, args.get("seen") or offsets, strict=True)
            return process.finished or (args["eager"] and any(output.log.size > at for output, at in seen))

        await process.changed.until(is_ready, args["wait"])
        answer = self._with_output(call, process, offsets, args["limit"])
        if pacing:
            starts, split = answer["starts"], answer["split"]
            process.record_sent([starts[0] + split, starts[1] + len(call.blob) - split])
        return answer

    async def list_all(self, call: Call, args: requests.NoArgs) -> Fields:
        processes = sorted([*self._finished.values(), *self._running.values()], key=lambda item: item.started_at)
        return {"processes": [process.describe() for process in processes]}

    async def find(self, call: Call, args: requests.ProcessFind) -> Fields:
        """Lists the running commands, filtered by pid or tag if one is given. Services are left out."""
        pid, tag = args["pid"], args["tag"]
        found = [
            {"process": process.describe(), "tag": process.tag, "memo": process.memo}
            for process in self._running.values()
            if not process.is_service and pid in (None, process.tree.pid) and tag in (None, process.tag)
        ]
        return {"found": found}

    async def release(self, call: Call, args: requests.ById) -> Fields:
        self.get(args).stop_pacing()
        return {}

    async def resize(self, call: Call, args: requests.ProcessResize) -> Fields:
        from ..core import ptys

        process = self.get(args)
        if not process.is_on_pty or process.finished:
            raise GuestError("invalid", "only a running command that was started on a PTY has a size")
        ptys.resize(process.stdin, *args["size"])
        return process.describe()

    def hang_up(self) -> None:
        children.send([process.tree.pid for process in self.running if process.is_on_pty], children.SIGHUP)

    @property
    def running(self) -> list[Process]:
        return list(self._running.values())

    @property
    def are_working(self) -> bool:
        return any(not process.is_service for process in self._running.values())

    async def write(self, call: Call, args: requests.ProcessWrite) -> Fields:
        process = self.get(args)
        if process.is_on_pty and args["close"]:
            raise GuestError("invalid", "a PTY's input cannot be closed. Send Ctrl+D (byte 4) instead")
        # Two writers would interleave their bytes.
        await process.changed.until(lambda: not process.stdin_busy)
        if process.stdin < 0:
            raise GuestError("stdin_closed", "it has ended" if process.finished else "its input is closed")
        process.stdin_busy = True
        try:
            while data := await call.receive():
                await loop.write(process.stdin, data, args["patience"])
        except TimeoutError:
            message = f"it read no input for {args['patience']:g} s, so only part was sent"
            raise GuestError("timeout", message) from None
        except OSError:
            raise GuestError("stdin_closed", "it closed its input") from None
        else:
            if args["close"]:
                process.close_stdin()
        finally:
            process.stdin_busy = False
            if process.finished:
                process.close_stdin()
            process.changed.notify()
        return process.describe()

    async def hang_up_one(self, call: Call, args: requests.ById) -> Fields:
        return await self.get(args).hang_up()

    async def signal(self, call: Call, args: requests.ProcessSignal) -> Fields:
        import _signal  # type: ignore[import-not-found]

        process = self.get(args)
        number = getattr(_signal, args["signal"], None)  # by name, as numbers differ between systems
        if not isinstance(number, int):
            raise GuestError("invalid", f"this system has no {args['signal']}")
        if number == children.SIGKILL:
            await process.tree.end(0)
            await process.changed.until(lambda: process.finished, 1)
        else:
            process.tree.send(number)
        return process.describe()

    async def cancel(self, call: Call, args: requests.ProcessCancel) -> Fields:
        process = self.get(args)
        if args.get("reader_left"):
            process.stop_pacing()
        loop.Task(process.end("cancel"))
        await process.changed.until(lambda: process.finished)
        return process.describe()

    def get(self, args: requests.ById) -> Process:
        process = self._lookup(args["id"])
        if process is None:
            raise GuestError("no_process", args["id"])
        return process

    def _lookup(self, handle: str) -> Process | None:
        return self._running.get(handle) or self._finished.get(handle)

    def _with_output(self, call: Call, process: Process, offsets: Sequence[int], limit: int) -> Fields:
        limit = min(limit, protocol.WINDOW)
        pieces = [output.log.read(offset, limit) for output, offset in zip(process.outputs, offsets, strict=True)]
        call.blob = pieces[0][1] + pieces[1][1]
        return {"process": process.describe(), "starts": [pieces[0][0], pieces[1][0]], "split": len(pieces[0][1])}

    async def _start(self, call: Call, args: requests.ProcessStart) -> Process:
        to_close: list[int] = []
        login = self.login.for_user(call.user)
        try:
            stdin, feeder = await self._open_stdin(call, args["stdin"], to_close)
            await (login.refresh_if_possible() if "argv" in args else login.refresh())  # a program needs no shell
            # Nothing below waits, so a repeated id cannot slip between the look-up and the start.
            if known := self._lookup(args["id"]):
                return known
            if len(self._running) >= self._max_running:
                raise GuestError("too_many_commands", str(self._max_running))
            cwd = working_folder(args)
            env = {**login.env, **self.login.credential_env, "PWD": cwd, **args["env"]}
            argv, extra = self._command_line(args, login.shell, env, cwd, to_close)
            shown = args.get("title") or args.get("command") or " ".join(args["argv"])
            process = Process(args, printable(shown[:_MAX_TITLE]), cwd, self._retire)
            try:
                if size := args.get("pty"):
                    process.start_on_pty(argv, env, size, extra, self.spool)
                else:
                    process.start(argv, env, stdin, extra, self.spool)
            except OSError as error:
                raise GuestError("no_resources" if error.errno in _EXHAUSTED else "invalid", str(error)) from None
            if feeder >= 0:
                process.stdin = feeder
                to_close.remove(feeder)
        finally:
            for fd in to_close:
                os.close(fd)
        self._register(process, call, args, login)
        return process

    async def _open_stdin(self, call: Call, mode: str, to_close: list[int]) -> tuple[int, int]:
        """Returns the command's stdin, and the pipe's write end if stdin stays open, or else -1."""
        if mode == "none":
            return self._devnull, -1
        if mode == "open":
            reader, writer = os.pipe()
            to_close += reader, writer
            os.set_blocking(writer, False)
            return reader, writer
        # Given input goes to a file first: the command gets all of it, even if the server dies while it runs.
        fd = self.spool.open()
        to_close.append(fd)
        while data := await call.receive():
            await loop.write(fd, data)
        os.lseek(fd, 0, os.SEEK_SET)
        return fd, -1

    def _command_line(
        self, args: requests.ProcessStart, shell: str, env: dict[str, str], cwd: str, to_close: list[int]
    ) -> tuple[list[str], list[int]]:
        if "argv" in args:
            return [find_program(args["argv"][0], env, cwd), *args["argv"][1:]], []
        script = os.fsencode(args["command"])
        if len(script) <= _MAX_ARGUMENT:
            return [shell, "-c", args["command"]], []
        fd = self.spool.open()
        to_close.append(fd)
        if os.pwrite(fd, script, 0) < len(script):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return [shell, "-c", 'eval "$(cat <&3)" 3<&-'], [fd]

    def _register(self, process: Process, call: Call, args: requests.ProcessStart, login: Login) -> None:
        if self._running:
            process.ran_with_others = next(iter(self._running.values())).ran_with_others = True
        self._running[process.id] = process
        process.oom_kills_before = self._oom_kills()  # while the command starts, which takes far longer
        if login.problem:
            warning = f"deskbox: the shell profile {login.problem}, so this command runs without it\n"
            process.outputs[1].log.append(warning.encode())
        if args.get("paced"):
            process.pace_by(call.connection)
        if args["timeout"] is not None:
            loop.Task(process.enforce(args["timeout"]))

    def _retire(self, process: Process) -> None:
        # The kernel counts OOM kills per box. A command that succeeded while others ran was probably not the victim.
        if not process.ended_by and (process.exit_code != 0 or not process.ran_with_others):
            process.out_of_memory = self._oom_kills() > process.oom_kills_before
        self._finished[process.id] = self._running.pop(process.id)
        if len(self._finished) > MAX_FINISHED:
            self._forget_oldest(self._finished.values())

    def _free_space(self) -> bool:
        return self._forget_oldest(
            process for process in self._finished.values() if any(output.log.takes_space for output in process.outputs)
        )

    def _forget_oldest(self, among: Iterable[Process]) -> bool:
        """Drops the oldest process that is not being streamed, with its logs. Returns whether there was one."""
        for process in among:
            if process.pacer is None:
                for output in self._finished.pop(process.id).outputs:
                    output.log.discard()
                return True
        return False

    def _oom_kills(self) -> int:
        counters = b"" if self._oom_counter is None else os.pread(self._oom_counter, 1024, 0)
        return int(b"0" + counters.partition(b"\noom_kill ")[2].partition(b"\n")[0])


def working_folder(args: requests.Spawn) -> str:
    spelled, root = args["cwd"], args.get("root")
    cwd = names.parse(spelled)
    if not os.path.isdir(cwd if root in (None, spelled) else resolve(spelled, root)):
        raise GuestError("no_cwd", spelled)
    if not os.access(cwd, os.X_OK):
        raise GuestError("closed_cwd", spelled)
    return cwd
