"""A project's settings, as deskbox.toml holds them."""

from typing import Annotated

from pydantic import AfterValidator, AliasChoices, Field, JsonValue

from ...egress.policy import Mode
from ...state.spec import (
    MAX_DURATION_SECONDS,
    AllowRules,
    Environment,
    HostPorts,
    ImageName,
    Label,
    LabelValue,
    Limits,
    MountSpec,
    PathPatterns,
    Seconds,
    StrictModel,
    Volumes,
)
from ...state.template import Commands

IDLE_TIMEOUT_SECONDS = 1800


def _unreserved(label: str) -> str:
    if label.startswith("deskbox."):
        raise ValueError("labels that start with deskbox. are Deskbox's own")
    return label


_SecondsOrNever = Annotated[float, Field(ge=0, le=MAX_DURATION_SECONDS)]


class ProjectSettings(StrictModel):
    """Keys that `BoxSpec` has too mean the same. `deskbox trust` shows each description beside a change."""

    image: ImageName | None = Field(default=None, description="the image, which is pulled with your credentials")
    template: Label | None = Field(default=None, description="the template, with all that it gives a box")
    runtime: Label | None = Field(default=None, description="what runs and isolates the box")
    runtime_options: dict[Label, JsonValue] = Field(default={}, max_length=100, description="options of the runtime")
    user: Label | None = Field(default=None, description="the user that commands run as")
    env: Environment = Field(default={}, max_length=1000, description="environment variables of every command")
    setup: Commands = Field(default=[], description="commands that run once in the box")
    setup_timeout_seconds: Seconds = Field(default=1800, description="how long each setup command may take")
    services: Commands = Field(
        default=[],
        validation_alias=AliasChoices("services", "start"),  # as a template calls them
        description="commands that run whenever the box starts",
    )
    network: Mode | None = Field(default=None, description="what the box can reach")
    allow: AllowRules | None = Field(
        default=None, description="hosts that the box can reach, even at private addresses"
    )
    host_ports: HostPorts | None = Field(default=None, description="ports of this machine that the box can reach")
    secrets: list[Label] = Field(default=[], max_length=100, description="secrets of yours that the box can use")
    ssh_agent: bool = Field(default=False, description="whether the box can sign with your SSH keys")
    containers: bool = Field(
        default=False, description="whether the box can run containers, which exposes more of the kernel"
    )
    shared: bool = Field(default=False, description="whether every agent token can use the box")
    review: bool = Field(default=False, description="whether the box's changes wait for `deskbox apply`")
    mounts: list[MountSpec] = Field(default=[], max_length=63, description="more folders of this machine in the box")
    volumes: Volumes = Field(default=[], description="volumes, which other boxes may use too")
    hide_paths: PathPatterns = Field(default=[], description="paths that the box sees empty")
    share_paths: PathPatterns = Field(default=[], description="protected paths that the box gets as they are")
    limits: Limits = Field(default=Limits(), description="resource limits, where 0 is none")
    idle_timeout_seconds: _SecondsOrNever = Field(default=IDLE_TIMEOUT_SECONDS, description="when an idle box stops")
    auto_snapshot_seconds: _SecondsOrNever | None = Field(default=None, description="how often snapshots are taken")
    labels: dict[Annotated[Label, AfterValidator(_unreserved)], LabelValue] = Field(
        default={}, max_length=90, description="the box's labels"
    )
