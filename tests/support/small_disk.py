"""A small file system that a test can really fill. It exists only in a mount namespace of the test's own."""

import contextlib
import ctypes
import errno
import itertools
import os
import shutil
import subprocess

from .beds import need_programs, need_root
from .server import SYSTEM_PATH

_CLONE_NEWNS = 0x20000

_libc = ctypes.CDLL(None)


def _run(*argv):
    subprocess.run(list(map(str, argv)), env={"PATH": SYSTEM_PATH}, check=True)


@contextlib.contextmanager
def private_mounts():
    """Moves this thread, and so the processes that it starts, into a new mount namespace during the block."""
    need_root()
    with open("/proc/thread-self/ns/mnt") as original, contextlib.chdir("."):
        assert _libc.unshare(_CLONE_NEWNS) == 0
        try:
            _run("mount", "--make-rslave", "/")
            yield
        finally:
            # Threads that were started meanwhile share this one's root and current folder, which `setns` refuses.
            assert _libc.unshare(_CLONE_NEWNS) == 0
            assert _libc.setns(original.fileno(), _CLONE_NEWNS) == 0


class SmallDisk:
    """An ext4 file system at `path`. Create it within `private_mounts`."""

    def __init__(self, path, megabytes):
        need_programs("mkfs.ext4")
        self.path, self._filler, image = path, path / "filler", path.with_suffix(".img")
        self._names = itertools.count()
        path.mkdir(parents=True, exist_ok=True)
        _run("mkfs.ext4", "-q", "-m0", "-b4096", "-i65536", "-I256", image, f"{megabytes}M")
        _run("mount", "-o", "loop,nobarrier,noinit_itable", image, path)
        image.unlink()

    @property
    def free_mb(self):
        return shutil.disk_usage(self.path).free >> 20

    @property
    def free_inodes(self):
        return os.statvfs(self.path).f_favail

    def fill(self, what="space"):
        """Takes all the `space` or `inodes` that are left, as another program would."""
        self._filler.mkdir(exist_ok=True)
        with _until_full():
            while what == "inodes":
                (self._filler / str(next(self._names))).touch()
        if what == "space":
            with (self._filler / "large").open("ab") as file:
                os.fsync(file.fileno())  # ext4 reuses freed blocks only after a commit
                for step in (16 << 20, 256 << 10, 4096):
                    with _until_full():
                        while True:
                            os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, step)

    def empty(self):
        shutil.rmtree(self._filler)


@contextlib.contextmanager
def _until_full():
    try:
        yield
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise
