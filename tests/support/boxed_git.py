"""A repository of the person's and a box's view of it, without a server. Bubblewrap mounts what a runtime would."""

import os
import shutil
import subprocess

from deskbox.projects.git.exchange import GitSync
from deskbox.projects.git.personal import SystemSettings
from deskbox.projects.git.repositories import Repositories
from deskbox.runtimes import Mount

SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", "/etc/passwd")
PERSONAL_SETTINGS = """
[user]
    name = Person
    email = person@example.test
[init]
    defaultBranch = main
[protocol "file"]
    allow = always
"""
COMMIT = 'commit() { echo "${2:-$1}" > "$1" && git add "$1" && git commit -qm "${2:-$1}"; }\n'
FAILS = 'fails() { if "$@"; then return 1; fi; }\n'


def shell(script, prefix=(), **options):
    """Returns a script's output. In it, `commit FILE [TEXT]` commits a file, and `fails COMMAND` asserts."""
    done = subprocess.run([*prefix, "sh", "-ec", COMMIT + FAILS + script], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
    return done.stdout.rstrip("\n")


class Project:
    def __init__(self, root, monkeypatch):
        self.root, self.path, self.home = root, root / "project", root / "home"
        self._boxes = []
        self.home.mkdir()
        self.path.mkdir()
        (self.home / ".gitconfig").write_text(PERSONAL_SETTINGS)
        monkeypatch.setenv("HOME", str(self.home))
        monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
            monkeypatch.delenv(name, raising=False)

    def run(self, script):
        return shell(script, cwd=self.path)

    def box(self, folder=".", **options):
        self._boxes.append(BoxedGit((self.path / folder).resolve(), self.root / f"box{len(self._boxes)}", **options))
        return self._boxes[-1]

    def close(self):
        for box in self._boxes:
            box.repositories.close()


class BoxedGit:
    def __init__(self, source, state, *, dot_gits=(".git",), follows=True, history_days=7, carries_over=True, **mode):
        self.mount = Mount(source=str(source), target=str(source), **mode)
        self.state, self.dot_gits = state, dot_gits
        self.work_tree = state / "copy" if self.mount.review else source
        if self.mount.review:
            shutil.copytree(source, self.work_tree, ignore=shutil.ignore_patterns(".git"))
        self._options = {"box": state.name, "follows": follows, "history_days": history_days}
        self._settings = SystemSettings(self.mount, state / "settings", carries_over=carries_over)
        self.repositories, self.last = None, GitSync()
        self.restart()

    def restart(self):
        if self.repositories:
            self.repositories.close()
        state, work_tree = self.state / "git", str(self.work_tree)
        self.repositories = Repositories(self.mount, state, lambda: None, work_tree=work_tree, **self._options)
        self.layout = self.repositories.prepare(self.dot_gits, look_above=True)

    def sync(self):
        self.last = self.repositories.sync() if self.repositories.has_changes else GitSync()
        if self.last.layout_changed:
            self.layout = self.repositories.prepare(self.dot_gits, look_above=True)
        return self.last

    @property
    def notices(self):
        return " ".join(self.last.notices)

    def run(self, script):
        """Runs a script as a box's command, with an exchange before it and after it."""
        before = self.sync()
        output = self.run_unsynced(script)
        after = self.sync()
        after.notices = [*before.notices, *after.notices, *self.repositories.take_current_notices()]
        return output

    def run_unsynced(self, script):
        mount, layout = self.mount, self.layout
        own = Mount(source=str(self.work_tree), target=mount.target, read_only=mount.read_only, covers=layout.covers)
        words = ["bwrap", "--dev", "/dev", "--tmpfs", "/tmp", "--proc", "/proc", "--chdir", mount.target]
        words += [word for path in SYSTEM for word in ("--ro-bind-try", path, path)]
        self._settings.update()
        words += ["--symlink", f"{self._settings.mount.target}/config", "/etc/gitconfig"]
        for each in filter(None, (layout.above, own, *layout.mounts, self._settings.mount)):
            words += ["--ro-bind" if each.read_only else "--bind", each.source, each.target]
            for cover in each.covers:
                words += ["--ro-bind" if cover.read_only else "--bind", cover.source, f"{each.target}/{cover.path}"]
        return shell(script, words, env={"PATH": os.defpath, "HOME": "/tmp"})

    def apply(self):
        self.last = self.repositories.apply(self.repositories.pending())
        return self.last
