"""The files in /etc that name a box. They are a layer below its snapshots, so a fork does not inherit them."""

import os

from ...box_config import BoxConfig


def write(box: BoxConfig, hostname: str, owner: tuple[int, int]) -> None:
    etc = box.folder / "identity/etc"
    etc.mkdir(parents=True, exist_ok=True)
    files = {
        etc / "hostname": f"{hostname}\n",
        etc / "hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}\n",
        etc / "resolv.conf": "nameserver 127.0.0.1\n",
        etc / "machine-id": f"{box.machine_id}\n",
    }
    for path, text in files.items():
        path.write_text(text)
    for path, mode in ((etc, 0o755), *((path, 0o644) for path in files)):
        path.chmod(mode)
        os.chown(path, *owner)
