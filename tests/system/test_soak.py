"""The short form of `make soak`."""

import importlib.util
import re
import subprocess

import pytest

from soak import chaos, parsers, project, routes

from ..support.beds import need, need_programs
from ..support.builds import CHECKOUT


@pytest.fixture(scope="module")
def fuzzed():
    """Each target's exit code and output."""
    need(importlib.util.find_spec("atheris"), "atheris, which is built for x86-64 Linux")
    argv = parsers.command(",".join(parsers.TARGETS), 2000, seed=1)
    said = subprocess.run(argv, cwd=CHECKOUT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    parts = re.split(r"\nEXIT (\w+) (\S+)\n", said)
    assert len(parts) == 3 * len(parsers.TARGETS) + 1, said[-3000:]
    return dict(zip(parts[1::3], zip(map(int, parts[2::3]), parts[:-1:3], strict=True), strict=True))


@pytest.mark.timeout(600)  # the first waits for them all
@pytest.mark.parametrize("name", parsers.TARGETS)
def test_a_parser_holds_whatever_the_fuzzer_feeds_it(fuzzed, name):
    code, output = fuzzed[name]
    assert code == 0, output[-5000:]
    assert "Done 2000 runs" in output


def test_kills_lose_no_write_repeat_no_command_and_leave_nothing(tmp_path):
    need_programs("chromium")
    report = chaos.soak(tmp_path, seed=1, operations=1200, clients=6, operations_per_kill=60)
    assert report["killed"].keys() >= {"server", "guest"}


def test_two_boxes_and_kills_lose_no_commit_and_no_edit_of_the_persons(tmp_path):
    report = project.soak(tmp_path, seed=1, operations=90, operations_per_kill=20)
    assert report["killed"].keys() == {"server", "guest"}
    assert min(report["commits"], report["edits"]) > 0


@pytest.mark.timeout(600)  # generating requests for every route takes a minute of CPU, which other workers compete for
def test_no_request_that_the_description_suggests_is_answered_badly(tmp_path):
    statuses = routes.fuzz(tmp_path, seed=1, examples=2)
    assert min(statuses[200], statuses[422]) > 50
