"""Runs in the box: cells for ipykernel, which the bridge reaches as any Jupyter client does."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import importlib.util
import os
import re
import shutil
import signal
import site
import subprocess
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from . import formats
    from .bridge import Bridge, exit_unavailable
    from .project_venv import ProjectVenv, replace_process
else:
    import formats
    from bridge import Bridge, exit_unavailable
    from project_venv import ProjectVenv, replace_process

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_INSTALL = ("install", "--quiet", "--disable-pip-version-check", "--no-input", "--retries=1", "--only-binary=:all:")


class JupyterBridge(Bridge):
    def __init__(self, folder: str, venv: ProjectVenv | None) -> None:
        from jupyter_client.connect import write_connection_file

        super().__init__(folder)
        self._venv = venv
        self._file, self._address = write_connection_file(
            f"{folder}/kernel.json", ip=f"{folder}/k", transport="ipc", key=os.urandom(16).hex().encode()
        )
        self._request = ""
        self._count: int | None = None
        self._is_interrupt_pending = False

    def exec_kernel(self) -> NoReturn:
        from ipykernel.kernelapp import IPKernelApp
        from tornado.ioloop import IOLoop

        sys.argv = [""]
        os.environ["IPYTHONDIR"] = f"{self.folder}/ipython"
        # The bridge reads the descriptors themselves, which keeps a child's output in order and holds back a flood.
        app: Any = IPKernelApp.instance(connection_file=self._file, outstream_class=None)
        stdout: Any = sys.stdout
        stdout.reconfigure(line_buffering=True, encoding="utf-8", errors="backslashreplace")
        options = ["--HistoryManager.enabled=False", "--InteractiveShell.colors=nocolor"]
        app.log_connection_info = lambda: None
        app.initialize(options)
        app.kernel._execute_sleep = 0  # its pause is for output that travels by ZeroMQ
        formats.register(app.shell)
        _prepare_each_cell(app.kernel)
        IOLoop.current().add_callback(_wake_on_signals)
        app.start()
        sys.exit()

    def attach(self) -> int:
        import zmq
        from jupyter_client.session import Session

        address: Any = self._address
        self._session: Any = Session(key=address["key"].encode())
        context: Any = zmq.Context()
        self._shell = context.socket(zmq.DEALER)
        self._iopub = context.socket(zmq.SUB)
        self._iopub.rcvhwm = 0  # or the end of a cell could be dropped
        self._iopub.subscribe(b"")
        for socket, port in ((self._shell, "shell_port"), (self._iopub, "iopub_port")):
            socket.reconnect_ivl = 10
            socket.connect(f"ipc://{address['ip']}-{address[port]}")
        while True:  # what is published before the subscription has arrived is lost
            self._session.send(self._shell, "kernel_info_request")
            while not self._shell.poll(100):
                self.exit_if_kernel_died()
            self._shell.recv_multipart()
            if self._iopub.poll(100):
                return int(self._iopub.fileno())

    def begin(self, code: str, env: dict[str, str]) -> None:
        while self._shell.poll(0):  # replies say nothing that is not also published
            self._shell.recv_multipart()
        content = {"code": code, "silent": False, "allow_stdin": False, "stop_on_error": False}
        sent = self._session.send(self._shell, "execute_request", content, metadata={"env": env})
        self._request = sent["msg_id"]
        self._count = None
        self._is_interrupt_pending = False

    def interrupt(self) -> None:
        self._is_interrupt_pending = self._count is None  # until it has begun the cell, the kernel ignores one
        if not self._is_interrupt_pending:
            super().interrupt()

    def poll_kernel(self) -> None:
        while self._iopub.poll(0):
            # Unlike Session.deserialize, this parses no dates, which takes most of its time.
            parts = self._session.feed_identities(self._iopub.recv_multipart())[1]
            header, parent, _, content = map(self._session.unpack, parts[1:5])
            if self.is_busy and parent.get("msg_id") == self._request:
                self._on_message(header["msg_type"], content)

    def _on_message(self, kind: str, content: dict[str, Any]) -> None:
        if kind == "execute_input":
            self._count = content["execution_count"]
            if self._is_interrupt_pending:
                self.interrupt()
        elif kind in ("execute_result", "display_data", "update_display_data") and content["data"]:
            self.emit("value" if kind == "execute_result" else "display", content["data"])
        elif kind == "error":
            lines = _COLOUR.sub("", "\n".join(content["traceback"] or ())).lstrip("-\n")
            if content["ename"] == "ModuleNotFoundError" and (advice := self._venv and self._venv.why_not_in_use()):
                lines += f"\n{advice}"
            self.emit("exception", {"name": content["ename"], "value": content["evalue"], "traceback": lines})
        elif kind == "status" and content["execution_state"] == "idle":
            self.finish(self._count)


def _prepare_each_cell(kernel: Any) -> None:
    cell = contextlib.ExitStack()

    def before(_: object) -> None:
        cell.close()
        importlib.invalidate_caches()  # something may have been installed since the last one
        _enable_keyboard_interrupt()
        cell.enter_context(_variables(kernel.get_parent().get("metadata", {}).get("env", {})))

    kernel.shell.events.register("pre_run_cell", before)
    kernel.shell.events.register("post_run_cell", lambda _: cell.close())


def _wake_on_signals() -> None:
    """Wakes the event loop on a signal. Otherwise an awaiting cell would notice an interrupt only after its wait."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    asyncio.get_running_loop().add_reader(reader, os.read, reader, 4096)


