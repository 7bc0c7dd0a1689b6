"""What `deskbox doctor` tries in throw-away boxes. Only a real box shows what a machine allows."""

import contextlib
import functools
import shlex
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

from ..abilities import status
from ..abilities.files.paths import Scope
from ..abilities.shell import commands, output
from ..abilities.terminal.registry import Terminals, TerminalSpec
from ..abilities.terminal.wait import Origin, Wait, wait_for
from ..auth.principal import OWNER
from ..base.errors import DeskboxError
from ..box.box import Box
from ..manager.manager import BoxManager
from ..runtimes import Finding, Runtime, kit
from ..state.spec import BoxSpec, Limits, MountSpec
from .output import printable

_TIMEOUT = 60
_NOBODY = "65534"
_MEMORY_MB = 128
# Their boxes have no interface but loopback, so a connection that is not redirected goes nowhere.
_REDIRECTING_RUNTIMES = ("namespaces", "docker")
_OWNERS_FIX = (
    "Something denies the box's root its capabilities: `sudo dmesg` shows what AppArmor or SELinux refused. "
    "Also keep DESKBOX_HOME on a file system that stores owners, such as ext4."
)
_SEE_LOGS = "Run `sudo dmesg` to see what the kernel refused, and see docs/guides/troubleshooting.md."

Check = Callable[[], Awaitable[str]]
"""Returns what it saw work. Raises CheckError or DeskboxError."""


class CheckError(Exception):
    """Something did not work as it should, for a reason that Deskbox's own errors do not give."""


class Trial:
    def __init__(self, boxes: BoxManager, runtime: Runtime, project: Path) -> None:
        """`project` is an empty folder to mount."""
        self._boxes, self._runtime, self._project = boxes, runtime, project
        self._can = runtime.capabilities

    async def run(self) -> list[Finding]:
        """Returns a finding for each check that applies to the runtime. Raises if no box runs a command at all."""
        async with self._new_box() as box:
            await _output(box, "touch trial")
            findings = [Finding("a trial box", "ok", "started and ran a command")]
            if self._can.isolated:
                findings += await self._check_users(box)
            findings.append(await _attempt("terminal", functools.partial(_terminal, box), _SEE_LOGS))
            if self._runtime.snapshots:
                findings.append(await _attempt("snapshot", functools.partial(self._snapshot, box), _SEE_LOGS))
            services = [await _check_service(box, name) for name in status.SERVICES]
        if self._can.isolated and self._can.shares_files:
            fix = "Check Docker's file sharing, or under SELinux see docs/guides/troubleshooting.md."
            findings.append(await _attempt("mounted folder", self._mount, fix))
        if self._boxes.settings.runtime in _REDIRECTING_RUNTIMES:
            fix = "Only programs that honour HTTP_PROXY get out. Run `sudo modprobe -a nft_chain_nat nft_redir`."
            findings.append(await _attempt("network redirect", self._redirect, fix, is_optional=True))
        if "memory_mb" in self._can.limits:
            fix = "Turn on the kernel's memory and swap accounting: boot with `cgroup_enable=memory swapaccount=1`."
            findings.append(await _attempt("limits", self._limit, fix))
        return findings + services

    @contextlib.asynccontextmanager
    async def _new_box(self, **spec: Any) -> AsyncIterator[Box]:
        offline: dict[str, Any] = {"network": "none"} if "none" in self._can.networks else {}
        box = await self._boxes.create(OWNER, BoxSpec(**offline | spec))
        try:
            yield box
        finally:
            await box.delete()
            for snapshot in self._boxes.snapshots.visible(OWNER, box.record.id):
                await self._boxes.snapshots.remove(snapshot)

    async def _check_users(self, box: Box) -> list[Finding]:
        if (await _output(box, "cat /proc/self/uid_map || true")).split()[2:] == ["1"]:
            fix = "Give your user subordinate ids, as docs/guides/troubleshooting.md shows."
            return [Finding("other users", "warning", "chown, tar's owners and sudo cannot work with one id", fix)]

        async def chown() -> str:
            await _expect(box, "cd /tmp && touch owned && chown 7:8 owned && stat -c %u:%g owned", "7:8", "root")
            return "changed a file's owner"

        async def tar() -> str:
            script = "cd /tmp && tar cf owned.tar owned && rm owned && tar xf owned.tar && stat -c %u:%g owned"
            await _expect(box, script, "7:8", "root")
            return "extracted a file with its owner"

        async def other_user() -> str:
            await _expect(box, "id -u", _NOBODY, _NOBODY)
            return "ran a command"

        async def sudo() -> str:
            async with self._new_box(user=_NOBODY) as theirs:
                await _expect(theirs, "id -u && sudo id -u", f"{_NOBODY}\n0")
            return "ran a command as root, in another user's box"

        checks = {"chown": chown, "tar": tar, "another user": other_user, "sudo": sudo}
        return [await _attempt(subject, check, _OWNERS_FIX) for subject, check in checks.items()]

    async def _snapshot(self, box: Box) -> str:
        await _output(box, "echo before > trial")
        snapshot = await self._boxes.snapshots.take(OWNER, box)
        await _output(box, "echo after > trial")
        await self._boxes.snapshots.roll_back(OWNER, box, snapshot.id, keep=False)
        await _expect(box, "cat trial", "before")
        return "taken and rolled back to"

    async def _mount(self) -> str:
        (self._project / "given").write_text("text")
        mount = MountSpec(source=str(self._project), target="/project")
        async with self._new_box(mounts=[mount], workspace=mount.target) as box:
            await _output(box, "cp given copy")
        if not (self._project / "copy").exists():
            raise CheckError("what the box wrote did not reach this machine")
        return "read and written"

    async def _redirect(self) -> str:
        is_glibc = kit.IS_GLIBC or self._boxes.settings.runtime == "docker"  # whose kit is from an image
        async with self._new_box(network="allowlist", allow=[], host_ports=[]) as box:
            await _output(box, shlex.join(kit.command("programs.redirect_check", is_glibc)))
        return "a connection reached the firewall"

    async def _limit(self) -> str:
        async with self._new_box(limits=Limits(memory_mb=_MEMORY_MB)) as box:
            script = f"exec dd if=/dev/zero of=/dev/null bs={3 * _MEMORY_MB}M count=1"
            hog = commands.Command(script=script, timeout=_TIMEOUT)
            try:
                exit_code = (await commands.run(await Scope.of(box), hog, 0)).process.exit_code
            except DeskboxError:
                await box.settled(_TIMEOUT)
                if box.state != "stopped":
                    raise
                return "a box that exceeded its memory was stopped"  # as under gVisor
        if exit_code != -signal.SIGKILL:
            raise CheckError(f"a command that took thrice its box's memory was not killed, and ended with {exit_code}")
        return "a command that exceeded its box's memory was killed"


