"""The labels that mark Deskbox's own objects in a container engine or a cluster."""

import hashlib
import os
from pathlib import Path

HOME_LABEL = "deskbox.home"
BOX_LABEL = "deskbox.box"


def home_label(installation_id: str, home: Path) -> str:
    """Returns the value of HOME_LABEL.

    It depends on the path, so that a copy of the home does not take the original's newer boxes for orphans.
    """
    return f"{installation_id}-{hashlib.sha256(os.fsencode(home)).hexdigest()[:8]}"
