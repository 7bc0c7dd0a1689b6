"""The browser's requests and responses."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ...base.validation import validating
from ...box.requests import Reply
from ...state.spec import SystemText, Text
from .worker.limits import MAX_BODY_SIZE

# fmt: off
ActionName = Literal[
    "navigate", "back", "forward", "reload", "click", "fill", "type", "press", "select", "hover", "drag", "scroll",
    "upload", "wait", "accept", "dismiss", "new_tab", "select_tab", "close_tab", "viewport",
]
# fmt: on

SNAPSHOT_CHARS = 20_000
"""The default length of a snapshot, about 6,000 tokens."""

_SLOW_ACTIONS = ("navigate", "back", "forward", "reload", "new_tab", "wait")
_TARGET = "a ref, a selector, or x and y"


def _ref(text: str) -> str:
    if not (found := re.fullmatch(r"\[?(?:ref=)?(\w{1,40})\]?", text.strip())):
        raise ValueError("use a ref from a snapshot, such as e12")
    return found[1]


def is_ref(text: str) -> bool:
    return re.fullmatch(r"\[?(ref=)?(f\d+)?e\d+\]?", text.strip()) is not None


def _url(text: str) -> str:
    """Adds a missing scheme, as an address bar does."""
    text = text.strip()
    if re.match(r"(localhost|127\.[\d.]+|\[::1\]|[\w.-]+(?=:\d+))(:\d+)?(/|$)", text):
        return f"http://{text}"
    return f"https://{text}" if re.match(r"[\w-]+(\.[\w-]+)+(/|\?|$)", text) else text


Ref = Annotated[str, AfterValidator(_ref)]
Selector = Annotated[Text, Field(max_length=10_000)]
Url = Annotated[Text, Field(max_length=2 << 20), AfterValidator(_url)]
Pixels = Annotated[float, Field(ge=-1e6, le=1e6)]
Side = Annotated[int, Field(ge=50, le=8000)]
Timeout = Annotated[float, Field(gt=0, le=3600)]


class _PageRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    tab: Annotated[str, Field(max_length=40)] | None = None
    """Default: the current one."""
    ref: Ref | None = None
    selector: Selector | None = None
    """CSS, or any of Playwright's. It must match one element."""

    @classmethod
    def checked(cls, **fields: Any) -> Self:
        with validating():
            return cls(**fields)


class Action(_PageRequest):
    action: ActionName
    x: Pixels | None = None
    y: Pixels | None = None
    url: Url | None = None
    """The URL to load or, for `wait`, a part of the URL to wait for."""
    text: Annotated[Text, Field(max_length=1 << 20)] | None = None
    """The text to fill, type, wait for or answer a prompt with. For `press`, chords such as Ctrl+A Delete."""
    values: Annotated[list[SystemText], Field(max_length=100)] = []
    """The options to select, or the paths of the box's files to upload."""
    button: Literal["left", "middle", "right"] = "left"
    clicks: int = Field(default=1, ge=1, le=3)
    to_ref: Ref | None = None
    to_selector: Selector | None = None
    to_x: Pixels | None = None
    to_y: Pixels | None = None
    dx: Pixels = 0
    dy: Pixels = 0
    gone: bool = False
    """Wait for the text or element to disappear."""
    width: Side | None = None
    height: Side | None = None
    device: Annotated[Text, Field(max_length=100)] | None = None
    """One of Playwright's devices, such as iPhone 15. `viewport` with no device and no size resets the tab's."""
    timeout: Timeout | None = None
    """Default: 30 s to load or wait, and 5 s for an element."""

    @property
    def seconds(self) -> float:
        return self.timeout or (30 if self.action in _SLOW_ACTIONS else 5)

    @model_validator(mode="after")
    def _complete(self) -> Self:
        has_element = bool(self.ref or self.selector)
        has_target = has_element or None not in (self.x, self.y)
        has_destination = bool(self.to_ref or self.to_selector) or None not in (self.to_x, self.to_y)
        needs_of: dict[str, dict[str, object]] = {
            "navigate": {"a url": self.url},
            "click": {_TARGET: has_target},
            "hover": {_TARGET: has_target},
            "fill": {"a ref or a selector": has_element, "text": self.text is not None},
            "type": {"text": self.text is not None},
            "press": {"the keys, as text": self.text and self.text.strip()},
            "select": {"a ref or a selector": has_element, "values": self.values},
            "upload": {"a ref or a selector": has_element, "the files' paths, as values": self.values},
            "drag": {_TARGET: has_target, "where to drop it": has_destination},
            "scroll": {"dx or dy": self.dx or self.dy},
            "select_tab": {"a tab": self.tab},
            "viewport": {"both width and height": (self.width is None) == (self.height is None)},
        }
        needs = needs_of.get(self.action, {}) | {"both x and y": (self.x is None) == (self.y is None)}
        if missing := [what for what, given in needs.items() if not given]:
            raise ValueError(f"{self.action} needs {' and '.join(missing)}")
        return self


