"""A program on a person's terminal works on the project as any command does."""

import contextlib

from ...support.git import git
from ...support.person import Pty
from ...support.server import ok

COMMIT = "git -c user.name=Box -c user.email=box@example.test commit -q"


def test_its_changes_are_the_box_s_and_its_commits_have_arrived_when_it_ends(server, tmp_path):
    folder = tmp_path.resolve() / "project"
    (folder / "src").mkdir(parents=True)
    (folder / "src/main.py").write_text("first\n")
    git(folder, "init", "-qb", "main")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "first")
    box = server.create(mounts=[{"source": str(folder), "target": "/workspace"}])
    # It works after more than the second that a key counts for.
    script = f"pwd; sleep 1.5; echo second > main.py; {COMMIT} -am second"
    with contextlib.closing(Pty([*server.program, "exec", "-it", "--", script], server.env, folder / "src")) as person:
        assert (person.wait(), person.received) == (0, b"/workspace/src\r\n")
    assert git(folder, "log", "--format=%s").split() == ["second", "first"]
    (folder / "mine").write_text("the person's\n")
    ok(box.post("/undo"))
    assert ((folder / "src/main.py").read_text(), (folder / "mine").exists()) == ("first\n", True)
