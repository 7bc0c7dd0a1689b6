"""What a runtime is given, and what it must do."""

import asyncio
import dataclasses
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from typing import Any, ClassVar, Literal

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..egress.reports import Listener
from ..transport import Secured
from .box_config import BoxConfig
from .images import Images
from .snapshots import Reviews, Snapshots

Enforcement = Literal["hard", "soft"]
"""A hard limit cannot be exceeded. A soft one is measured by the server, which stops the box when it is over."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Capabilities:
    """The server refuses whatever a runtime does not declare here."""

    isolated: bool
    networks: frozenset[str]
    limits: frozenset[str] = frozenset()
    egress: bool = False
    """Its boxes' traffic passes the egress worker, so `set_network` and secrets work."""
    pause: bool = False
    volumes: bool = False
    review: bool = False
    spares: bool = False
    """An idle box costs so little that the server may start some ahead."""
    shares_files: bool = True
    """Boxes run where the server's files are likely to be, so the current folder can be mounted unasked."""
    shares_disk: bool = True
    """Boxes' files lie on the disk of DESKBOX_HOME. Otherwise only a disk limit that was asked for is watched."""
    no_limits_because: str = ""
    """Why some limits are missing, and how to get them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Usage:
    memory_bytes: int
    cpu_seconds: float
    processes: int


@dataclasses.dataclass(frozen=True)
class Finding:
    """One line of `deskbox doctor`."""

    subject: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    fix: str = ""


class Instance(ABC):
    """A box from its start until its guest ends."""

    workspace: str
    env: Mapping[str, str]
    """What commands start with. It has PATH, and HOME too unless there is a `user`."""
    user: str | None = None
    """Whom commands run as, spelt as in a Dockerfile; empty for root. None if the guest cannot change its user."""
    late_env: Mapping[str, str] = {}
    """What has been added to `env` since the guest began."""
    carried_roles: Sequence[str] = ()
    """The listeners that the guest must open, if it is to carry the box's traffic to the egress worker."""
    scratch: str
    """A folder in the box where the guest keeps output."""
    enforced: Mapping[str, Enforcement]
    read_only_git: bool = False
    """A mounted repository has its settings and hooks frozen."""

    @abstractmethod
    async def connect(self) -> socket.socket | Secured:
        """A new stream to the guest. It may be called before the guest is ready, and again after a lost connection."""

    @abstractmethod
    async def wait(self) -> None:
        """Returns once the guest has ended."""

    @abstractmethod
    async def kill(self) -> None:
        """Ends every process, paused or not, and frees all but the files. Calling it again is harmless."""

    @abstractmethod
    async def set_paused(self, paused: bool) -> None:
        """Returns once it has taken effect."""

    @abstractmethod
    async def usage(self) -> Usage: ...

    def replaced_folder(self) -> str | None:
        """The source of a mount that is no longer the folder that the box sees. It is asked often, so must be cheap."""
        return None

    def explain_end(self) -> str:
        """Why `wait` returned, to follow "The box stopped, as"."""
        return "its guest ended; it may have run out of memory"

    def explain_failure(self) -> str:
        """Why the guest ended before it answered, and what to do about it."""
        return "Its guest ended at once. Run `deskbox doctor`."


class Runtime(ABC):
    """Methods raise `DeskboxError`: `unsupported` for what cannot be done as asked, else `runtime_unavailable`.

    The server calls one method at a time for any one box.
    """

    capabilities: Capabilities
    """Set by `open`."""
    images: Images | None = None
    """Set by `open`, if boxes are made from images."""
    snapshots: Snapshots | None = None
    reviews: Reviews | None = None
    default_image: str = "host"
    default_limits: ClassVar[Mapping[str, float]] = {}
    """In place of those that are worked out from the server's machine. 0 is no limit."""
    warm_templates: Mapping[str | None, int] = {}
    """How many boxes of each template it would keep ready; None is a box that names none. Set by `open`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_attempt: Listener = lambda *_: None
        """Set before `open`."""

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        """Refuses `runtime_options` that it does not know, or that have bad values."""
        if options:
            message = f"This runtime takes no runtime_options, so {next(iter(options))[:80]!r} would be ignored."
            raise DeskboxError("unsupported", f"{message} Leave them out, or use kubernetes.")

    def diagnose(self) -> list[Finding]:
        """The state of each prerequisite. It is called without `open`, perhaps beside a running server."""
        return []

    def wrapper(self) -> list[str]:
        """A command that the server should start itself under, if this runtime could do more that way."""
        return []

    @abstractmethod
    async def open(self) -> None: ...

    @abstractmethod
    async def close(self) -> None:
        """Lets go of running boxes without ending them."""

    @abstractmethod
    async def start(self, box: BoxConfig) -> Instance:
        """Starts a new or stopped box, which must outlive this process."""

    @abstractmethod
    async def find(self, box: BoxConfig) -> Instance | None:
        """The box if an earlier server left it running. Otherwise clears up whatever its last run left."""

    @abstractmethod
    async def remove(self, box: BoxConfig) -> None:
        """Deletes a stopped box's files, `folder` included, even if they are half made or half gone."""

    @abstractmethod
    async def disk_usage(self, box: BoxConfig) -> int:
        """The bytes that the box's own files take, running or not."""

    async def set_network(self, box: BoxConfig, instance: Instance) -> None:
        """Returns once `box.network` is in force. Only a runtime that declares `egress` is asked."""
        raise DeskboxError("unsupported", "This runtime cannot change a running box's network.")

    def keep_warm(self, wanted: Sequence[tuple[BoxConfig, int]]) -> None:  # noqa: B027
        """What `warm_templates` stand for from now on. Each config is a sample, whose id and folder mean nothing."""

    async def remove_volume(self, name: str) -> None:  # noqa: B027
        """No box has it. It may never have been made."""

    async def sweep(self, box_ids: Collection[str]) -> None:  # noqa: B027
        """Removes what belongs to this DESKBOX_HOME and to none of these boxes. It is called once, before any start."""


def diagnose_service(subject: str, check: Callable[[], Coroutine[Any, Any, list[Finding]]]) -> list[Finding]:
    """Implements `Runtime.diagnose` for a runtime that has to query a service, such as an engine or a cluster."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        try:
            return asyncio.run(check())
        except DeskboxError as error:
            return [Finding(subject, "failed", error.message)]
    return []  # this is the server, which has opened the runtime already
