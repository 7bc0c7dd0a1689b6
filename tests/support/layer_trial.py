"""A program that compares a real overlay with a plain folder, through random changes, snapshots, merges and restores.

It needs no server, so it can take many more steps than a box could. Run it as root in a mount namespace of its own,
with a scratch folder and the seeds as its arguments.
"""

import itertools
import os
import random
import resource
import subprocess
import sys

from deskbox.runtimes.namespaces.launcher.layers.stack import Layers
from deskbox.runtimes.namespaces.launcher.overlay import mount_overlay
from deskbox.runtimes.namespaces.launcher.trees import capture
from deskbox.runtimes.namespaces.launcher.trees.diff import differences

from . import random_changes


def owner_of(entry):
    return entry.info.st_uid, entry.info.st_gid


class Trial:
    def __init__(self, folder, seed):
        self.chance, self.names = random.Random(seed), (f"{folder}/{seed}-{number}" for number in itertools.count())
        self.model, self.view, bottom = self.new_folder(), self.new_folder(), self.new_folder()
        self.start_from([bottom])

    def new_folder(self):
        os.mkdir(path := next(self.names))
        return path

    def start_from(self, chain):
        self.base, self.chain, self.manifest, self.own = chain, chain, {}, self.new_folder()
        for name in ("upper", "work"):
            os.mkdir(f"{self.own}/{name}")
        self.mount()

    def mount(self):
        mount_overlay(self.base, f"{self.own}/upper", f"{self.own}/work", self.view)

    def unmount(self):
        subprocess.run(["umount", "--no-mtab", self.view], check=True)

    def stack(self):
        return Layers().stack([f"{self.own}/upper", *self.base])

    def change(self, count):
        seed, said = self.chance.random(), []
        for folder in (self.view, self.model):
            os.chdir(folder)
            said.append(random_changes.run(seed, count))
        assert said[0] == said[1], next(pair for pair in zip(*said, strict=False) if pair[0] != pair[1])
        assert not list(differences(Layers().top([self.model]), self.stack().folder(""), [""], owner_of))

    def snapshot(self):
        self.manifest, size = capture.capture(self.stack(), self.manifest, layer := next(self.names))
        self.chain = self.chain if size is None else [layer, *self.chain]
        assert not list(differences(Layers().top(self.chain), self.stack().folder(""), [""], owner_of))

    def merge(self):
        if len(self.chain) > 2:
            count, layer = self.chance.randint(2, min(4, len(self.chain) - 1)), next(self.names)
            capture.merge(Layers().top(self.chain[:count]), Layers().top(self.chain[count:]), layer)
            self.chain = [layer, *self.chain[count:]]

    def fork(self):
        self.snapshot()
        self.unmount()
        self.start_from(self.chain)

    def restart(self):
        self.unmount()
        self.mount()

    def restore(self):
        """Gives the files of the box and of its layers new inodes."""
        self.unmount()
        for path in (self.own, *self.base):
            os.rename(path, old := next(self.names))
            subprocess.run(["cp", "-a", old, path], check=True)
        self.mount()

    def run(self):
        self.change(60)
        steps = [*[self.snapshot] * 5, *[self.fork, self.merge] * 3, self.restart, self.restore]
        for _ in range(60):
            self.chance.choice(steps)()
            self.change(self.chance.randint(0, 8))
        self.unmount()


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    os.umask(0o22)
    for each in sys.argv[2:]:
        print("seed", each, flush=True)
        if os.fork() == 0:  # layers are closed only by the exit of the job that opened them
            sys.exit(Trial(sys.argv[1], each).run())
        if os.wait()[1]:
            sys.exit(1)
