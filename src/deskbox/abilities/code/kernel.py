"""One kernel: a service in the box, and the connection to its bridge.

The server sends lines of JSON: `code` and `env` for a cell, or `{}` to interrupt it. The bridge sends frames, each a
line with a kind and a length and then that many bytes: `hello` with the context's variables, and for each cell any
number of `stdout`, `stderr`, `display`, `value` and `exception`, then `end` with its number. All of that is hostile.
"""

import asyncio
import contextlib
import dataclasses
import json
import re
import secrets
import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Self, cast

import pydantic

from ...auth.calls import unaudited
from ...base import json_limits
from ...base.errors import DeskboxError
from ...box.box import Box
from ...box.requests import TIMEOUT
from ...runtimes import host_packages
from ...state.spec import Environment
from ...transport import Stream
from .. import services, tunnels
from ..files import filesystem as files
from ..files.paths import Scope
from ..shell import processes
from ..shell.processes import Process
from .models import ID_PATTERN, LANGUAGES, Language
from .output import MAX_RESULTS_SIZE, OutputCollector

# Long enough for pip to fetch ipykernel.
_START_TIMEOUT = 280
# The connection breaks a moment before the guest has seen the process end.
_EXIT_TIMEOUT = 2
_READ_SIZE = 1 << 18
_FRAMES_PER_YIELD = 64
_FILES = Path(__file__).with_name("files")
_READY = re.compile(r"^ready$", re.MULTILINE)
_HEADER = re.compile(rb"(hello|stdout|stderr|display|value|exception|end) (\d{1,12})\n")
_PROCESS_ID = re.compile(rf"service-code-({'|'.join(LANGUAGES)})-({ID_PATTERN})-[0-9a-f]{{8}}")
_VARIABLES = pydantic.TypeAdapter[dict[str, str]](Environment)


@dataclasses.dataclass(frozen=True)
class _KernelSpec:
    title: str
    programs: tuple[str, ...]
    """The interpreters that will do, the preferred one first."""
    package: str
    files: tuple[str, ...]
    """The files to copy into the box. The first is the one to run."""


_PYTHONS, _NODES, _NODE_FILES = ("python3", "python"), ("node", "nodejs"), ("bridge.cjs", "javascript_kernel.cjs")
_PYTHON_FILES = ("python_kernel.py", "bridge.py", "formats.py", "charts.py", "project_venv.py")
_KERNEL_SPECS = {
    "python": _KernelSpec("Python", _PYTHONS, "python3", _PYTHON_FILES),
    "bash": _KernelSpec("bash", _PYTHONS, "python3", ("bash_kernel.py", "bridge.py")),
    "javascript": _KernelSpec("JavaScript", _NODES, "nodejs", _NODE_FILES),
    "typescript": _KernelSpec("TypeScript", _NODES, "nodejs", _NODE_FILES),
}


class KernelLostError(Exception):
    """The connection to the kernel broke."""


class KernelProtocolError(KernelLostError):
    """The kernel sent something that is not a valid frame."""


@dataclasses.dataclass
class Setup:
    """What a context's kernels are started with."""

    id: str
    language: Language
    cwd: str
    env: Mapping[str, str] | None
    """The environment variables. None until a kernel that an earlier server started has reported them."""

    @classmethod
    def of(cls, process: Process) -> Self | None:
        found = _PROCESS_ID.fullmatch(process.id)
        return cls(found[2], cast(Language, found[1]), process.cwd, None) if found and process.running else None


