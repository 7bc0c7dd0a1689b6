"""Patches for random changes, against the real `git apply`."""

import os
import random
import stat
import subprocess

import pytest

from deskbox.projects.changes import FileChange
from deskbox.projects.diffs.entries import Rules, arrange
from deskbox.projects.files.folder import parents
from tests.support.diffs import FILE, FOLDER, file, pages_of

NAMES = ["a", "b", "c d", "é", 'q"\\', "new\nline", "tab\t", "\udcff", " lead", "trail ", "-", "b c b"]
LINES = [b"one\n", b"two\n", b"\n", b"crlf\r\n", b"cr\r", b"--- a/x\n", b"\\ odd\n", b"space \n", "ñ\n".encode()]


def any_file(chance):
    text = b"".join(chance.choice([*LINES, b"%d\n" % n]) for n in range(chance.randrange(40)))
    content = chance.choice([text, text, text, text + b"no end", b"", text + b"\xe9\n", chance.randbytes(200) + b"\0"])
    link = (stat.S_IFLNK, chance.choice([b"nowhere", b"../up", b"\xfe", b"two\nlines"]))
    return chance.choice([(FILE, content)] * 3 + [(FILE | 0o111, content), link])


def put(chance, files, content):
    path = "/".join(chance.choices(NAMES[: chance.choice([2, len(NAMES)])], k=chance.randint(1, 3)))
    for other in [each for each in files if each in parents(path) or path in parents(each)]:
        del files[other]
    files[path] = content


def changed(chance, old):
    new = dict(old)
    for path in chance.sample(sorted(old), len(old) * 2 // 3):
        if path not in new:
            continue
        mode, data = new.pop(path)
        at = chance.randrange(len(data) + 1)
        edited = (mode, data[:at] + chance.choice(LINES) + data[at + chance.randrange(9) :])
        chmodded = (mode ^ 0o111 if stat.S_ISREG(mode) else mode, chance.choice([data, edited[1]]))
        content = chance.choice([edited, edited, chmodded, any_file(chance), (mode, data)])
        match chance.choice(["stay", "stay", "move", "go"]):
            case "stay":
                new[path] = content
            case "move":
                put(chance, new, content)
    for _ in range(8):
        put(chance, new, any_file(chance))
    return new


def changes_between(old, new):
    before, after = (
        {folder: FOLDER for path in files for folder in parents(path)}
        | {path: file(data, mode) for path, (mode, data) in files.items()}
        for files in (old, new)
    )
    paths = (path for path in before | after if old.get(path) != new.get(path) or (path in before) != (path in after))
    return [FileChange(path=path, old=before.get(path), new=after.get(path)) for path in paths]


def write(folder, files):
    for path, (mode, data) in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(mode):
            os.symlink(data, folder / path)
        else:
            (folder / path).write_bytes(data)
            (folder / path).chmod(mode)


def read(folder):
    return {
        str(path.relative_to(folder)): (stat.S_IFLNK, os.fsencode(os.readlink(path)))
        if path.is_symlink()
        else (FILE | (0o111 if path.stat().st_mode & 0o100 else 0), path.read_bytes())
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 25))))
def test_git_applies_the_patch_forwards_and_in_reverse(tmp_path, seed):
    chance, old = random.Random(seed), {}
    for _ in range(30):
        put(chance, old, any_file(chance))
    new = changed(chance, old)
    pages = pages_of(arrange(changes_between(old, new), Rules()), limit=7)
    patch = "".join(change.patch or "" for page in pages for change in page.changes).encode()
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GIT_CEILING_DIRECTORIES": str(tmp_path)}
    for name, start, flags, end in (("forwards", old, [], new), ("back", new, ["-R"], old)):
        write(tmp_path / name, start)
        command = ["git", "apply", "--whitespace=nowarn", *flags]
        done = subprocess.run(command, input=patch, cwd=tmp_path / name, env=env, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b""), f"{name}: {done.stderr}\n{patch.decode()}"
        assert (name, read(tmp_path / name)) == (name, end)
