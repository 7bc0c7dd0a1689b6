"""The labels that mark Deskbox's own objects in a container engine or a cluster."""

import hashlib
import os
from pathlib import Path

HOME_LABEL = "deskbox.home"
BOX_LABEL = "deskbox.box"


def home_label(installation_id: str, home: Path) -> str:
    """Returns HOME_LABEL's value. It includes the path, so a copy of the home never sweeps the original's boxes."""
    return f"{installation_id}-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
