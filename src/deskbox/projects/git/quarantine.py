"""The server's own git directory for one repository of one box. Whatever comes from the box is examined here."""

import contextlib
import errno
import functools
import hashlib
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO

from ...runtimes import apparmor
from ..files.folder import Folder, Stamp, ignore_vanished, stamp_of
from . import settings
from .command import TRANSFER_TIMEOUT_SECONDS, Git, GitError
from .location import Location

_OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}([0-9a-f]{24})?|pack/[a-z]+-[0-9a-f]+\.pack")
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache")
_MAX_MEMORY = 8 << 30
# No chunk of this size inflates to more than about 16 MB.
_CHUNK = 1 << 14
_SMALL_BYTES, _BLOB_TYPE = 1 << 20, 3


class Quarantine:
    """It has a checked copy of the box's own objects, and borrows the machine's and those in `held`."""

    def __init__(self, path: Path, location: Location, box_git_dir: Path, held: Path) -> None:
        self.path, self._location, self._box_git_dir, self._held = path, location, box_git_dir, held
        self.name = hashlib.sha256(os.fsencode(path)).hexdigest()[:12]
        self.no_object = "0" * len(self.hash_of(b"").hex())
        self._damaged: dict[str, Stamp] = {}
        stores = [*location.object_stores, str(held)]
        for folder in ("refs", "tree", "objects/info", "objects/pack"):
            (path / folder).mkdir(parents=True, exist_ok=True)
        protections = [("core.protecthfs", "true"), ("core.protectntfs", "true")]
        (path / "config").write_bytes(settings.render([*location.format_settings, *protections]))
        (path / "HEAD").write_text("ref: refs/heads/none\n")
        (path / "objects/info/alternates").write_bytes(os.fsencode("".join(f"{store}\n" for store in stores)))
        env = {"GIT_DIR": str(path), "GIT_WORK_TREE": f"{path}/tree", "GIT_CONFIG_NOSYSTEM": "1", "HOME": str(path)}
        views = [
            *(word for store in stores for word in ("--ro-bind-try", store, store)),
            "--bind",
            str(path),
            str(path),
        ]
        self.git = Git(f"{path}/tree", env, wrapper=[*_sandbox(), *views] if _sandbox() else ())

    @property
    def empty_tree(self) -> str:
        return self.hash_of(b"tree 0\0").hex()

    def hash_of(self, data: bytes | bytearray) -> bytes:
        return hashlib.new(self._location.object_format, data).digest()

    def set_shallow(self, commits: Collection[str]) -> None:
        (self.path / "shallow").unlink(missing_ok=True)
        if commits:
            (self.path / "shallow").write_text("".join(f"{commit}\n" for commit in commits))

    def collect(self) -> None:
        """Makes the copy of the box's objects current. An object gets in only under the name that its content has."""
        with Folder(self._box_git_dir) as box, Folder(self.path) as own:
            present, wanted = set(_object_files(own)), _object_files(box)
            for name in wanted:
                if name not in present and self._damaged.get(name) != (stamp := stamp_of(box.stat(f"objects/{name}"))):
                    try:
                        with ignore_vanished(), box.open(f"objects/{name}") as file:
                            (self._take_pack if name.endswith(".pack") else self._take_loose)(name, file)
                    except (zlib.error, ValueError):
                        self._damaged[name] = stamp
            for name in present.difference(wanted):
                for suffix in (".idx", ".rev", ".pack") if name.endswith(".pack") else ("",):
                    (self.path / "objects" / name).with_suffix(suffix).unlink(missing_ok=True)

    @contextlib.contextmanager
    def pack(self, wanted: Collection[str], known: Collection[str], *, is_partial: bool) -> Iterator[IO[bytes]]:
        """Yields a pack of all that `wanted` needs and `known` does not. Raises GitError if an object is missing."""
        revisions = "".join([*(f"{each}\n" for each in wanted), *(f"^{each}\n" for each in known)])
        options = ["--revs", "--stdout", "--quiet", "--delta-base-offset", "--no-use-bitmap-index"]
        with tempfile.TemporaryFile(dir=self.path, buffering=0) as file:
            options += ["--missing=allow-any"] if is_partial else []
            self.git.run(
                "pack-objects", *options, stdin=revisions.encode(), stdout=file, timeout=TRANSFER_TIMEOUT_SECONDS
            )
            file.seek(0)
            yield file

    def pack_of_blobs(self, names: Collection[str]) -> bytes | None:
        """Returns a pack of these objects without starting git, if they are all loose blobs, and small in sum."""
        pack, room = bytearray(b"PACK" + (2).to_bytes(4) + len(names).to_bytes(4)), _SMALL_BYTES
        for name in names:
            file, stream = self.path / "objects" / name[:2] / name[2:], zlib.decompressobj()
            if not file.exists() or file.stat().st_size > room:
                return None
            header, _, content = stream.decompress(file.read_bytes(), room).partition(b"\0")
            if not stream.eof or header != b"blob %d" % len(content):
                return None
            room -= len(content)
            byte, rest = _BLOB_TYPE << 4 | len(content) & 15, len(content) >> 4
            while rest:
                pack.append(byte | 128)
                byte, rest = rest & 127, rest >> 7
            pack += bytes([byte]) + zlib.compress(content, 0)
        return bytes(pack) + self.hash_of(pack)

    def hold(self, pack: IO[bytes]) -> None:
        """Adds a pack to the objects that the box borrows from the server, which neither side's `git gc` can drop."""
        if not int.from_bytes(os.pread(pack.fileno(), 4, 8)):
            return
        draft = self.path / "held.pack"
        files = [draft.with_suffix(suffix) for suffix in (".pack", ".idx", ".rev")]
        for file in files:
            file.unlink(missing_ok=True)
        name = self.git.run("index-pack", "--stdin", str(draft), stdin=pack, timeout=TRANSFER_TIMEOUT_SECONDS).split()[
            -1
        ]
        for file in files[:2]:
            file.chmod(0o444)
            file.replace(self._held / "pack" / f"pack-{name.decode()}{file.suffix}")

    def commits(self, names: Collection[str]) -> set[str]:
        """Returns the commits that these objects are or, as tags, lead to. Missing ones are left out."""
        return {
            name
            for name, kind in object_types(self.git, [f"{name}^{{}}" for name in names]).items()
            if kind == "commit"
        }

    def beyond(self, tips: Collection[str], known: Collection[str]) -> tuple[set[str], set[str]]:
        """Returns the commits that only `tips` reach, and their parents that `known` reaches too."""
        revisions = "".join([*(f"{each}\n" for each in tips), *(f"^{each}\n" for each in known)])
        lines = self.git.text("rev-list", "--boundary", "--ignore-missing", "--stdin", stdin=revisions).split()
        return {line for line in lines if line[0] != "-"}, {line[1:] for line in lines if line[0] == "-"}

    def _take_pack(self, name: str, file: IO[bytes]) -> None:
        draft = self.path / "new.pack"
        for suffix in (".pack", ".idx", ".rev"):
            draft.with_suffix(suffix).unlink(missing_ok=True)
        try:
            self.git.run("index-pack", "--stdin", str(draft), stdin=file, timeout=TRANSFER_TIMEOUT_SECONDS)
        except GitError as error:
            if os.strerror(errno.ENOSPC) in str(error):
                raise
            raise ValueError(name) from None
        for suffix in (".idx", ".pack"):
            draft.with_suffix(suffix).replace((self.path / "objects" / name).with_suffix(suffix))

    def _take_loose(self, name: str, file: IO[bytes]) -> None:
        draft, target = self.path / "new-object", self.path / "objects" / name
        digest, stream = hashlib.new(self._location.object_format), zlib.decompressobj()
        deadline = time.monotonic() + TRANSFER_TIMEOUT_SECONDS
        with draft.open("wb") as copy:
            while not stream.eof and time.monotonic() < deadline and (chunk := file.read(_CHUNK)):
                copy.write(chunk)
                digest.update(stream.decompress(chunk))
        if not stream.eof or digest.hexdigest() != name.replace("/", ""):
            raise ValueError(name)
        target.parent.mkdir(exist_ok=True)
        draft.replace(target)


