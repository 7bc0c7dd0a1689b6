"""A box's browser, across its restarts."""

import asyncio
import contextlib
import json
import posixpath
import re
import weakref
from collections.abc import Coroutine
from typing import Any, Literal, TypeVar

from ...auth.principal import TOKENLESS, Principal
from ...base import json_limits
from ...base.errors import DeskboxError
from ...base.rpc import Fields
from ...box.audit import AuditEntry, record_raw_input
from ...box.box import Box
from ...box.requests import Reply
from ...runtimes import Instance
from ..desktop.keys import without_characters
from ..files import filesystem
from ..files.paths import Scope
from ..services import RunningService
from . import chromium, models, worker_sandbox
from .driver import BrowserGoneError, Driver, arrival_folder, rename_downloads
from .models import Action, Evaluated, Extent, Frame, Outcome, PageQuery, ViewerInput
from .worker.limits import MAX_FILE_SIZE, typing_time

_Model = TypeVar("_Model", bound=Reply)
_Result = TypeVar("_Result")

# More than the worker takes to find out why a page is late, and to say so.
_TIMEOUT_MARGIN = 30
_RESTARTED = "The browser was restarted, so its tabs are gone. Its profile is kept."

_browsers: "weakref.WeakKeyDictionary[Instance, Browser]" = weakref.WeakKeyDictionary()
_TARGETS = ("ref", "selector", "x", "y", "to_ref", "to_selector", "to_x", "to_y")
_USERINFO = re.compile(r"^([^/?#]*//)[^/?#]*@")
_MAX_EVALUATED_VALUES = 500_000


