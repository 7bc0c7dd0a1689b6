"""The programs in examples/, and the pytest fixtures. many_tasks.py is run by test_client_processes.py."""

import subprocess
import sys
from pathlib import Path

from ..support.beds import DEADLINE, need
from ..support.code import box_python_matches
from ..support.e2b import variables_for
from ..support.sdk import run_script
from ..support.server import ok

EXAMPLES = Path(__file__).parents[2] / "examples"


def boxes(server):
    return [box for box in ok(server.owner.get("/v1/boxes"))["boxes"] if box["name"] != "default"]


def test_the_examples_of_commands_files_and_forks(server):
    remote = {"DESKBOX_URL": server.url, "DESKBOX_TOKEN": server.agent_token}
    assert run_script(server, EXAMPLES / "run_tests.py", env=remote) == "Before: FAILED (failures=1)\nAfter: OK\n"
    assert sorted(run_script(server, EXAMPLES / "forks.py").splitlines()) == [
        "The base still has ['10', '9', '100']",
        "sort -n numbers gives ['9', '10', '100']",
        "sort -rn numbers gives ['100', '10', '9']",
        "sort numbers gives ['10', '100', '9']",
    ]
    assert boxes(server) == []


def test_the_example_of_the_interpreter(server):
    need(box_python_matches(server.create()), "a python3 in /usr/bin, with pip, of the tests' own version")
    table, error = run_script(server, EXAMPLES / "interpreter.py").splitlines()
    assert (table, "AttributeError" in error) == ("[['pear', 8], ['plum', 4]]", True)
    assert (server.workspace / "sales.png").read_bytes().startswith(b"\x89PNG")


def test_the_example_for_e2bs_sdk(server):
    assert run_script(server, EXAMPLES / "e2b_sdk.py", env=variables_for(server)) == "Hello from E2B's SDK\n"


def test_the_fixtures_delete_their_boxes_but_for_a_failed_tests_when_asked(server, tmp_path):
    failing = (
        "\n\n@pytest.mark.deskbox(name='wreck')\ndef test_fails(deskbox_box):\n    assert deskbox_box.run('false').ok\n"
    )
    (tmp_path / "test_mine.py").write_text((EXAMPLES / "test_with_a_box.py").read_text() + failing)
    argv = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "deskbox", "--deskbox-keep-failed"]
    env = server.env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    said = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=DEADLINE).stdout
    assert ("1 failed, 2 passed" in said, "Box wreck is kept" in said) == (True, True), said
    assert [(box["name"], box["labels"]) for box in boxes(server)] == [
        ("wreck", {"pytest": "test_mine.py::test_fails"})
    ]
