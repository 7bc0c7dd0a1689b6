"""The README's examples, run as they are written."""

from ..support import roots
from ..support.docs import PAGES, blocks, commands
from ..support.real_agents import AGENTS
from ..support.sdk import run_script
from ..support.server import ok


def test_the_readmes_examples_work(new_server):
    """Debian stands in for the image, which is on Docker Hub. Other tests have `attach` and the real agents."""
    server = new_server(env={"BROWSER": "true"}).start()
    ok(server.owner.post("/v1/images/import?name=python:3.12", content=roots.debian().read_bytes()))
    assert server.cli("run", "--", "touch", "made").returncode == 0  # what the agent would have done
    steps = [
        words for words in commands(PAGES[0]) if words[0] not in ("serve", "attach") and not AGENTS.keys() & words[1:2]
    ]
    said = {words[0]: server.cli(*words, *["--yes"] if words == ["undo"] else []) for words in steps}
    assert {name: done.stdout + done.stderr for name, done in said.items() if done.returncode} == {}
    assert ("made" in said["diff"].stdout, (server.workspace / "made").exists()) == (True, False)
    assert "Linux scratch" in said["exec"].stdout
    (script := server.folder / "example.py").write_text("".join(blocks(PAGES[0], "python")))
    assert run_script(server, script).startswith("Linux ")
