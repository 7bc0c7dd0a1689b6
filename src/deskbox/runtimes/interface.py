"""The interface of a runtime, of its image store and of its running boxes."""

import asyncio
import dataclasses
import shutil
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..egress.policy import AttemptCallback
from ..images.progress import Report
from ..transport import TlsSocket
from .box_config import BoxConfig, Mount
from .snapshots import Snapshots

Enforcement = Literal["hard", "soft"]
"""A hard limit cannot be exceeded. A soft one is measured by the server, which stops the box when it is over."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a runtime can do. The server refuses whatever is not declared here."""

    isolated: bool
    separate_user: bool = False
    """Whether boxes that are not isolated run as a user who cannot reach the server's files and processes."""
    networks: frozenset[str]
    limits: frozenset[str] = frozenset()
    egress: bool = False
    """Whether boxes' traffic passes through the egress worker, so that `set_network` and secrets work."""
    pause: bool = False
    volumes: bool = False
    review: bool = False
    """Whether its mounts take covers, on which review and the protection of a project rest."""
    keeps_files_open: bool = False
    """Whether a mount's files stay open for writing after a box's programs have closed them, as under gVisor."""
    containers: bool = False
    warm_pool: bool = False
    """Whether an idle box costs so little that the server may keep a warm pool."""
    shares_files: bool = True
    """Whether boxes run where the server's files are likely to be, so the current folder can be mounted by default."""
    shares_disk: bool = True
    """Whether boxes' files are on the disk of DESKBOX_HOME. If not, only a requested disk limit is watched."""
    storage: tuple[Path, ...] = ()
    """Otherwise, the folders of this machine whose disks boxes can fill. The server keeps a reserve on those."""
    missing_limits_reason: str = ""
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Image:
    id: str
    """The image's id, which always stands for the same files, whatever becomes of the names."""
    names: tuple[str, ...] = ()
    size_bytes: int = 0
    created_at: float = 0


@dataclasses.dataclass(frozen=True, kw_only=True)
class OldReview:
    """The changes to a mount that an earlier release kept for review."""

    id: str
    files: Path
    """A folder with the box's versions of the paths that differ from the host's."""
    deleted: Sequence[str]
    stamps: Mapping[str, Sequence[int] | None]
    """What each path was on the host before the box changed it."""


class Images(ABC):
    """A runtime's image store. Names arrive validated, as `docker images` shows them. Calls may overlap."""

    pull_only: bool = False
    """Whether images can only be pulled. Then `load` and `commit` refuse, and no template can have a setup."""

    def with_options(self, runtime_options: Mapping[str, Any]) -> "Images":
        """Returns a view of this store that pulls as a box with these options needs."""
        return self

    @abstractmethod
    async def find(self, name_or_id: str) -> Image | None: ...

    @abstractmethod
    async def list(self) -> Sequence[Image]: ...

    @abstractmethod
    async def pull(self, name: str, report: Report, *, anonymous: bool) -> Image:
        """Pulls an image, with the user's login unless `anonymous`. Raises `image_not_found` or `pull_failed`."""

    @abstractmethod
    async def load(self, archive: Path, name: str | None, report: Report) -> Sequence[Image]:
        """Imports an OCI, `docker save` or `docker export` archive. `name` replaces the archive's own."""

    @abstractmethod
    async def commit(self, box: BoxConfig, name: str) -> Image:
        """Creates an image from a stopped box. The box cannot be used afterwards."""

    @abstractmethod
    async def untag(self, name: str) -> None:
        """Removes a name. The image's files must stay while a box needs them."""

    @abstractmethod
    async def remove(self, image: Image) -> None:
        """Deletes an image. The caller has checked that no box needs it."""

    async def collect_garbage(self) -> None:  # noqa: B027
        """Frees what belongs to no image, such as the layers of a pull that failed."""

    async def prunable(self, named_too: bool) -> Collection[Image]:
        """Returns the images that may be deleted if no box needs them."""
        return [image for image in await self.list() if named_too or not image.names]


