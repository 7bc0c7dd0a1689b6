"""A program that makes seeded random changes in the current folder, and prints their outcomes and what it then holds.

Its arguments are the seed and the number of changes. Two folders with the same content get the same changes.
"""

import ctypes
import os
import random
import shutil
import stat
import sys

chance = random.Random()


def paths(folder="."):
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        yield entry.path
        if entry.is_dir(follow_symlinks=False):
            yield from paths(entry.path)


def append(path):
    with open(path, "a") as file:
        file.write(f"{chance.randrange(100)} ")


def exchange(one, other):
    if ctypes.CDLL(None, use_errno=True).renameat2(-100, one.encode(), -100, other.encode(), 2):
        raise OSError(ctypes.get_errno(), "")


def replace_folder(path):
    shutil.rmtree(path)
    os.mkdir(path)


def change():
    found = list(paths())
    folders, files = [*filter(os.path.isdir, found)], [*filter(os.path.isfile, found)]
    folder, file, anything = (chance.choice(each or ["none"]) for each in (folders, files, found))
    new = f"{chance.choice(['.', '.', *folders])}/{chance.choice('abcd')}"
    action, *arguments = chance.choice(
        [
            *[(os.mkdir, new), (os.rename, folder, new), (os.link, file, new)] * 4,
            *[(append, new), (append, file)] * 2,
            *[(os.rename, anything, new), (exchange, folder, anything), (os.unlink, anything)],
            *[(os.chmod, anything, chance.choice([0o700, 0o755])), (os.symlink, "nowhere/x", new)],
            (chance.choice([shutil.rmtree, replace_folder, os.rmdir]), folder),
        ]
    )
    try:
        action(*arguments)
    except OSError as error:
        arguments.append(os.strerror(error.errno))
    return f"{action.__name__} {arguments}"


def describe():
    first_names = {}
    for path in paths():
        info = os.lstat(path)
        details = ""
        if stat.S_ISREG(info.st_mode):
            with open(path) as file:
                details = info.st_nlink, first_names.setdefault((info.st_dev, info.st_ino), path), file.read()
        yield f"{path} {stat.filemode(info.st_mode)} {details}".strip()


def run(seed, count):
    chance.seed(seed)
    return [*describe(), *(change() for _ in range(count)), *describe()]


if __name__ == "__main__":
    os.umask(0o22)
    print(*run(sys.argv[1], int(sys.argv[2])), sep="\n")
