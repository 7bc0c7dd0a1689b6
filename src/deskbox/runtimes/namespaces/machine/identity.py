"""The files in /etc that name a box. They are a layer below its snapshots, so a fork does not inherit them."""

import os

from ....guest.shared.inodes import closing
from ...box_config import BoxConfig


def write(box: BoxConfig, hostname: str, owner: tuple[int, int]) -> None:
    etc = f"{box.folder}/identity/etc"
    os.makedirs(etc, exist_ok=True)
    os.chmod(etc, 0o755)
    os.chown(etc, *owner)
    files = {
        "hostname": f"{hostname}\n",
        "hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {hostname}\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "machine-id": f"{box.machine_id}\n",
    }
    for name, text in files.items():
        with closing(os.open(f"{etc}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)) as fd:
            os.write(fd, text.encode())
            os.fchmod(fd, 0o644)
            os.fchown(fd, *owner)
