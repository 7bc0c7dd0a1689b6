"""The keyword arguments that the SDK's calls pass on to the server as they are."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Required, TypedDict, TypeVar

AnyPath = str | os.PathLike[str]
NetworkMode = Literal["public", "allowlist", "none"]
AccountName = Literal["outlook", "whatsapp", "google-messages", "android"]
Button = Literal["left", "middle", "right"]
ImageFormat = Literal["png", "jpeg"]
Language = Literal["python", "javascript", "bash"]

_Options = TypeVar("_Options", bound=Mapping[str, object])


def check_options(options_type: type[_Options], options: _Options) -> _Options:
    """Returns the keyword arguments, or raises TypeError for one that `options_type` does not have.

    Some routes ignore unknown fields: with a misspelt `user`, a command would run as root.
    """
    for name in options:
        if name not in options_type.__annotations__:
            known = ", ".join(options_type.__annotations__)
            raise TypeError(f"There is no keyword {name!r}. Among those that there are: {known}.")
    return options


class Limits(TypedDict, total=False):
    """A box's resource limits. One that is left out is the server's default, and 0 is no limit."""

    memory_mb: int
    cpus: float
    processes: int
    disk_mb: int


class Quota(TypedDict, total=False):
    """Limits on the sum of a token's boxes. One that is left out is the server's default, and 0 is no limit."""

    boxes: int
    memory_mb: int
    cpus: float


class Mount(TypedDict, total=False):
    """A bind mount of a folder or file of the host."""

    source: Required[AnyPath]
    """An absolute path on the server's host."""
    target: str
    read_only: bool
    review: bool
    """The box works on a copy, and the folder changes only when the owner applies that."""


class Volume(TypedDict, total=False):
    """A named volume, whose files outlive the box."""

    name: Required[str]
    target: Required[str]
    read_only: bool


class _CommonOptions(TypedDict, total=False):
    snapshot: str | None
    """A snapshot whose files the box starts with, instead of an image's."""
    user: str | None
    env: Mapping[str, str] | None
    limits: Limits | None
    network: NetworkMode | None
    allow: Sequence[str] | None
    """What the box may reach: names, *.name, addresses or ranges, each with an optional :port, or `packages`."""
    host_ports: Sequence[int] | None
    containers: bool
    volumes: Sequence[Volume] | None
    runtime_options: Mapping[str, Any] | None


class BoxOptions(_CommonOptions, total=False):
    name: str | None
    template: str | None
    labels: Mapping[str, str] | None
    mounts: Sequence[Mount] | None
    workspace: AnyPath | None
    """The target of the mount to work in."""
    hide_paths: Sequence[str] | None
    """Patterns, as in .gitignore, of paths in the mounted folders that the box sees empty."""
    share_paths: Sequence[str] | None
    """Patterns of protected paths, such as `.env`, that the box gets as they are."""
    runtime: str | None
    ssh_agent: bool
    shared: bool
    lifetime_seconds: float | None
    """The box expires after this long, even while this process lives."""
    on_expiry: Literal["delete", "pause", "stop"]
    retention_seconds: float | None
    """Delete the box this long after its expiry has paused or stopped it."""
    resume_on_use: bool
    add_user: str | None
    """A user to create, unless the image has one of that name."""
    idle_timeout_seconds: float | None
    auto_snapshot_seconds: float | None
    start_on_use: bool


class TemplateOptions(_CommonOptions, total=False):
    description: str
    image: str | None
    setup: Sequence[str]
    """Commands to run once, in a box whose files become the image of all boxes from this template."""
    setup_timeout_seconds: float
    start: Sequence[str]
    """Commands to run in the background at each start of a box."""


class TerminalSize(TypedDict):
    cols: int
    rows: int


class CommandOptions(TypedDict, total=False):
    cwd: AnyPath | None
    """The working directory. Default: the workspace."""
    env: Mapping[str, str] | None
    user: str | None
    """The user to run as. Default: the box's."""
    pty: TerminalSize | None
    """Run on a pseudo-terminal of this size. All that the command prints is then `stdout`, and its input stays open."""


class SearchOptions(TypedDict, total=False):
    path: AnyPath | None
    glob: str | None
    literal: bool
    ignore_case: bool
    context: int
    """How many lines before and after each match to return with it."""
    depth: int | None
    include_generated: bool
    """Also look inside .git, node_modules, .venv and caches."""
    limit: int | None
    encoding: str | None
    user: str | None


class TerminalOptions(TypedDict, total=False):
    command: str | None
    shared: bool
    cwd: AnyPath | None
    env: Mapping[str, str] | None
    cols: int | None
    rows: int | None


class WaitOptions(TypedDict, total=False):
    wait_for: Literal["auto", "prompt", "pattern", "quiet", "deadline", "none"]
    """What ends the wait. Default: `pattern` if one is given, else `auto`."""
    pattern: str
    quiet_seconds: float


class TabOptions(TypedDict, total=False):
    """The tab that a browser call acts on, and its timeout in seconds."""

    tab: str | None
    """The tab's id. Default: the current tab."""
    timeout: float | None


class ElementOptions(TabOptions, total=False):
    ref: str | None
    """An element's `ref` from `snapshot`, in place of a selector."""


class PointOptions(ElementOptions, total=False):
    x: float
    y: float


class TextOptions(ElementOptions, total=False):
    """Which part of a page's text to return."""

    find: str | None
    """Return only the lines that contain this text."""
    offset: int
    max_chars: int


class PointerOptions(TypedDict, total=False):
    scaled: bool
    """Whether the coordinates are those of a scaled screenshot."""
    keys: Sequence[str]
    """Keys to hold down meanwhile, such as Shift."""


class SecretOptions(TypedDict, total=False):
    hosts: Sequence[str] | None
    boxes: Sequence[str] | None
    env: Sequence[str] | None
    headers: Sequence[str] | None
    username: str | None


class TokenOptions(TypedDict, total=False):
    box: str | None
    name: str | None
    lifetime_seconds: float | None
    accounts: Sequence[AccountName] | None
    quota: Quota | None


class SendOptions(TypedDict, total=False):
    subject: str | None
    cc: Sequence[str] | None
    action: Literal["send", "reply", "reply_all", "forward"]
    chat: str | None
    idempotency_key: str | None
