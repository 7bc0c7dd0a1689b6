"""The `process.*` requests."""

from __future__ import annotations

import errno
import os

from ..core import children, loop
from ..core.login import Login, find_program
from ..core.paths import printable, resolve
from ..core.process import Process
from ..core.spool import Spool
from ..shared import protocol
from ..shared.protocol import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from ..core.connection import Call, Fields

FINISHED_KEPT = 200
_LONGEST_SHOWN_COMMAND = 1000
# Linux refuses a single argument of 128 KiB, and a here-document can be longer.
_LONGEST_ARGUMENT = 100_000
_OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")


class Commands:
    def __init__(self, settings: Fields, env: dict[str, str]) -> None:
        self.spool = Spool(settings["scratch"], self._free_space, settings.get("spool_bytes"))
        self.login = Login(settings["shell"], env)
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._max_running = settings["max_commands"]
        self._running: dict[str, Process] = {}
        self._finished: dict[str, Process] = {}
        self._oom_counter = next((os.open(path, os.O_RDONLY) for path in _OOM_COUNTERS if os.path.exists(path)), None)

    async def prepare(self, call: Call) -> Fields:
        try:
            await self.login.refresh()
        except Refusal:  # an image may have no shell
            pass
        return {}

    async def start(self, call: Call) -> Fields:
        return (await self._start(call)).describe()

    async def run(self, call: Call) -> Fields:
        """Start and wait in one round trip, with as much output as fits in `inline` bytes a stream."""
        process = await self._start(call)
        try:
            await process.changed.until(lambda: process.finished)
        except loop.Cancelled:
            if not call.connection.closed:  # a server that crashed will be back for it
                await process.end("cancel")
            raise
        return self._with_output(call, process, [0, 0], call.args["inline"])

    async def read(self, call: Call) -> Fields:
        """Output from `offsets` on, after waiting up to `wait` seconds for the end or, if `eager`, for any."""
        process = self.get(call)
        offsets = call.args["offsets"]
        pacing = call.args.get("pacing") and process.pacer is call.connection
        if pacing:
            for output, offset in zip(process.outputs, offsets, strict=True):
                output.pace(offset)

        def has_news() -> bool:
            seen = zip(process.outputs, call.args.get("seen") or offsets, strict=True)
            return process.finished or (call.args["eager"] and any(output.log.size > at for output, at in seen))

        await process.changed.until(has_news, call.args["wait"])
        answer = self._with_output(call, process, offsets, call.args["limit"])
        if pacing:
            starts, split = answer["starts"], answer["split"]
            process.note_sent([starts[0] + split, starts[1] + len(call.blob) - split])
        return answer

    async def list_all(self, call: Call) -> Fields:
        processes = sorted([*self._finished.values(), *self._running.values()], key=lambda item: item.started_at)
        return {"processes": [process.describe() for process in processes]}

    async def find(self, call: Call) -> Fields:
        """The running commands that have this pid or tag, if one is given. Services are left out."""
        pid, tag = call.args["pid"], call.args["tag"]
        found = [
            {"process": process.describe(), "tag": process.tag, "memo": process.memo}
            for process in self._running.values()
            if not process.is_service and pid in (None, process.family.pid) and tag in (None, process.tag)
        ]
        return {"found": found}

    async def release(self, call: Call) -> Fields:
        self.get(call).run_free()
        return {}

    async def resize(self, call: Call) -> Fields:
        from ..core import ptys

        process = self.get(call)
        if not process.is_on_pty or process.finished:
            raise Refusal("invalid", "only a running command that was started on a PTY has a size")
        ptys.resize(process.stdin, *call.args["size"])
        return process.describe()

    def hang_up(self) -> None:
        children.send([process.family.pid for process in self.running if process.is_on_pty], children.SIGHUP)

    @property
    def running(self) -> list[Process]:
        return list(self._running.values())

    @property
    def are_working(self) -> bool:
        return any(not process.is_service for process in self._running.values())

    async def write(self, call: Call) -> Fields:
        process = self.get(call)
        if process.is_on_pty and call.args["close"]:
            raise Refusal("invalid", "a PTY's input cannot be closed. Send Ctrl+D (byte 4) instead")
        # Two writers would interleave their bytes.
        await process.changed.until(lambda: not process.stdin_busy)
        if process.stdin < 0:
            raise Refusal("stdin_closed", "it has ended" if process.finished else "its input is closed")
        process.stdin_busy = True
        try:
            while data := await call.receive():
                await loop.write(process.stdin, data, call.args["patience"])
        except TimeoutError:
            raise Refusal(
                "timeout", f"it read no input for {call.args['patience']:g} s, so only part was sent"
            ) from None
        except OSError:
            raise Refusal("stdin_closed", "it closed its input") from None
        else:
            if call.args["close"]:
                process.close_stdin()
        finally:
            process.stdin_busy = False
            if process.finished:
                process.close_stdin()
            process.changed.notify()
        return process.describe()

    async def signal(self, call: Call) -> Fields:
        import _signal  # type: ignore[import-not-found]

        process = self.get(call)
        number = getattr(_signal, call.args["signal"], None)  # by name, as numbers differ between systems
        if not isinstance(number, int):
            raise Refusal("invalid", f"this system has no {call.args['signal']}")
        if number == children.SIGKILL:
            await process.family.end(0)
            await process.changed.until(lambda: process.finished, 1)
        else:
            process.family.send(number)
        return process.describe()

    async def cancel(self, call: Call) -> Fields:
        process = self.get(call)
        if call.args.get("reader_left"):
            process.run_free()
        loop.Task(process.end("cancel"))
        await process.changed.until(lambda: process.finished)
        return process.describe()

    def get(self, call: Call) -> Process:
        process = self._lookup(call.args["id"])
        if process is None:
            raise Refusal("no_process", call.args["id"])
        if process.is_on_pty and call.args.get("keyboard_is_taken"):
            raise Refusal("keyboard_is_taken", "")
        return process

    def _lookup(self, handle: str) -> Process | None:
        return self._running.get(handle) or self._finished.get(handle)

    def _with_output(self, call: Call, process: Process, offsets: list[int], limit: int) -> Fields:
        limit = min(limit, protocol.WINDOW)
        pieces = [output.log.read(offset, limit) for output, offset in zip(process.outputs, offsets, strict=True)]
        call.blob = pieces[0][1] + pieces[1][1]
        return {"process": process.describe(), "starts": [pieces[0][0], pieces[1][0]], "split": len(pieces[0][1])}

    async def _start(self, call: Call) -> Process:
        args = call.args
        to_close: list[int] = []
        login = self.login.of(call.visitor)
        try:
            stdin, feeder = await self._open_stdin(call, to_close)
            try:
                await login.refresh()
            except Refusal:
                if "argv" not in args:  # a program can run in an image that has no shell
                    raise
            # Nothing below waits, so a repeated id cannot slip between the look-up and the start.
            if known := self._lookup(args["id"]):
                return known
            if len(self._running) >= self._max_running:
                raise Refusal("too_many_commands", str(self._max_running))
            cwd = working_folder(args)
            env = {**login.env, **self.login.lent, "PWD": cwd, **args["env"]}
            argv, extra = self._command_line(args, login.shell, env, cwd, to_close)
            shown = args.get("title") or args.get("command") or " ".join(args["argv"])
            process = Process(args["id"], printable(shown[:_LONGEST_SHOWN_COMMAND]), cwd, self._retire)
            try:
                if args.get("pty"):
                    process.start_on_pty(argv, env, args["pty"], extra, self.spool)
                else:
                    process.start(argv, env, stdin, extra, self.spool)
            except OSError as error:
                raise Refusal("no_resources" if error.errno in _EXHAUSTED else "invalid", str(error)) from None
            if feeder >= 0:
                process.stdin = feeder
                to_close.remove(feeder)
        finally:
            for fd in to_close:
                os.close(fd)
        self._admit(process, call, login)
        return process

    async def _open_stdin(self, call: Call, to_close: list[int]) -> tuple[int, int]:
        """The command's end of its input, and ours if it stays open."""
        mode = call.args["stdin"]
        if mode == "none":
            return self._nothing, -1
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
        self, args: Fields, shell: str, env: dict[str, str], cwd: str, to_close: list[int]
    ) -> tuple[list[str], list[int]]:
        if "argv" in args:
            return [find_program(args["argv"][0], env, cwd), *args["argv"][1:]], []
        script = os.fsencode(args["command"])
        if len(script) <= _LONGEST_ARGUMENT:
            return [shell, "-c", args["command"]], []
        fd = self.spool.open()
        to_close.append(fd)
        if os.pwrite(fd, script, 0) < len(script):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return [shell, "-c", 'eval "$(cat <&3)" 3<&-'], [fd]

    def _admit(self, process: Process, call: Call, login: Login) -> None:
        if self._running:
            process.had_company = next(iter(self._running.values())).had_company = True
        self._running[process.id] = process
        process.oom_kills_before = self._oom_kills()  # while the command starts, which takes far longer
        if login.problem:
            note = f"deskbox: the shell profile {login.problem}, so this command runs without it\n"
            process.outputs[1].log.append(note.encode())
        process.user, process.tag, process.memo = call.args.get("user"), call.args.get("tag"), call.args.get("memo", "")
        process.is_service, process.stop_signal = call.args.get("service", False), call.args.get("stop_signal")
        if call.args.get("paced"):
            process.pace_by(call.connection)
        if call.args["timeout"] is not None:
            loop.Task(process.enforce(call.args["timeout"]))

    def _retire(self, process: Process) -> None:
        # The kernel counts kills per box. One that succeeded beside others was most likely a bystander.
        if not process.ended_by and (process.exit_code != 0 or not process.had_company):
            process.out_of_memory = self._oom_kills() > process.oom_kills_before
        self._finished[process.id] = self._running.pop(process.id)
        if len(self._finished) > FINISHED_KEPT:
            self._forget_oldest(self._finished.values())

    def _free_space(self) -> bool:
        return self._forget_oldest(
            process for process in self._finished.values() if any(output.log.takes_space for output in process.outputs)
        )

    def _forget_oldest(self, among: Iterable[Process]) -> bool:
        """One that is still being streamed is spared."""
        for process in among:
            if process.pacer is None:
                for output in self._finished.pop(process.id).outputs:
                    output.log.discard()
                return True
        return False

    def _oom_kills(self) -> int:
        counters = b"" if self._oom_counter is None else os.pread(self._oom_counter, 1024, 0)
        return int(b"0" + counters.partition(b"\noom_kill ")[2].partition(b"\n")[0])


_EXHAUSTED = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


def working_folder(args: Fields) -> str:
    cwd: str = args["cwd"]
    root = args.get("root")
    if not os.path.isdir(cwd if root in (None, cwd) else resolve(cwd, root)):
        raise Refusal("no_cwd", printable(cwd))
    if not os.access(cwd, os.X_OK):
        raise Refusal("closed_cwd", printable(cwd))
    return cwd
