"""The folder through which boxes see copies of the machine's agents, read-only and stored once."""

from pathlib import Path

MOUNT_POINT = "/run/deskbox-programs"


def cache_folder(home: Path) -> Path:
    folder = home / "programs"
    folder.mkdir(exist_ok=True)
    folder.chmod(0o755)
    return folder
