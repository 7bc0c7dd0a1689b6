"""Helpers that change a box's mounts, and test what it may write in one."""

SET_ID_CALLS = """
import os, stat
fd = os.open("a", os.O_CREAT | os.O_WRONLY, 0o4644)
os.write(fd, b"written")
os.fchmod(fd, 0o6700)
os.mknod("b", stat.S_IFREG | 0o4644)
os.chmod(f"/proc/self/fd/{os.open('b', os.O_PATH)}", 0o4600)
folder = os.open(".", os.O_RDONLY)
os.mkdir("d")
os.chdir("/")
os.open("c", os.O_CREAT, 0o2662, dir_fd=folder)
os.chmod("d", 0o2775, dir_fd=folder)
"""


def change(box, **body):
    return box.request("PATCH", "/mounts", json=body)


def mount(box, source, target, **options):
    return change(box, add=[{"source": str(source), "target": target, **options}])


def targets(box):
    return [each["target"] for each in box.get().json()["mounts"]]