class Instance(ABC):
    """A box from its start until its guest ends."""

    workspace: str
    env: Mapping[str, str]
    """The environment variables that commands start with. It has PATH, and HOME too unless there is a `user`."""
    user: str | None = None
    """The user of commands, written as in a Dockerfile. Empty is root; None means that the guest cannot switch."""
    late_env: Mapping[str, str] = {}
    """The environment variables that were added after the guest started."""
    relayed_roles: Sequence[str] = ()
    """The listeners that the guest must open, if it is to relay the box's traffic to the egress worker."""
    scratch: str
    """A folder in the box where the guest keeps output."""
    enforced: Mapping[str, Enforcement]
    worker_cgroups: Sequence[str] = ()
    """The files that a process of the server's writes 0 to, to count against the box's memory and CPU limits."""

    @abstractmethod
    async def connect(self) -> socket.socket | TlsSocket:
        """Opens a new stream to the guest. Calls may come before the guest is ready, and after a lost connection."""

    @abstractmethod
    async def wait(self) -> None:
        """Returns once the guest has ended."""

    @abstractmethod
    async def kill(self) -> None:
        """Kills every process, paused or not, and frees all but the files. Calling it again is harmless."""

    @abstractmethod
    async def set_paused(self, paused: bool) -> None:
        """Pauses or resumes the box, and returns once that has taken effect."""

    def begin_pause(self) -> None:  # noqa: B027
        """Starts to pause the box, from any thread, if that takes no time. A call of `set_paused` follows."""

    @abstractmethod
    async def usage(self) -> Usage: ...

    def unflushed_bytes(self) -> int:
        """Returns what the box has written that the free space of the server's disk does not show yet. It may block."""
        return 0

    def write_counters(self) -> object:
        """Returns a value that changes when the box's programs write to a file, or None if unknown. It may block."""
        return None

    def cpu_counters(self) -> object:
        """Returns a value that changes when any of the box's programs runs, or None if unknown. It may block."""
        return None

    def replaced_folder(self) -> str | None:
        """Returns the source of a mount that was replaced on the host. Called often, so it must be cheap."""
        return None

    async def add_covers(self, mounts: Sequence[Mount]) -> bool:
        """Mounts these mounts' covers in the box, which may be paused. One that is in place already stays as it is.

        Linux drops a cover when the host replaces what lies under it. Returns False if the box must restart instead,
        as when it did not start with one of these mounts, or a release without covers started it.
        A cover's source is best changed in place: if it has been replaced, the box must restart too.
        """
        return False

    def notices(self) -> list[str]:
        """Returns what is amiss with the box, for its commands' results. Called for each, so it must be cheap."""
        return []

    def explain_end(self) -> str:
        """Returns why `wait` returned, as words to follow "The box stopped, as"."""
        return "its guest ended; it may have run out of memory"

    def explain_failure(self) -> str:
        """Returns why the guest ended before it responded, and what to do about it."""
        return "Its guest ended at once. Run `deskbox doctor`."


class Runtime(ABC):
    """Starts, finds and removes boxes. This is the base class of every runtime plug-in.

    Methods raise `DeskboxError`: `unsupported` for what cannot be done as asked, else `runtime_unavailable`. The server
    calls one method at a time for any one box.
    """

    capabilities: Capabilities
    """What the runtime can do. Set by `open`."""
    images: Images | None = None
    """The image store, if boxes are created from images. Set by `open`."""
    snapshots: Snapshots | None = None
    default_image: str = "host"
    default_limits: ClassVar[Mapping[str, float]] = {}
    """Limits to use instead of those that are derived from the server's host. 0 is no limit."""
    warm_templates: Mapping[str | None, int] = {}
    """The size of the runtime's own warm pool for each template; None stands for no template. Set by `open`."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.on_attempt: AttemptCallback = lambda *_: None
        """The listener for boxes' network attempts. Set before `open`."""

    @classmethod
    def check_options(cls, options: Mapping[str, Any]) -> None:
        """Refuses `runtime_options` that it does not know, or that have bad values."""
        if options:
            message = f"This runtime takes no runtime_options, so {next(iter(options))[:80]!r} would be ignored."
            raise DeskboxError("unsupported", f"{message} Leave them out, or use kubernetes.")

    def diagnose(self) -> list[Finding]:
        """Returns the state of each prerequisite. It is called without `open`, perhaps beside a running server."""
        return []

    def wrapper(self) -> list[str]:
        """Returns a command that the server should start itself under, if this runtime could do more that way."""
        return []

    @abstractmethod
    async def open(self) -> None:
        """Prepares the runtime for use, and sets `capabilities`."""

    @abstractmethod
    async def close(self) -> None:
        """Releases the runtime's resources, and leaves its boxes running."""

    @abstractmethod
    async def start(self, box: BoxConfig) -> Instance:
        """Starts a new or stopped box, which must outlive this process."""

    @abstractmethod
    async def find(self, box: BoxConfig) -> Instance | None:
        """Returns the box if an earlier server left it running. Otherwise cleans up whatever its last run left."""

    @abstractmethod
    async def remove(self, box: BoxConfig) -> None:
        """Deletes a stopped box's files, `folder` included, even if they are partly created or partly deleted."""

    async def remove_folder(self, folder: Path) -> None:
        """Deletes a folder in DESKBOX_HOME that a stopped box had mounted, with what any of its users made there."""
        await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)

    async def reclaim(self, folder: Path, names: Collection[str]) -> None:  # noqa: B027
        """Gives an ordinary user's server these paths in a folder that a box mounts, with all that is in them."""

    @abstractmethod
    async def disk_usage(self, box: BoxConfig) -> int:
        """Returns the bytes that the box's own files take, whether or not it is running."""

    async def save(self, box: BoxConfig) -> None:  # noqa: B027
        """Copies a stopped box's files to `folder`, if they are where others may delete them. Repeating it is cheap."""

    async def export_old_review(self, box: BoxConfig, mount: Mount) -> OldReview | None:
        """Returns what an earlier release left in a stopped box, or in the snapshot that it was last restored from."""
        return None

    async def drop_old_review(self, box: BoxConfig, mount: Mount) -> None:  # noqa: B027
        """Deletes that, once it has been taken over."""

    async def set_network(self, box: BoxConfig, instance: Instance) -> None:
        """Applies `box.network`, and returns once it is in force. Only called if the runtime declares `egress`."""
        raise DeskboxError("unsupported", "This runtime cannot change a running box's network.")

    def keep_warm(self, wanted: Sequence[tuple[BoxConfig, int]]) -> None:  # noqa: B027
        """Sets the boxes and counts that `warm_templates` stand for. The configs' ids and folders mean nothing."""

    async def remove_volume(self, name: str) -> None:  # noqa: B027
        """Deletes a volume that no box uses. It may never have been created."""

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
