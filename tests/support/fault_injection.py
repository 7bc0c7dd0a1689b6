"""Fault injection: a server or its job crashes, or finds the disk full, just before its Nth rename or removal."""

import contextlib

import httpx2

from .beds import DEADLINE

_HOOK = """
import errno, os, signal, sys
def hook(event, args):
    if event in ("os.rename", "os.remove", "os.rmdir") and os.path.exists({plan!r}):
        with open({plan!r}, "a+") as plan:
            plan.write(" x")
            plan.seek(0)
            step, server, *passed = plan.read().split()
        if len(passed) == int(step):
            if {fault!r} == "full disk":
                if event == "os.rename":
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                return
            for pid in (int(server), os.getpid()):
                os.kill(pid, signal.SIGKILL)
sys.addaudithook(hook)
"""


class FaultInjector:
    """Injects `fault`, which is "crash" or "full disk", into a server that is started with `env`."""

    def __init__(self, folder, fault):
        self._plan, self._fault = folder / "plan", fault
        (folder / "hook").mkdir()
        (folder / "hook/sitecustomize.py").write_text(_HOOK.format(plan=str(self._plan), fault=fault))
        self.env = {"PYTHONPATH": str(folder / "hook")}

    def each_step(self, server):
        """Yields step numbers until the work inside `armed` finishes without reaching the fault."""
        self._server, self._was_reached = server, True
        self._step = 0
        while self._was_reached:
            self._step += 1
            yield self._step

    @contextlib.contextmanager
    def armed(self):
        """Injects the fault at the current step, and restarts the server if it crashed."""
        self._plan.write_text(f"{self._step} {self._server.process.pid}")
        with contextlib.suppress(httpx2.TransportError):
            yield
        self._was_reached = len(self._plan.read_text().split()) - 2 >= self._step
        self._plan.unlink()
        if self._was_reached and self._fault == "crash":
            self._server.process.wait(DEADLINE)
            self._server.start()
