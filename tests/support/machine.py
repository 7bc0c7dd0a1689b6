"""A stand-in for a machine whose packages change: a mount namespace with its own dpkg database and /usr/local."""

import subprocess
from pathlib import Path

from . import ordinary_user
from .server import Server

# Only a real file system can be id-mapped, and an ordinary user cannot stack a folder that has a mount in it.
_OWN_FILES = {
    "root": "mount --bind local /usr/local",
    "many": "mkdir work && mount -t overlay -o lowerdir=/usr,upperdir=local,workdir=work overlay /usr",
}


class Machine:
    """`server` is `root`, or `many` for an ordinary user with subordinate ids."""

    def __init__(self, folder: Path, server):
        self.folder = folder
        script = "mkdir local && cp -a /var/lib/dpkg . && mount --bind dpkg /var/lib/dpkg"
        argv = ["unshare", "--mount", "sh", "-c", f"{script} && {_OWN_FILES[server]} && echo ready && exec cat"]
        self._holder = subprocess.Popen(argv, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"ready\n"
        self.server = Server(folder / "server")
        self._prefix = ["nsenter", "--mount", f"--target={self._holder.pid}", "env", "-C", str(self.server.workspace)]
        as_user = [] if server == "root" else ordinary_user.prefix(server, self.server.folder)
        self.server.prefix = self._prefix + as_user

    def close(self):
        self.server.close()
        self._holder.communicate()

    def run(self, *argv):
        return subprocess.run([*self._prefix, *map(str, argv)], check=True, stdout=subprocess.PIPE, text=True).stdout

    def dpkg(self, *args):
        """Runs dpkg on the stand-in. Give it only packages whose files are all in /usr/local."""
        self.run("dpkg", "--log=/dev/null", "--no-triggers", "--force-depends", *args)

    def build(self, name, version, files=None, fields="", postinst=None):
        """Builds a package, and returns its path."""
        root = self.folder / f"{name}-{version}"
        control = f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: test\n"
        scripts = {"DEBIAN/postinst": f"#!/bin/sh\n{postinst}\n"} if postinst else {}
        for path, text in {"DEBIAN/control": control + fields, **scripts, **(files or {})}.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text(text)
            (root / path).chmod(0o755)
        archive = self.folder / f"{name}_{version}.deb"
        subprocess.run(
            ["dpkg-deb", "--root-owner-group", "-Znone", "-b", root, archive], check=True, capture_output=True
        )
        return archive