class Kernel:
    def __init__(self, box: Box, setup: Setup, process_id: str) -> None:
        self.process_id = process_id
        self.exit_reason: str | None = None
        """How the kernel exited, as words that follow "The kernel". None while it runs."""
        self._box = box
        self._setup = setup
        self._title = f"The {_KERNEL_SPECS[setup.language].title} kernel"
        self._stream: Stream | None = None

    @classmethod
    async def start(cls, box: Box, setup: Setup) -> Self:
        spec, env = _KERNEL_SPECS[setup.language], setup.env or {}
        probed = await services.probe(box, spec.programs)
        if not (program := next(filter(None, map(probed.programs.get, spec.programs)), None)):
            where = "on the machine" if box.record.image == "host" else "in the box, or use an image that has it"
            message = f"Running {spec.title} needs {spec.programs[0]}, which box {box.name!r} lacks."
            raise DeskboxError("missing_program", f"{message} Run `apt-get install {spec.package}` {where}.")
        kernel = cls(box, setup, f"service-code-{setup.language}-{setup.id}-{secrets.token_hex(4)}")
        scope, folder = await Scope.of(box), kernel._folder_in(probed)
        try:
            if not await _is_folder(scope, setup.cwd):
                message = f"Cannot run in {setup.cwd}: there is no such directory. Create it, or set cwd."
                raise DeskboxError("cannot_run", message)
            with unaudited():
                for name in spec.files:
                    await files.write(scope, f"{folder}/{name}", (_FILES / name).read_bytes(), parents=True)
            # By name if the context has a PATH of its own, which may lead to a virtual environment.
            argv = [Path(program).name if "PATH" in env else program, f"{folder}/{spec.files[0]}"]
            argv += [*await _arguments(scope, setup.language), *env]
            argv = ["/bin/sh", "-c", 'exec "$@" 2>&1', "kernel", *argv]
            await services.launch(box, kernel.process_id, kernel._title, argv, env, cwd=setup.cwd)
            await kernel.connect()
        except DeskboxError:
            with contextlib.suppress(DeskboxError):
                await kernel.end("did not start")
            raise
        return kernel

    @property
    def is_connected(self) -> bool:
        return self._stream is not None and not (self._stream[0].at_eof() or self._stream[0].exception())

    async def connect(self) -> None:
        self.disconnect()
        path = f"{self._folder_in(await services.probe(self._box, ()))}/socket"
        try:
            self._stream = await tunnels.connect(self._box, path)
        except DeskboxError as error:
            if error.code != "not_listening":
                raise
            await services.wait_until_ready(self._box, self.process_id, self._title, _READY, _START_TIMEOUT)
            self._stream = await tunnels.connect(self._box, path)
        try:
            async with self._box.run_clock.timeout(TIMEOUT):
                kind, size = await self._header(self._stream[0])
                if kind != "hello" or size > MAX_RESULTS_SIZE >> 2:
                    raise KernelProtocolError
                hello = await self._stream[0].readexactly(size)
                if not json_limits.is_within(hello, json_limits.MAX_GUEST_VALUES):
                    raise KernelProtocolError
                variables = _VARIABLES.validate_json(hello)
        except (KernelLostError, OSError, EOFError, ValueError):
            self.disconnect()
            raise DeskboxError("service_failed", f"{self._title} does not answer. Restart its context.") from None
        if self._setup.env is None:
            self._setup.env = variables

    def disconnect(self) -> None:
        """Closes the connection, upon which the bridge interrupts any running cell."""
        if self._stream:
            self._stream[1].transport.abort()
            self._stream = None

    def interrupt(self) -> None:
        if self._stream:
            self._stream[1].write(b"{}\n")

    async def run(self, code: str, env: Mapping[str, str], collector: OutputCollector) -> int | None:
        """Runs a cell, collects its output, and returns its execution count."""
        if self._stream is None:
            raise KernelLostError
        reader, writer = self._stream
        writer.write(json.dumps({"code": code, "env": env}).encode() + b"\n")
        try:
            while True:
                for _ in range(_FRAMES_PER_YIELD):
                    kind, size = await self._header(reader)
                    payload = await _payload(reader, size)
                    if kind == "end":
                        return int(payload) if payload and len(payload) < 12 and payload.isdigit() else None
                    if kind in ("stdout", "stderr") and payload is not None:
                        collector.add_output(kind, payload)
                    elif kind in ("display", "value"):
                        collector.add_result(payload, is_main=kind == "value")
                    elif kind == "exception":
                        collector.set_error(payload)
                    else:
                        raise KernelProtocolError
                    if size > _READ_SIZE:
                        break
                await asyncio.sleep(0)  # a flood must not hold up the server's other work
        except (OSError, EOFError):
            raise KernelLostError from None

    async def has_died(self, *, expected: bool = False) -> bool:
        """Returns whether the kernel has exited. If so, this cleans up after it and records why."""
        if self.exit_reason is None:
            wait = _EXIT_TIMEOUT if expected or self._stream else 0
            process = await processes.state_of(self._box, self.process_id, wait)
            if not (process and process.running):
                await self.end(_exit_reason(process) if process else "ended")
        return self.exit_reason is not None

    async def end(self, exit_reason: str) -> None:
        earlier, self.exit_reason = self.exit_reason, self.exit_reason or exit_reason
        try:
            await services.end(self._box, self.process_id)
        except DeskboxError as error:
            if error.code != "guest_failed":  # as when the guest has forgotten it
                self.exit_reason = earlier
                raise
        finally:
            self.disconnect()
        with unaudited(), contextlib.suppress(DeskboxError):
            folder = self._folder_in(await services.probe(self._box, ()))
            await files.delete(await Scope.of(self._box), folder, recursive=True)

    def _folder_in(self, probed: services.ProbeResult) -> str:
        return f"{probed.folder}/code-{self.process_id[-8:]}"

    @staticmethod
    async def _header(reader: asyncio.StreamReader) -> tuple[str, int]:
        try:
            found = _HEADER.fullmatch(await reader.readuntil())
        except asyncio.LimitOverrunError:
            found = None
        if not found:
            raise KernelProtocolError
        return found[1].decode(), int(found[2])


async def _payload(reader: asyncio.StreamReader, size: int) -> bytes | None:
    """Reads a frame's payload, or discards it and returns None if it is too large."""
    if size <= MAX_RESULTS_SIZE:
        return await reader.readexactly(size)
    for left in range(size, 0, -_READ_SIZE):
        await reader.readexactly(min(left, _READ_SIZE))
    return None


async def _is_folder(scope: Scope, path: str) -> bool:
    try:
        await files.list_directory(scope, path, 0, 1)
    except DeskboxError as error:
        if error.code not in ("not_found", "not_directory", "permission_denied"):
            raise
        return False
    return True


async def _arguments(scope: Scope, language: Language) -> list[str]:
    if language != "python":
        return [] if language == "bash" else [language]
    box, shared = scope.box, host_packages.SharedPackages()
    if not (await box.runtime()).capabilities.isolated:
        shared = await asyncio.to_thread(host_packages.in_place)
    elif await _is_folder(scope, host_packages.MOUNT_POINT):
        try:
            shared = await asyncio.to_thread(host_packages.from_cache, box.settings.home)
        except OSError as error:
            message = f"The server could not prepare its Python packages for the box: {error.strerror}."
            raise DeskboxError("service_failed", f"{message} Check the disk of DESKBOX_HOME.") from error
    return [":".join(shared.folders), shared.abi, shared.python if shared.folders else "", scope.workspace]


def _exit_reason(process: Process) -> str:
    code = process.exit_code or 0
    if process.out_of_memory:
        return "ran out of memory, and was killed"
    if code >= 0:
        return f"exited with status {code}"
    return f"was killed by {next((each.name for each in signal.Signals if each == -code), f'signal {-code}')}"
