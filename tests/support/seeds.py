"""Copies of one server's guest kit and host image for the next new home, since building them is a third of a start.

A server checks what it finds against its own inputs, so a copy that does not suit it is only deleted.
"""

import os
import shutil
import subprocess


class Seeds:
    def __init__(self, folder):
        self._folder = folder
        # The files of a host image belong to the boxes' root, so only the machine's root can copy them faithfully.
        self._caches = ("kits", "host-images") if os.geteuid() == 0 else ("kits",)

    def plant(self, home):
        if self._folder.exists():
            home.mkdir(parents=True)
            _copy([self._folder / name for name in self._caches], home)

    def collect(self, home):
        """Keeps the builds of a server that has just started, unless they are the ones that it was given."""
        caches = [home / name for name in self._caches]
        if all(cache.exists() for cache in caches) and self._builds(home) != self._builds(self._folder):
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir()
            _copy(caches, self._folder)

    def _builds(self, folder):
        return {build.name for name in self._caches for build in folder.glob(f"{name}/*")}


def _copy(sources, folder):
    # Not hard links, through which a test that changes an owner or a file would reach every other home.
    subprocess.run(["cp", "-a", *sources, folder], check=True)