async def _attempt(subject: str, check: Check, fix: str, *, is_optional: bool = False) -> Finding:
    try:
        return Finding(subject, "ok", await check())
    except CheckError as error:
        problem = str(error)
    except DeskboxError as error:
        problem, _, own_fix = error.message.partition(". ")
        fix = own_fix or fix
    return Finding(subject, "warning" if is_optional else "failed", problem, fix)


async def _output(box: Box, script: str, user: str | None = None) -> str:
    command = commands.Command(script=script, timeout=_TIMEOUT)
    result = await commands.run(await Scope.of(box, user=user), command, 1000)
    stdout, stderr = (output.decode(stream.head).strip() for stream in result.streams)
    if result.process.exit_code:
        raise CheckError(printable(stderr.rpartition("\n")[2]) or f"its command ended with {result.process.exit_code}")
    return stdout


async def _expect(box: Box, script: str, expected: str, user: str | None = None) -> None:
    if (printed := await _output(box, script, user)) != expected:
        raise CheckError(f"`{script}` printed {printed!r}, and not {expected!r}")


async def _terminal(box: Box) -> str:
    terminals = await Terminals.of(box)
    terminal = await terminals.open(OWNER, TerminalSpec(command="tty; cat"))
    outcome = await wait_for(terminal, Wait(until="pattern", pattern="/dev/", timeout=_TIMEOUT), Origin(0))
    await terminals.close(OWNER, terminal.name)
    if not outcome.match:
        raise CheckError("its program found no pseudo-terminal")
    return "showed a program's output"


async def _check_service(box: Box, name: str) -> Finding:
    """Starts one of the box's services. One that is not installed is only a warning."""
    subject = status.SERVICES[name].title.removeprefix("The ")
    try:
        await status.start_service(box, name)
    except DeskboxError as error:
        if error.code == "missing_program":
            problem, _, fix = error.message.partition(". ")
            return Finding(subject, "warning", problem, fix)
        return Finding(subject, "failed", error.message, "Install it again, with `make setup` or in the box's image.")
    return Finding(subject, "ok", "started")