class PageQuery(_PageRequest):
    find: Annotated[Text, Field(max_length=1000)] | None = None
    """Only the lines that have this text, in any case."""
    offset: int = Field(default=0, ge=0, le=1 << 30)
    """The line, or for a screenshot the row of pixels, to go on from."""
    max_chars: int = Field(default=SNAPSHOT_CHARS, ge=100, le=4 << 20)
    full_page: bool = False
    format: Literal["png", "jpeg"] = "png"
    timeout: Timeout = 15


class ViewerInput(BaseModel):
    """A person's mouse or key, in the live view."""

    model_config = ConfigDict(allow_inf_nan=False)

    type: Literal["mouse", "wheel", "key", "text"]
    action: Literal["move", "down", "up"] = "move"
    x: Pixels = 0
    y: Pixels = 0
    dx: Pixels = 0
    dy: Pixels = 0
    button: Literal["left", "middle", "right"] = "left"
    clicks: int = Field(default=1, ge=0, le=100)
    key: Annotated[Text, Field(max_length=40)] = ""
    text: Annotated[Text, Field(max_length=1 << 20)] = ""


class TabInfo(Reply):
    id: str
    url: str
    title: str
    current: bool = True


class Dialog(Reply):
    type: str
    message: str


class WithNotices(Reply):
    news: list[str] = []
    """Events since the last response, such as a tab opening or a download ending."""


class Outcome(WithNotices):
    tab: TabInfo | None
    """The current tab afterwards."""
    changed: bool
    """Whether the action led to another page or tab."""
    dialog: Dialog | None
    """The open dialog, if the page is waiting for an answer to one."""
    http_status: int | None = None
    load_error: str | None = None
    still_loading: bool = False
    keys_unsent: int = 0
    """The number of keys that were not sent because a dialog opened."""


class Extent(WithNotices):
    total: int | None = None
    """The total number of lines or, for a screenshot, rows of pixels."""
    next_offset: int | None = None
    """The offset to continue from, if there is more."""


class Excerpt(Extent):
    tab: TabInfo
    text: Annotated[str, Field(max_length=5 << 20)]


class Tabs(WithNotices):
    tabs: list[TabInfo]


class ConsoleEntry(Reply):
    time: float
    level: str
    text: str
    location: str | None = None
    """Where it was logged or thrown, as URL:LINE:COLUMN."""
    stack: list[str] = []
    """The calls that led to an error, innermost first."""


class RequestEntry(Reply):
    id: str
    time: float
    method: str
    url: str
    status: int | None = None
    failure: str | None = None
    private: bool = False
    """Whether it may hold what a person typed, so that its query, headers and bodies are withheld."""


class HttpHeader(Reply):
    name: str
    value: str


class HttpBody(Reply):
    content: Annotated[str, Field(max_length=2 * MAX_BODY_SIZE)]
    encoding: Literal["utf-8", "base64"]
    bytes: int
    """The size of the whole body."""
    truncated: bool
    """Whether `content` is only the first MiB."""


class RequestDetails(RequestEntry):
    request_headers: list[HttpHeader] = []
    """The values of cookies and other credentials are hidden, here and in `response_headers`."""
    request_body: HttpBody | None = None
    response_headers: list[HttpHeader] = []
    response_body: HttpBody | None = None
    note: str | None = None
    """Why a part is missing."""


class Console(Reply):
    entries: list[ConsoleEntry]


class Requests(Reply):
    entries: list[RequestEntry]


class Download(Reply):
    id: Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]
    name: str
    url: str
    state: Literal["downloading", "arrived", "saved", "failed"]
    bytes: int
    path: str | None = None


class Downloads(Reply):
    downloads: list[Download]


class Evaluated(Reply):
    type: str
    """The value's JavaScript type, or `exception`."""
    result: Any = None


class Frame(Reply):
    frames: int
    changes: int
    width: int
    height: int
    tabs: list[TabInfo] | None = None
    dialog: Dialog | None = None


class MainFrame(Reply):
    frameId: str  # noqa: N815 - CDP's own names
    loaderId: str  # noqa: N815
