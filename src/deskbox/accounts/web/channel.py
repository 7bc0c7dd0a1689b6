"""A channel that is a web app, in the browser of the accounts box."""

from typing import ClassVar, Literal, TypeVar

from ...abilities.browser.session import Browser
from ...auth.principal import OWNER
from ...base.errors import DeskboxError
from ...box.box import Box
from ...box.requests import Reply
from ...manager.manager import Boxes
from ..channel import Channel
from ..models import Status
from . import selectors as markers

_Model = TypeVar("_Model", bound=Reply)


class Survey(Reply):
    markers: dict[str, Literal["matches", "missing", "invalid", "unchecked"]]
    """`unchecked` is a marker that shows only in a state that looking cannot bring about."""
    problem: str | None = None
    """What cut the survey short."""


class WebChannel(Channel):
    """Its `name` also names its table of markers, and its site in the browser's worker."""

    title: ClassVar[str]

    def __init__(self, boxes: Boxes) -> None:
        self._boxes, self.settings = boxes, boxes.settings

    def table(self) -> markers.Table:
        return markers.load(self.settings, self.name)

    async def status(self) -> Status:
        try:
            self._box()
        except DeskboxError as error:
            return Status(state="signed_out", detail=error.message)
        return Status(state="unchecked", detail="It is a web app. Listing its chats shows whether it is signed in.")

    async def survey(self) -> Survey:
        return await self.ask("survey", Survey)

    async def ask(self, verb: str, model: type[_Model], *, changes: bool = False, **args: object) -> _Model:
        """Runs the site's `do_<verb>`. One that `changes` something is not tried again when the browser dies."""
        box, table = self._box(), self.table()
        if box.state == "stopped":
            await box.start()
        call = {"app": self.name, "title": self.title, "verb": verb, "args": args, "table": table.model_dump()}
        return await (await Browser.of(box)).use_app(call, table.seconds["call"], model, may_repeat=not changes)

    def _box(self) -> Box:
        try:
            return self._boxes.get(OWNER, self.settings.accounts_box)
        except DeskboxError:
            message = f"{self.title} not logged in. Ask the owner to run `deskbox login --accounts`."
            raise DeskboxError("signed_out", message) from None
