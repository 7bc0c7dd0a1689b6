"""The checks of `deskbox doctor`: the settings, each prerequisite, and then real boxes."""

import asyncio
import dataclasses
import logging.handlers
import sys
import tempfile
from pathlib import Path

from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.settings import Settings, load
from ..client.local_server import is_running
from ..manager.manager import BoxManager
from ..runtimes import Finding
from ..runtimes.registry import runtime_class
from .trial import CheckError, Trial
from .wrapping import restart_under_wrapper

# For a runtime whose boxes cannot be cut off from the network.
_OFFLINE_BROWSER = ("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND")


def diagnose(home_folder: str | None) -> list[Finding]:
    try:
        settings = load({"home": home_folder})
        runtime = runtime_class(settings.runtime)(settings)
        restart_under_wrapper(runtime)  # as a server does, or the trial would have no limits
        findings = [Finding("settings", "ok", f"runtime {settings.runtime}"), *runtime.diagnose()]
    except DeskboxError as error:
        return [Finding("settings", "failed", error.message)]
    if all(finding.status != "failed" for finding in findings):
        findings += _try_boxes(settings)
    home = Home(settings.home)
    server = (home.server() or {}).get("url") if is_running(home) else None
    return [*findings, Finding("server", "ok", f"running at {server}" if server else "not running")]


def _try_boxes(settings: Settings) -> list[Finding]:
    """Runs the trial. The warnings that a server would log meanwhile become findings too."""
    log = logging.handlers.BufferingHandler(capacity=sys.maxsize)
    logging.getLogger("deskbox").addHandler(log)
    try:
        # Inside the real home, so that the trial also tests its file system.
        Home(settings.home).create()
        with tempfile.TemporaryDirectory(prefix="doctor-", dir=settings.home, ignore_cleanup_errors=True) as folder:
            trial, project = _trial_settings(settings, Path(folder, "home")), Path(folder, "project")
            Home(trial.home).create()
            project.mkdir()
            findings = asyncio.run(_run_trial(trial, project))
    except (DeskboxError, CheckError) as error:
        findings = [Finding("a trial box", "failed", str(error))]
    warnings = dict.fromkeys(record.getMessage() for record in log.buffer if record.levelno >= logging.WARNING)
    return [*(Finding("a trial box", "warning", text) for text in warnings), *findings]


def _trial_settings(settings: Settings, home: Path) -> Settings:
    return dataclasses.replace(
        settings,
        home=home,
        template=None,
        image=None if settings.runtime == "namespaces" else settings.image,  # those images are in the real home
        kube_warm_pool=(),
        browser_args=(*settings.browser_args, *_OFFLINE_BROWSER),
    )


async def _run_trial(settings: Settings, project: Path) -> list[Finding]:
    boxes = BoxManager(settings)
    await boxes.open()
    try:
        return await Trial(boxes, await boxes.runtime(settings.runtime), project).run()
    finally:
        await boxes.close()