class Browser:
    """A box's browser. It starts Chromium and its driver on first use, and again after they have died."""

    def __init__(self, box: Box) -> None:
        self.box = box
        self.had_other_client = False
        self._driver: Driver | None = None
        self._connect_lock = asyncio.Lock()
        self._input_lock = asyncio.Lock()
        """Held for each action, so that two never type at once."""
        self._last_process_id: str | None = None

    @classmethod
    async def of(cls, box: Box) -> "Browser":
        instance = await box.running()
        return _browsers.get(instance) or _browsers.setdefault(instance, cls(box))

    async def start(self, principal: Principal, mode: str | None) -> None:
        """Starts the browser. With a `mode`, one that is running is restarted."""
        if mode:
            await self.stop(principal)
        await self._connected(mode)

    async def stop(self, principal: Principal) -> None:
        """Stops the browser, and returns once its profile has been written out."""
        self.box.control.require(principal)
        async with AuditEntry(self.box, principal, "browser", action="stop"), self._connect_lock:
            await chromium.SERVICE.stop(self.box)
            if self._driver:
                self._driver.close()
            self._last_process_id = None

    async def process(self) -> RunningService:
        """Returns the Chromium process, starting it if necessary. A CDP client needs no driver, so none is started."""
        return await chromium.ensure(self.box)

    async def act(
        self, principal: Principal, action: Action, scope: Scope | None = None, *, first_match: bool = False
    ) -> Outcome:
        """Performs an action on a page. `scope` says which files it may upload."""
        if action.action != "wait":
            async with AuditEntry(self.box, principal, "browser", **_audit_fields(action, principal)) as entry:
                outcome = await self._unless_control_taken(principal, self._act(action, scope, first_match))
                if outcome.tab and not principal.is_person:
                    entry.facts["page"] = _audited_url(outcome.tab.url)
                return outcome
        await self._require_may_switch_tab(principal, action.tab)
        return await self._act(action, scope, first_match)

    async def _act(self, action: Action, scope: Scope | None, first_match: bool) -> Outcome:
        args, blob = vars(action) | {"timeout": action.seconds, "first_match": first_match}, b""
        if action.action == "upload":
            args["files"], blob = await _read_uploads(scope or await Scope.of(self.box), action.values)
        async with contextlib.nullcontext() if action.action in ("wait", "accept", "dismiss") else self._input_lock:
            may_repeat = action.action in ("navigate", "new_tab")
            return (await self._call("act", args, Outcome, blob, may_repeat=may_repeat))[0]

    async def _unless_control_taken(self, principal: Principal, work: Coroutine[Any, Any, _Result]) -> _Result:
        """Runs `work`, and cancels an agent's if a person takes control while it is running or queued."""
        if principal.role == "owner":
            return await work
        control, task = self.box.control, asyncio.create_task(work)
        taken = asyncio.create_task(control.changes.until(lambda: control.handover.state == "person"))
        try:
            control.require(principal)
            await asyncio.wait([task, taken], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                control.require(principal)
            return await task
        finally:
            task.cancel()
            taken.cancel()

    async def _require_may_switch_tab(self, principal: Principal, tab: str | None) -> None:
        """Refuses to bring another tab to the front, as a wait or a capture does, while a person has control."""
        is_taken = self.box.control.handover.state == "person"
        if tab and is_taken and not any(each.current and each.id == tab for each in (await self.tabs()).tabs):
            self.box.control.require(principal)

    async def evaluate(self, principal: Principal, script: str, tab: str | None, timeout: float) -> Evaluated:
        args = {"script": script, "tab": tab, "timeout": timeout}
        async with AuditEntry(self.box, principal, "browser", action="evaluate", script=script):
            call = self._call("evaluate", args, Evaluated, may_repeat=False)
            found, value = await self._unless_control_taken(principal, call)
        if not json_limits.is_within(value, _MAX_EVALUATED_VALUES):
            message = f"The script's value has over {_MAX_EVALUATED_VALUES:,} parts. Return less, or return a string."
            raise DeskboxError("too_large", message)
        try:
            return Evaluated(type=found.type, result=json.loads(value, parse_constant=lambda _: None))
        except (ValueError, RecursionError):
            raise DeskboxError("browser_failed", "The script's value is nested too deeply. Return less.") from None

    async def read(self, what: Literal["snapshot", "text"], query: PageQuery) -> models.Excerpt:
        return (await self._call(what, vars(query), models.Excerpt))[0]

    async def capture(
        self, principal: Principal, what: Literal["screenshot", "pdf"], query: PageQuery
    ) -> tuple[Extent, bytes]:
        await self._require_may_switch_tab(principal, query.tab if what == "screenshot" else None)
        return await self._call(what, vars(query), Extent)

    async def call_site_driver(self, call: Fields, timeout: float, model: type[_Model], *, may_repeat: bool) -> _Model:
        """Runs a call of a site driver. Taking control does not cancel it, which could leave a message half sent."""
        async with self._input_lock:
            self.box.control.require(TOKENLESS)
            return (await self._call("app", {**call, "timeout": timeout}, model, may_repeat=may_repeat))[0]

    async def tabs(self) -> models.Tabs:
        return (await self._call("tabs", {}, models.Tabs))[0]

    async def console(self, tab: str | None) -> models.Console:
        return (await self._call("console", {"tab": tab}, models.Console))[0]

    async def requests(self, tab: str | None) -> models.Requests:
        return (await self._call("requests", {"tab": tab}, models.Requests))[0]

    async def request(self, request_id: str, tab: str | None) -> models.RequestDetails:
        return (await self._call("request", {"id": request_id, "tab": tab}, models.RequestDetails))[0]

    async def downloads(self, wait: float) -> models.Downloads:
        return (await self._call("downloads", {"timeout": wait}, models.Downloads))[0]

    async def next_frame(self, after: Frame | None) -> tuple[Frame, bytes]:
        counts = {"frames": after.frames, "changes": after.changes} if after else {"frames": -1, "changes": -1}
        return await self._call("view", counts, Frame, may_repeat=False)

    async def send_input(self, principal: Principal, event: ViewerInput) -> None:
        self.box.control.require(principal)
        if event.type != "mouse" or event.action == "down":
            await record_raw_input(self.box, principal, "browser", action="input")
        await self._call("touch", vars(event) | {"timeout": 5}, Reply, may_repeat=False)

    async def main_frame(self) -> models.MainFrame:
        return (await self._call("main_frame", {}, models.MainFrame))[0]

    async def follow(self, target_id: str) -> None:
        """Makes current the tab that a CDP client brought to the front."""
        await self._call("select_target", {"target": target_id}, Reply)

    async def _call(
        self, op: str, args: Fields, model: type[_Model], blob: bytes = b"", *, may_repeat: bool = True
    ) -> tuple[_Model, bytes]:
        if op == "act" and self.had_other_client:
            self.had_other_client, args = False, {**args, "claim_downloads": True}
        timeout = float(args.get("timeout", 0)) + typing_time(args) + _TIMEOUT_MARGIN
        with self.box.in_use():
            try:
                fields, blob = await (await self._connected()).ask(op, args, blob, timeout=timeout)
            except DeskboxError as error:
                await self.box.settled(timeout=0)
                if self.box.state != "running":  # whatever the page seemed to do, this is why
                    raise self.box.unusable() from None
                if not (may_repeat and isinstance(error, BrowserGoneError)):
                    raise
                return await self._call(op, args, model, blob, may_repeat=False)
        try:
            return model.model_validate(fields), blob
        except ValueError:
            message = "The browser gave an answer that makes no sense. Stop it, and try again."
            raise DeskboxError("browser_failed", message) from None

    async def _connected(self, mode: str | None = None) -> Driver:
        if self._driver and not self._driver.is_closed:
            return self._driver
        return await self.box.tasks.run_shielded(self._connect(mode))

    async def _connect(self, mode: str | None) -> Driver:
        worker_sandbox.require_playwright()
        async with self._connect_lock:
            if self._driver is None or self._driver.is_closed:
                try:
                    self._driver = await self._open_driver(await chromium.ensure(self.box, mode))
                except DeskboxError as error:
                    if error.code not in ("browser_failed", "timeout"):
                        raise
                    # It is on its way out, or has a page that holds up every new client.
                    await chromium.SERVICE.stop(self.box)
                    self._driver = await self._open_driver(await chromium.ensure(self.box, mode))
                self.box.tasks.spawn(rename_downloads(self.box, self._driver), quiet=True)
            return self._driver

    async def _open_driver(self, running: RunningService) -> Driver:
        driver = Driver(self.box, running, await arrival_folder(self.box))
        news = [_RESTARTED] if self._last_process_id not in (None, running.process_id) else []
        self._last_process_id = running.process_id
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(driver.close)
            await driver.open(downloads=driver.arrival_folder, masked=self.box.settings.browser_masking, news=news)
            cleanup.pop_all()
        return driver


def _audit_fields(action: Action, principal: Principal) -> dict[str, Any]:
    """Returns what the timeline records of an action. Typed text is left out, as any field may be for a password."""
    fields = {"action": action.action, **{name: getattr(action, name) for name in _TARGETS}}
    if action.action == "upload":
        fields["paths"] = action.values
    if not principal.is_person:
        fields["url"] = action.url and _USERINFO.sub(r"\1", action.url)
        fields["keys"] = without_characters((action.text or "").split()) if action.action == "press" else None
    return fields


def _audited_url(url: str) -> str:
    """Returns the URL without its credentials, query and fragment, since a form can put what was typed in the query."""
    return re.split("[?#]", _USERINFO.sub(r"\1", url), maxsplit=1)[0]


async def _read_uploads(scope: Scope, paths: list[str]) -> tuple[list[tuple[str, int]], bytes]:
    listing, content = [], bytearray()
    for path in paths:
        before = len(content)
        async with contextlib.aclosing(filesystem.read(scope, path, length=MAX_FILE_SIZE + 1)) as chunks:
            async for chunk in chunks:
                content += chunk
        if len(content) >= MAX_FILE_SIZE:
            message = f"An upload is under {MAX_FILE_SIZE >> 20} MiB. Use CDP's DOM.setFileInputFiles for more."
            raise DeskboxError("too_large", message)
        listing.append((posixpath.basename(path), len(content) - before))
    return listing, bytes(content)
