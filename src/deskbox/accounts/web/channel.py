"""A channel that is a web app, in the browser of the accounts box."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Literal, TypeVar

from ...abilities.browser.session import Browser
from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...box.box import Box
from ...box.requests import Reply
from ..channel import Channel
from ..models import Status
from . import selectors

_Model = TypeVar("_Model", bound=Reply)


class MarkerReport(Reply):
    markers: dict[str, Literal["matches", "missing", "invalid", "unchecked"]]
    """`unchecked` is a marker that shows only in a state that looking cannot bring about."""
    problem: str | None = None
    """The error that stopped the check early, if any."""


class Delivered(Reply):
    id: str


class WebChannel(Channel):
    """A channel that drives a web app. Its `name` also names the file in which the user overrides its selectors."""

    title: ClassVar[str]
    site: ClassVar[str]
    """The site driver, as `module:Class`. Only the browser's worker imports it, since it needs Playwright."""
    selectors_file: ClassVar[Path]

    def __init__(self, settings: Settings, get_accounts_box: Callable[[], Box]) -> None:
        self.settings = settings
        self._get_accounts_box = get_accounts_box

    def table(self) -> selectors.Table:
        return selectors.load(self.settings, self.name, self.selectors_file)

    async def status(self) -> Status:
        try:
            self._box()
        except DeskboxError as error:
            return Status(state="signed_out", detail=error.message)
        return Status(state="unchecked", detail="It is a web app. Listing its chats shows whether it is signed in.")

    async def check_markers(self) -> MarkerReport:
        return await self.ask("survey", MarkerReport)

    async def ask(self, verb: str, model: type[_Model], *, changes: bool = False, **args: object) -> _Model:
        """Runs the site driver's `do_<verb>`. One that `changes` something is not retried when the browser dies."""
        box, table = self._box(), self.table()
        if box.state == "stopped":
            await box.start()
        app = {"site": self.site, "app": self.name, "title": self.title, "table": table.model_dump()}
        call, browser = app | {"verb": verb, "args": args}, await Browser.of(box)
        return await browser.call_site_driver(call, table.seconds["call"], model, may_repeat=not changes)

    def _box(self) -> Box:
        try:
            return self._get_accounts_box()
        except DeskboxError:
            message = f"{self.title} not logged in. Ask the owner to run `deskbox login --accounts`."
            raise DeskboxError("signed_out", message) from None
