"""A folder with checkpoints, and no server."""

import os
import stat
import subprocess
from pathlib import Path

import pytest

from deskbox.projects.checkpoints.history import History


class Project:
    def __init__(self, home):
        self.path, self.database = home / "project", home / "store" / "history.db"
        self.path.mkdir()
        self.history = None
        self.reopen()

    def reopen(self, max_bytes=1 << 30):
        if self.history:
            self.history.close()
        self.history = History(str(self.path), self.database, lambda: None, history_days=7, max_bytes=max_bytes)

    def run(self, script, *boxes):
        subprocess.run(["bash", "-ec", script], cwd=self.path, check=True)
        return self.history.checkpoint(boxes, script)

    def save(self, name, data, *boxes):
        (self.path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return self.history.checkpoint(boxes)

    def undo(self, box="a", since=None, under=(), **options):
        since = self.history.last_run(box) if since is None else since
        return self.history.undo(box, self.history.plan(box, since, under, **options)).done

    def text(self, name):
        return (self.path / name).read_text()

    @property
    def stored(self):
        return self.database.stat().st_size


def tree(top):
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else os.readlink(path) if stat.S_ISLNK(mode) else None
            found[str(path.relative_to(top))] = (mode, content)
    return found


@pytest.fixture
def project(tmp_path):
    made = Project(tmp_path.resolve())
    yield made
    made.history.close()