def _enable_keyboard_interrupt() -> None:
    """Makes SIGINT raise KeyboardInterrupt. ipykernel only cancels a cell with an `await`, which stops no loop."""
    cancel = signal.getsignal(signal.SIGINT)

    def on_interrupt(number: int, frame: Any) -> None:
        if any(each.f_code.co_name == "run_code" for each, _ in traceback.walk_stack(frame)):
            raise KeyboardInterrupt
        if callable(cancel):
            cancel(number, frame)

    if cancel is not signal.default_int_handler:  # ipykernel puts its own back after the cell
        signal.signal(signal.SIGINT, on_interrupt)


@contextlib.contextmanager
def _variables(env: dict[str, str]) -> Iterator[None]:
    earlier = {name: os.environ[name] for name in env if name in os.environ}
    os.environ.update(env)
    try:
        yield
    finally:
        for name in env:
            os.environ.pop(name, None)
        os.environ.update(earlier)


def _import_ipykernel(host_dirs: list[str], host_abi: str, host_python: str, venv: ProjectVenv | None) -> None:
    """Imports the box's ipykernel, or the server's, or one from pip. Cells get the box's packages first."""
    fallback = host_dirs if host_abi == sysconfig.get_config_var("SOABI") else []
    has_own = importlib.util.find_spec("ipykernel") is not None
    if not (has_own or fallback):
        fallback = [os.path.expanduser(f"~/.cache/deskbox/ipykernel-{sys.implementation.cache_tag}")]
        if problem := not os.path.isdir(fallback[0]) and _install(fallback[0]):
            if venv:
                venv.leave()
            if host_dirs and os.access(host_python, os.X_OK) and not os.path.samefile(host_python, sys.executable):
                replace_process(host_python, dict(os.environ))
            exit_unavailable(
                f"{sys.executable} has no ipykernel, and pip could not fetch it: {problem[-300:]}\n"
                "Run `python3 -m pip install ipykernel` in a box that reaches a package index, or in its template. "
                "For the host image, you can instead install Deskbox's `code` extra where the server runs."
            )
    if fallback == host_dirs and host_dirs and not os.path.isdir(f"{host_dirs[0]}/ipykernel/__pycache__"):
        sys.pycache_prefix = os.path.expanduser("~/.cache/deskbox/bytecode")  # uv compiles nothing as it installs
    # Where pip will install has to be on the path, even if it is not there yet.
    places = [*([site.getusersitepackages()] if site.ENABLE_USER_SITE else []), sysconfig.get_path("purelib")]
    own = list(sys.path)
    first = next((at for at, entry in enumerate(own) if entry.endswith("-packages")), len(own))
    own[first:first] = [place for place in places if place not in own]
    sys.path[:] = own if has_own else [*fallback, *own]
    importlib.invalidate_caches()
    importlib.import_module("ipykernel.kernelapp")
    sys.path[:] = [*own, *fallback]


def _install(target: str) -> str:
    """Installs ipykernel into its own folder, which changes none of the box's packages. Returns any error."""
    staging = f"{target}.{os.getpid()}"
    # A virtual environment that uv made has no pip, but the Python that it links to does.
    python = sys.executable if importlib.util.find_spec("pip") else os.path.realpath(sys.executable)
    argv = [python, "-m", "pip", *_INSTALL, "--target", staging, "ipykernel"]
    pip = subprocess.run(argv, capture_output=True, text=True, errors="replace", check=False)
    if pip.returncode == 0:
        with contextlib.suppress(OSError):  # another context's kernel was first
            os.rename(staging, target)
    shutil.rmtree(staging, ignore_errors=True)
    return "" if os.path.isdir(target) else (pip.stderr.strip().splitlines() or ["it failed"])[-1]


if __name__ == "__main__":
    here = os.path.dirname(__file__)
    # A cell may well have modules of these names.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    for module in ("bridge", "formats", "charts", "project_venv"):
        del sys.modules[module]
    folders, abi, python, workspace, *names = sys.argv[1:]
    # A context with a PATH of its own has chosen its Python.
    if project_venv := None if "PATH" in names else ProjectVenv(workspace):
        project_venv.enter()
    _import_ipykernel([folder for folder in folders.split(os.pathsep) if folder], abi, python, project_venv)
    JupyterBridge(here, project_venv).serve(names)
