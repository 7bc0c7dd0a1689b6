"""What the kubernetes runtime records in DESKBOX_HOME. The boxes' files are in the cluster."""

import asyncio
import dataclasses
import secrets
from pathlib import Path
from typing import Any, Self

from ...base.state_file import StateFile
from ..labels import HOME_LABEL, home_label

ROLE_LABEL, VOLUME_LABEL, FORMAT_LABEL = "deskbox.role", "deskbox.volume", "deskbox.format"
INSTALLATION_LABEL = "deskbox.installation"
"""Unlike HOME_LABEL, this label stays when the home moves, so it is for finding objects and never for sweeping them."""
FORMAT = 1
"""The format of the runtime's state files, and of its objects in the cluster."""

_FILE = "kubernetes.json"


class Installation:
    """The identity that tells this home's objects from all else in the namespace."""

    def __init__(self, home: Path) -> None:
        file = StateFile(home / _FILE, FORMAT)
        if (stored := file.read()) is None:
            stored = {"id": secrets.token_hex(4)}
            file.save(stored)
        self.id: str = stored["id"]
        self.label = home_label(self.id, home)
        self.selector = f"{HOME_LABEL}={self.label}"
        self.installation_selector = f"{INSTALLATION_LABEL}={self.id}"
        self._name_prefix = f"deskbox-{secrets.token_hex(3)}"

    def new_name(self) -> str:
        """Returns a random name for a new object, as the warm pool creates objects before their box exists."""
        return self._name_prefix + secrets.token_hex(5)

    def is_from_earlier_server(self, name: str) -> bool:
        return not name.startswith(self._name_prefix)

    def metadata(self, name: str, role: str, labels: dict[str, str] | None = None) -> dict[str, Any]:
        standard = {INSTALLATION_LABEL: self.id, HOME_LABEL: self.label, ROLE_LABEL: role, FORMAT_LABEL: str(FORMAT)}
        return {"name": name, "labels": {"app.kubernetes.io/managed-by": "deskbox"} | standard | (labels or {})}


def is_known_format(metadata: dict[str, Any]) -> bool:
    return metadata.get("labels", {}).get(FORMAT_LABEL) in map(str, range(1, FORMAT + 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class BoxState:
    """The stored state of one box. The field names are the keys in its file.

    Each fact is recorded here before anything depends on it, so a crash loses nothing.
    """

    claim: str | None = None
    claim_mb: int = 0
    has_files: bool = False
    """Whether a pod has run on the claim, so that another claim will not do."""
    pod: str | None = None
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What the box's last start gave it, including the pod's keys."""
    may_be_paused: bool = False
    disk_bytes: int = 0
    """The disk usage, as last measured."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**StateFile(folder / _FILE, FORMAT).read() or {})

    @classmethod
    async def change(cls, folder: Path, **changes: Any) -> Self:
        before = cls.read(folder)
        if (changed := dataclasses.replace(before, **changes)) != before:
            await asyncio.to_thread(StateFile(folder / _FILE, FORMAT).save, dataclasses.asdict(changed))
        return changed
