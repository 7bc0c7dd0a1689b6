"""A box's `runtime_options` on Kubernetes. Each replaces the server's setting of the same name after `kube_`."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...base.settings.kubernetes import LABEL_KEY, LABEL_VALUE, OBJECT_NAME, RESOURCE_NAME, TOLERATION

_Name = Annotated[str, Field(pattern=f"^{OBJECT_NAME}$")]
_LabelKey = Annotated[str, Field(pattern=f"^{LABEL_KEY}$")]
_LabelValue = Annotated[str, Field(pattern=f"^{LABEL_VALUE}$")]
_Toleration = Annotated[str, Field(pattern=f"^{TOLERATION}$")]
_Device = Annotated[str, Field(pattern=f"^{RESOURCE_NAME}$")]

_EXAMPLES = {
    "runtime_class": '"gvisor"',
    "node_selector": '{"pool": "boxes"}',
    "tolerations": '["dedicated=boxes:NoSchedule"]',
    "pull_secrets": '["registry-login"]',
    "resources": '{"nvidia.com/gpu": 1}',
    "cpu_request": "0.5",
    "memory_request_mb": "512",
    "storage_class": '"fast"',
    "claim_mb": "20480",
}


class PodOptions(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)

    runtime_class: _Name | None = None
    node_selector: dict[_LabelKey, _LabelValue] = {}
    tolerations: list[_Toleration] = []
    pull_secrets: list[_Name] = []
    resources: dict[_Device, Annotated[int, Field(ge=0, le=1 << 20)]] = {}
    cpu_request: Annotated[float, Field(ge=0, le=4096)] = 0
    memory_request_mb: Annotated[int, Field(ge=0, le=1 << 30)] = 0
    storage_class: _Name | None = None
    claim_mb: Annotated[int, Field(ge=1, le=1 << 30)] = 1

    @classmethod
    def from_settings(cls, settings: Settings, options: Mapping[str, Any]) -> Self:
        """Returns the server's settings, overridden by a box's options."""
        defaults = {name: getattr(settings, f"kube_{name}") for name in cls.model_fields}
        defaults |= {name: dict(defaults[name]) for name in ("node_selector", "resources")}
        defaults |= {name: list(defaults[name]) for name in ("tolerations", "pull_secrets")}
        return cls.validated(defaults | dict(options))

    @classmethod
    def validated(cls, options: Mapping[str, Any]) -> Self:
        """Validates options. Raises `invalid_request` with an example of the expected value."""
        try:
            return cls.model_validate(dict(options))
        except pydantic.ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
        if name in _EXAMPLES:
            raise DeskboxError("invalid_request", f"The runtime option {name} must be like {_EXAMPLES[name]}.")
        message = f"There is no runtime option {name[:80]!r}. Choose from: {', '.join(cls.model_fields)}."
        raise DeskboxError("invalid_request", message)
