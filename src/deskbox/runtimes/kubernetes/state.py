"""What the kubernetes runtime writes down in DESKBOX_HOME. The boxes' files are the cluster's."""

import asyncio
import dataclasses
import secrets
from pathlib import Path
from typing import Any, Self

from ...base.state_file import StateFile
from ..labels import HOME_LABEL, home_label

ROLE_LABEL, VOLUME_LABEL, FORMAT_LABEL = "deskbox.role", "deskbox.volume", "deskbox.format"
INSTALLATION_LABEL = "deskbox.installation"
"""Unlike the home's label it stays when the home moves, so it is for finding things and never for sweeping them."""
FORMAT = 1
"""Of these files, and of the objects in the cluster."""

_FILE = "kubernetes.json"


class Installation:
    """Tells this home's objects from all else in the namespace."""

    def __init__(self, home: Path) -> None:
        file = StateFile(home / _FILE, FORMAT)
        if (stored := file.read()) is None:
            stored = {"id": secrets.token_hex(4)}
            file.save(stored)
        self.id: str = stored["id"]
        self.label = home_label(self.id, home)
        self.selector = f"{HOME_LABEL}={self.label}"
        self.wider_selector = f"{INSTALLATION_LABEL}={self.id}"
        self._our_names = f"deskbox-{secrets.token_hex(3)}"

    def new_name(self) -> str:
        """Not the box's, as a pod and its claim can be made before anybody asks for them."""
        return self._our_names + secrets.token_hex(5)

    def is_from_an_earlier_server(self, name: str) -> bool:
        return not name.startswith(self._our_names)

    def metadata(self, name: str, role: str, labels: dict[str, str] | None = None) -> dict[str, Any]:
        ours = {
            INSTALLATION_LABEL: self.id,
            HOME_LABEL: self.label,
            ROLE_LABEL: role,
            FORMAT_LABEL: str(FORMAT),
        }
        return {"name": name, "labels": {"app.kubernetes.io/managed-by": "deskbox"} | ours | (labels or {})}


def is_known_format(metadata: dict[str, Any]) -> bool:
    return metadata.get("labels", {}).get(FORMAT_LABEL) in map(str, range(1, FORMAT + 1))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Page:
    """One box's. Each thing is written here before anything depends on it, so a crash loses nothing."""

    claim: str | None = None
    claim_mb: int = 0
    has_files: bool = False
    """A pod has run on its claim, so another claim will not do."""
    pod: str | None = None
    run: dict[str, Any] = dataclasses.field(default_factory=dict)
    """What its last start gave it, the pod's keys among that."""
    may_be_paused: bool = False
    disk_bytes: int = 0
    """As last measured."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**StateFile(folder / _FILE, FORMAT).read() or {})

    @classmethod
    async def change(cls, folder: Path, **changes: Any) -> Self:
        before = cls.read(folder)
        if (changed := dataclasses.replace(before, **changes)) != before:
            await asyncio.to_thread(StateFile(folder / _FILE, FORMAT).save, dataclasses.asdict(changed))
        return changed
