"""A branch's box and its run, for a person who is not root, and across a crash of the server."""

import signal

import pytest

from ..api.projects.test_git_in_boxes import open_folder  # noqa: F401
from ..support import ordinary_user
from ..support.beds import eventually, need_root
from ..support.boxed_git import COMMIT, PERSONAL_SETTINGS, shell
from ..support.server import Box, ok


@pytest.mark.parametrize("is_root_server", [True, False], ids=["root's server", "the person's server"])
def test_work_comes_back_and_is_undone(new_server, tmp_path, open_folder, is_root_server):  # noqa: F811
    need_root()
    uid, folder = ordinary_user.UID, open_folder
    server = new_server(prefix=() if is_root_server else ordinary_user.prefix("many", tmp_path))
    (server.user_home / ".gitconfig").write_text(f"{PERSONAL_SETTINGS}[safe]\ndirectory = *\n")

    def person(script):
        return shell(script, cwd=folder, env={"PATH": server.env["PATH"], "HOME": str(server.user_home)})

    person(f"git init -q; commit first; git config user.name A; git config user.email a@b; chown -R {uid}:{uid} .")
    project = server.start().create(mounts=[{"source": str(folder)}], workspace=str(folder), user="user")
    box = Box(server, ok(project.post("/branches", branch="work"))["box"])
    ok(box.post("/runs/begin"))
    process = box.start(f"{COMMIT}commit a; echo; read line; commit b; echo c | sudo tee c", keep_stdin_open=True)

    if is_root_server:  # an ordinary user's next server restarts the boxes that mount a repository
        server.stop(signal.SIGKILL)
        server.start()
    ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
    assert box.finish(process)["process"]["exit_code"] == 0
    eventually(lambda: person("git log -1 --format=%s work") == "b")
    assert ok(box.post("/branch/finish"))["commit_count"] == 3
    assert [each["path"] for each in ok(box.post("/runs/end"))["files"]] == ["a", "b", "c"]
    assert ok(box.post("/undo"))["is_complete"]
    assert box.output("ls; git status -s") == person("git log --format=%s work") == "first"
    assert person(f"find .git ! -uid {uid}") == ""
