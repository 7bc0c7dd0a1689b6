"""What the agent and the person are told of the changes that reach only a live box's private copies."""

import pytest

from ...support.git import git
from ...support.server import ok, refused, text_of


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "project"
    files = dict.fromkeys((".vscode/settings.json", ".husky/pre-commit", ".envrc", "lib/.vscode/a", "data/a"), "one\n")
    for path, text in (files | {".env": "API_TOKEN=hunter2hunter2\n"}).items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    git(folder, "init", "-q")
    return folder


@pytest.fixture
def box(server, project):
    return server.create(mounts=[{"source": str(project), "target": "/w"}], workspace="/w", hide_paths=["data"])


@pytest.mark.anyio
async def test_each_tool_says_once_that_a_change_reached_only_the_copy(server, box):
    assert "Only the box's private copy of .envrc changed" in box.run("echo two > .envrc")["note"]
    assert not box.run("echo three > .envrc; touch ordinary")["note"]
    async with server.mcp() as agent:

        async def call(tool, **arguments):
            result = await agent.call_tool(tool, {"box": box.name, **arguments})
            return "\n".join(block.text for block in result.content)

        assert "copy of .vscode/new changed" in await call("WriteFile", path=".vscode/new", content="x")
        edited = await call("EditFile", path=".vscode/settings.json", oldText="one", newText="two")
        assert "copy of .vscode/settings.json changed" in edited
        assert "copy of .husky/pre-commit changed" in await call("SendTerminal", text="rm .husky/pre-commit\n")
        assert "is a placeholder" in await call("ReadFile", path=".env")
        assert text_of(await agent.call_tool("ReadFile", {"box": box.name, "path": ".envrc"})) == "three\n"


def test_what_is_written_to_a_hidden_folder_is_named_and_not_dropped(server, box):
    def unhide():
        return server.owner.patch(f"{box.path}/paths", json={"unhide": ["data"]})

    assert "never reaches the project" in box.run("echo new > data/out.csv")["note"]
    assert "in /w, what the box wrote to the hidden data" in ok(box.get("/diff", since="last_run"))["left_out"]
    assert "deskbox cp" in refused(unhide(), 409, "in_use")
    box.output("rm data/out.csv")
    ok(unhide())


def test_failures_are_explained_once_and_by_the_right_path(box):
    note = box.run("rmdir .husky .vscode; rm .envrc")["note"]
    assert ".envrc, .husky, .vscode cannot be deleted" in note
    assert box.run("rmdir lib/.vscode")["note"].startswith("lib/.vscode cannot be deleted")
    assert "This remote is a path" in box.run("git fetch ../remote.git")["note"]
    with_filter = "git -c core.attributesFile=/tmp/rules -c filter.x.clean=missing hash-object .envrc"
    assert "git filter" in box.run(f"echo '* filter=x' > /tmp/rules; {with_filter}")["note"]


def test_a_new_tree_in_a_protected_folder_is_one_line_and_is_applied_only_once_shown(server, box, project):
    box.output("mkdir .husky/_; touch .husky/_/{1..17} source")
    done = server.cli("diff", "--name-only", cwd=project)
    assert done.stdout == "added    source\nadded    .husky/_/ (protected, 17 added)\n"
    assert done.stderr.count("note: ") == 1
    assert (server.cli("apply", "--trust", cwd=project).returncode, (project / ".husky/_").exists()) == (1, False)
    done = server.cli("diff", "--name-only", ".husky/_", cwd=project)
    assert (done.stdout.count("\n"), done.stderr.count("note: each of 17 files")) == (18, 2)
    assert server.cli("apply", "--trust", cwd=project).stdout == "18 applied, 0 refused\n"
