"""The control plane's request models. An unknown field is rejected, since it may be a restriction."""

from typing import Annotated, Literal

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, ConfigDict, Field, JsonValue
from pydantic.alias_generators import to_camel

from ....state.records import SnapshotName
from ....state.spec import MAX_DURATION_SECONDS, Environment, Label, LabelValue, Seconds, StrictModel
from .. import errors
from . import labels

DEFAULT_TIMEOUT = 300

_UNSUPPORTED = {
    "mcp": ("the MCP gateway", "Start the MCP servers as commands."),
    "iam": ("workload identities", "The owner can bind a secret with `deskbox secret`."),
    "volume_mounts": ("E2B's volumes", "The owner can define a template with volumes."),
    "rules": ("network rules that set headers", "The owner can bind a secret with `deskbox secret`."),
    "egress_proxy": ("a proxy for one sandbox", "Leave egress_proxy out."),
    "dns_servers": ("choosing DNS servers", "Leave dns_servers out."),
    "mask_request_host": ("mask_request_host", "Leave it out; programs are addressed as localhost."),
    "https_ports": ("https_ports", "Serve plain HTTP in the sandbox."),
}


def _not_reserved(key: str) -> str:
    if key.startswith(labels.PREFIX):
        raise ValueError(f"keys that start with {labels.PREFIX} are Deskbox's own")
    return key


class RequestModel(StrictModel):
    """The base of request models. It rejects the fields of E2B's features that Deskbox does not have."""

    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    def model_post_init(self, _: object) -> None:
        for name in _UNSUPPORTED.keys() & self.model_fields_set:
            if getattr(self, name):
                raise errors.unsupported(*_UNSUPPORTED[name])


class Egress(RequestModel):
    allow_out: list[Label] = []
    deny_out: list[Label] = []
    allow_internet_access: bool | None = Field(default=None, alias="allow_internet_access")
    rules: JsonValue = None
    egress_proxy: JsonValue = None
    dns_servers: JsonValue = None


class Network(Egress):
    allow_public_traffic: bool | None = None
    expose_localhost_ports: bool | None = None
    mask_request_host: JsonValue = None
    https_ports: JsonValue = None


class AutoResume(RequestModel):
    enabled: bool = False


class Size(RequestModel):
    cpu_count: Annotated[int, Field(ge=1, le=4096)] | None = None
    memory_mb: Annotated[int, Field(ge=16, le=1 << 30)] | None = Field(default=None, alias="memoryMB")


class NewSandbox(Size):
    template_id: Label = Field(alias="templateID")
    timeout: Seconds = DEFAULT_TIMEOUT
    metadata: dict[Annotated[Label, AfterValidator(_not_reserved)], LabelValue] = Field(default={}, max_length=90)
    env_vars: Environment = Field(default={}, max_length=1000)
    auto_pause: bool = False
    auto_pause_memory: bool = True
    auto_resume: AutoResume = AutoResume()
    paused_retention_seconds: Seconds | None = None
    allow_internet_access: bool | None = Field(default=None, alias="allow_internet_access")
    network: Network = Network()
    secure: bool | None = None
    """Every sandbox takes a token, which the SDK sends whatever it asked for."""
    mcp: JsonValue = None
    iam: JsonValue = None
    volume_mounts: JsonValue = None


class Connect(Size):
    timeout: Seconds | None = None
    memory: bool = True


class Timeout(RequestModel):
    timeout: Annotated[float, Field(ge=0, le=MAX_DURATION_SECONDS)]


class Pause(RequestModel):
    memory: bool = True
    require_healthy_guest: bool = False


class Retention(RequestModel):
    paused_retention_seconds: Seconds | None


class Fork(RequestModel):
    timeout: Seconds = DEFAULT_TIMEOUT
    count: Annotated[int, Field(ge=1, le=100)] = 1


class NewSnapshot(RequestModel):
    name: SnapshotName | None = None
    memory: bool = False


class Page(RequestModel):
    limit: Annotated[int, Field(ge=1, le=100)] = 100
    next_token: str | None = None


class SandboxQuery(Page):
    metadata: str = ""
    state: Annotated[list[Literal["running", "paused"]], BeforeValidator(lambda text: text.split(","))] = []
    order: Literal["asc", "desc"] = "desc"
    started_after: AwareDatetime | None = None
    template: str | None = None


class SnapshotQuery(Page):
    sandbox_id: str | None = Field(default=None, alias="sandboxID")
    name: str | None = None


class Period(RequestModel):
    start: int = 0
    end: int | None = None
