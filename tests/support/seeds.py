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
        if builds := self._builds(self._folder):
            home.mkdir(parents=True)
            _copy(self._folder, builds, home).check_returncode()

    def collect(self, home):
        """Keeps the builds of a server that has just started, unless they are the ones that it was given."""
        builds = self._builds(home)
        if all((home / name).exists() for name in self._caches) and builds != self._builds(self._folder):
            shutil.rmtree(self._folder, ignore_errors=True)
            self._folder.mkdir()
            # The server deletes a build as soon as a change to the machine outdates it, also during the copy.
            if _copy(home, builds, self._folder).returncode or builds != self._builds(home):
                shutil.rmtree(self._folder)

    def _builds(self, folder):
        """Leaves out the drafts, which the server is still writing or deleting."""
        found = (build for name in self._caches for build in folder.glob(f"{name}/*"))
        return {build.relative_to(folder) for build in found if build.suffix != ".draft"}


def _copy(source, builds, target):
    # Not hard links, through which a test that changes an owner or a file would reach every other home.
    return subprocess.run(["cp", "-a", "--parents", *builds, target], cwd=source)
