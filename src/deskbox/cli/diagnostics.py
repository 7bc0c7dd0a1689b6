"""The checks of `deskbox doctor`: each prerequisite, and then a real box, as only that shows what the host allows."""

import asyncio
import dataclasses
import logging.handlers
import sys
import tempfile
from pathlib import Path

from ..abilities import status
from ..abilities.files.paths import Scope
from ..abilities.shell import commands, output
from ..auth.principal import OWNER
from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings, load
from ..box.box import Box
from ..client.local_server import is_running
from ..manager.manager import BoxManager
from ..runtimes import Finding
from ..runtimes.registry import runtime_class
from ..state.spec import BoxSpec
from .output import printable


def diagnose(home_folder: str | None) -> list[Finding]:
    try:
        settings = load({"home": home_folder})
        runtime = runtime_class(settings.runtime)(settings)
        findings = [Finding("settings", "ok", f"runtime {settings.runtime}"), *runtime.diagnose()]
    except DeskboxError as error:
        return [Finding("settings", "failed", error.message)]
    if all(finding.status != "failed" for finding in findings):
        findings += _check_trial_box(settings)
    home = Home(settings.home)
    server = (home.server() or {}).get("url") if is_running(home) else None
    return [*findings, Finding("server", "ok", f"running at {server}" if server else "not running")]


def _check_trial_box(settings: Settings) -> list[Finding]:
    """Runs a trial box. The warnings that are logged meanwhile become findings too."""
    log = logging.handlers.BufferingHandler(capacity=sys.maxsize)
    logging.getLogger("deskbox").addHandler(log)
    try:
        # Inside the real home, so that the trial also tests its file system.
        Home(settings.home).create()
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=settings.home, ignore_cleanup_errors=True) as folder:
            # Limits are left to their finding: this process, unlike a server, has asked for no cgroup.
            trial = dataclasses.replace(settings, home=Path(folder), memory_mb=None, cpus=None, template=None)
            trial = dataclasses.replace(trial, kube_warm_pool=())
            if settings.runtime == "namespaces":  # its images are in the real home
                trial = dataclasses.replace(trial, image=None)
            Home(trial.home).create()
            findings = [Finding("a trial box", "ok", "started and ran a command"), *asyncio.run(_run_trial_box(trial))]
    except DeskboxError as error:
        findings = [Finding("a trial box", "failed", error.message)]
    warnings = [record.getMessage() for record in log.buffer if record.levelno >= logging.WARNING]
    # Those that start with "Boxes have" are about limits and users, which have findings of their own.
    return [
        Finding("a trial box", "warning", text) for text in warnings if not text.startswith("Boxes have")
    ] + findings


async def _run_trial_box(settings: Settings) -> list[Finding]:
    boxes = BoxManager(settings)
    await boxes.open()
    try:
        box = await boxes.create(OWNER, BoxSpec())
        try:
            result = await commands.run(await Scope.of(box), commands.Command(script="touch trial", timeout=30), 1000)
            findings = [await _check_service(box, name) for name in status.SERVICES]
        finally:
            await box.delete()
    finally:
        await boxes.close()
    if result.process.exit_code:
        raise DeskboxError("cannot_run", f"Its command failed: {printable(output.decode(result.streams[1].head))}")
    return findings


async def _check_service(box: Box, name: str) -> Finding:
    """Starts one of the box's services. Boxes work without it, so a failure is only a warning."""
    subject = status.SERVICES[name].title.removeprefix("The ")
    try:
        await status.start_service(box, name)
    except DeskboxError as error:
        problem, _, fix = error.message.partition(". ")
        return Finding(subject, "warning", problem, fix)
    return Finding(subject, "ok", "started")