def is_line(git: Git, *commits: str | None) -> bool:
    """Returns whether each of these commits is an ancestor of the next. The first may be None."""
    try:
        for older, newer in itertools.pairwise(commits[1:] if commits[0] is None else commits):
            git.run("merge-base", "--is-ancestor", str(older), str(newer))
    except GitError:
        return False
    return True


def object_types(git: Git, names: Collection[str]) -> dict[str, str]:
    """Returns the type of each of these objects that exists."""
    query = "".join(f"{name}\n" for name in names)
    lines = git.text("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)", stdin=query) if names else ""
    return {name: kind for name, kind in map(str.split, lines.splitlines()) if kind != "missing"}


def _object_files(git_dir: Folder) -> list[str]:
    """Lists the packs last, as `git gc` writes a pack before it deletes the loose objects."""
    names = []
    with ignore_vanished(), git_dir.opened("objects") as fd:
        for folder in sorted(os.listdir(fd), key=len):
            with ignore_vanished(), git_dir.opened(f"objects/{folder}") as inner:
                names += [f"{folder}/{name}" for name in os.listdir(inner)]
    return list(filter(_OBJECT_FILE.fullmatch, names))


@functools.cache
def _sandbox() -> Sequence[str]:
    """Returns the start of a command that shows git only the system's programs, or nothing where that does not work."""
    bwrap, git = shutil.which("bwrap"), shutil.which("git")
    if sys.platform != "linux" or not bwrap or not git:
        return ()
    # Root reads the objects of other users, for which it must stay in their user namespace.
    rights = ("--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE") if os.geteuid() == 0 else ("--unshare-user",)
    command = [
        *((prlimit, f"--data={_MAX_MEMORY}") if (prlimit := shutil.which("prlimit")) else ()),
        *apparmor.wrapper(),
        *(bwrap, *rights, "--unshare-net", "--unshare-pid", "--unshare-ipc", "--new-session", "--die-with-parent"),
        *("--dev-bind", os.devnull, os.devnull, "--dev-bind", "/dev/urandom", "/dev/urandom"),
        *(word for path in _SYSTEM for word in ("--ro-bind-try", path, path)),
    ]
    try:
        subprocess.run([*command, git, "version"], capture_output=True, check=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return ()
    return command
