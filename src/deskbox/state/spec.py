"""The spec of a new box. It is stored as given, so a field that is left out follows the server's settings."""

import posixpath
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from ..base.errors import DeskboxError
from ..base.settings.values import path_pattern
from ..egress.policy import Mode, Rule
from ..guest.shared.protocol import MAX_PAYLOAD
from ..images.names import canonical_name

DEFAULT_BOX = "default"
ACCOUNTS_BOX = "accounts"
BRANCH_LABEL, PROJECT_BOX_LABEL = "deskbox.branch", "deskbox.branch_of"
MAX_DURATION_SECONDS = 10 * 365 * 86400
MAX_HOST_PORTS = 200
MAX_RULES = 1000
MAX_PATH_PATTERNS = 200

_MAX_VARIABLE_BYTES = 128 << 10
# Half of what Linux usually allows, as arguments take from the same space.
_MAX_ENVIRONMENT_BYTES = 1 << 20


def _without_surrogates(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise ValueError("it holds half of a surrogate pair") from None
    return text


def _system_text(text: str) -> str:
    if len(text) > MAX_PAYLOAD:  # no box would take it, and taking such a path apart would hold up the server
        message = (
            f"A path or command is over {MAX_PAYLOAD >> 20} MiB. Put the bulk in a file, with PUT /v1/files/upload."
        )
        raise DeskboxError("too_large", message)
    if "\0" in text:
        raise ValueError("it cannot hold a NUL character")
    return text


def _variable_name(name: str) -> str:
    if not name or "=" in name:
        raise ValueError("an environment variable's name cannot be empty or hold =")
    return name


def _within_exec_limits(env: dict[str, str]) -> dict[str, str]:
    sizes = {name: len(f"{name}={value}\0".encode()) for name, value in env.items()}
    largest = max(sizes, key=sizes.__getitem__, default="")
    if sizes.get(largest, 0) > _MAX_VARIABLE_BYTES:
        raise ValueError(f"{largest[:80]} is over 128 KiB, which Linux gives to no program. Put it in a file")
    if sum(sizes.values()) > _MAX_ENVIRONMENT_BYTES:
        raise ValueError(f"the environment is over 1 MiB. Put the largest variables, such as {largest[:80]}, in files")
    return env


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("it must be an absolute path")
    return "/" + posixpath.normpath(path).lstrip("/")


def _path_pattern(text: str) -> str:
    try:
        return path_pattern(text)
    except ValueError as error:
        raise ValueError(f"it must be {error}") from None


def _rule(text: str) -> str:
    try:
        Rule.parse(text)
    except DeskboxError as error:
        raise ValueError(error.message) from None
    return text


def _image(text: str) -> str:
    try:
        return canonical_name(text)
    except DeskboxError as error:
        raise ValueError(error.message) from None


def _name(name: str) -> str:
    # A name becomes a host name and part of a URL.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,47}", name):
        raise ValueError("use up to 48 letters, digits, - and _, starting with a letter or digit")
    return name


def _zero_or_at_least(minimum: float) -> AfterValidator:
    def check(value: float) -> float:
        if 0 < value < minimum:
            raise ValueError(f"a box needs at least {minimum}; 0 is no limit")
        return value

    return AfterValidator(check)


Text = Annotated[str, AfterValidator(_without_surrogates)]
SystemText = Annotated[Text, AfterValidator(_system_text)]
"""Text that the operating system accepts as a path, an argument or an environment variable."""
Environment = Annotated[
    dict[Annotated[SystemText, AfterValidator(_variable_name)], SystemText], AfterValidator(_within_exec_limits)
]
AbsolutePath = Annotated[SystemText, Field(max_length=4096), AfterValidator(_absolute)]
Seconds = Annotated[float, Field(gt=0, le=MAX_DURATION_SECONDS)]
Label = Annotated[SystemText, Field(max_length=256)]
LabelValue = Annotated[SystemText, Field(max_length=4096)]
OnExpiry = Literal["delete", "pause", "stop"]
ImageName = Annotated[SystemText, AfterValidator(_image)]
AllowRule = Annotated[str, Field(max_length=300), AfterValidator(_rule)]
AllowRules = Annotated[list[AllowRule], Field(max_length=MAX_RULES)]
PathPattern = Annotated[SystemText, Field(min_length=1, max_length=1000), AfterValidator(_path_pattern)]
PathPatterns = Annotated[list[PathPattern], Field(max_length=MAX_PATH_PATTERNS)]
HostPorts = Annotated[list[Annotated[int, Field(ge=1, le=65535)]], Field(max_length=MAX_HOST_PORTS)]


class Documented(BaseModel):
    """A response model whose attribute docstrings become the descriptions in its schema."""

    model_config = ConfigDict(use_attribute_docstrings=True)


class StrictModel(BaseModel):
    """A request model that refuses unknown fields: ignoring `read_ony` would leave a directory writable."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True, use_attribute_docstrings=True)


class Limits(StrictModel):
    """Resource limits. Leave a field out for the server's default. 0 is no limit."""

    memory_mb: Annotated[int, Field(ge=0, le=1 << 30), _zero_or_at_least(16)] | None = None
    cpus: Annotated[float, Field(ge=0, le=4096), _zero_or_at_least(0.01)] | None = None
    processes: Annotated[int, Field(ge=0, le=1 << 22), _zero_or_at_least(8)] | None = None
    disk_mb: Annotated[int, Field(ge=0, le=1 << 30), _zero_or_at_least(8)] | None = None


class MountSpec(StrictModel):
    source: AbsolutePath
    """A directory or file on the host."""
    target: AbsolutePath | None = None
    """Where the box sees it. Default: the same path."""
    read_only: bool = False
    review: bool = False
    """The box works on a copy, and the host's directory changes only when the owner applies the changes."""
    detached: bool = False
    """With `review`: later changes on the host do not reach the box's copy. A fork's workspace is like this."""
    branch: Label | None = None
    """With `detached`: the box's commits on this git branch reach the host at once, and nothing waits for review."""


class VolumeSpec(StrictModel):
    name: Annotated[str, AfterValidator(_name)]
    """The volume is created on first use from what the image has at the target, and outlives the box."""
    target: AbsolutePath
    read_only: bool = False


def _distinct_targets(volumes: list[VolumeSpec]) -> list[VolumeSpec]:
    if len({volume.target for volume in volumes}) < len(volumes):
        raise ValueError("two volumes have the same target")
    return volumes


Volumes = Annotated[list[VolumeSpec], Field(max_length=64), AfterValidator(_distinct_targets)]


class BoxSpec(StrictModel):
    name: Annotated[str, AfterValidator(_name)] | None = None
    """Default: the box's id."""
    image: ImageName | None = None
    """The image is pulled if it is not present. `host` means the host's own programs."""
    template: Label | None = None
    snapshot: Label | None = None
    """Start with this snapshot's files instead of an image's."""
    user: Label | None = None
    """A name or number, with a group after a colon if wanted. It is made if need be. Default: the image's."""
    add_user: Annotated[str, Field(pattern=r"^[a-z_][a-z0-9_-]{0,31}$")] | None = None
    """A user to make, with a group and a home, unless the image has one of that name."""
    runtime: Label | None = None
    runtime_options: dict[Label, JsonValue] = Field(default={}, max_length=100)
    """Runtime-specific options, such as a pod's `node_selector`. Only the owner can set them."""
    network: Mode | None = None
    allow: AllowRules | None = None
    """Names, *.name, addresses or ranges, with :port if wanted, or `packages`. They may be private."""
    host_ports: HostPorts | None = None
    """Ports of the host's loopback interface that are forwarded to the box's."""
    ssh_agent: bool = False
    """The box can sign with the keys in the server's ssh-agent."""
    containers: bool = False
    """The box may make namespaces and run a container engine. Only the owner can set it."""
    mounts: list[MountSpec] = Field(default=[], max_length=64)
    hide_paths: PathPatterns = []
    """Patterns, as in .gitignore, of more paths in the mounted folders that the box sees empty."""
    share_paths: PathPatterns = []
    """Patterns of paths that the box gets as they are, although they are secret or the host runs them unasked."""
    volumes: Volumes = []
    workspace: AbsolutePath | None = None
    """The target of the mount to work in. Default: the image's WORKDIR, or a private /workspace."""
    env: Environment = Field(default={}, max_length=1000)
    labels: dict[Label, LabelValue] = Field(default={}, max_length=100)
    shared: bool = False
    """Every agent token can use the box. Only the owner can set it."""
    limits: Limits = Limits()
    lifetime_seconds: Seconds | None = None
    """Delete the box after this long, unless it is renewed."""
    on_expiry: OnExpiry = "delete"
    """`pause` and `stop` suspend the box instead. Its lifetime begins anew when it runs again."""
    retention_seconds: Seconds | None = None
    """Delete the box once it has been suspended for this long."""
    resume_on_use: bool = False
    """Resume a paused or suspended box when a request needs it, unless the owner paused it."""
    lease_seconds: Seconds | None = None
    """Suspend the box, and later delete it, when nobody has renewed its lease for this long."""
    idle_timeout_seconds: Seconds | None = None
    """Stop the box after this long with no request and no running command."""
    auto_snapshot_seconds: Annotated[float, Field(ge=0, le=MAX_DURATION_SECONDS)] | None = None
    """Take a snapshot before a change, unless the last is newer than this. 0 is never."""
    start_on_use: bool = False
    """Start a stopped box when a request needs it."""
