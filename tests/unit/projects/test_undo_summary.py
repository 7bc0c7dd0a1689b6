"""Folding the list that an undo shows."""

import pytest

from deskbox.projects.checkpoints.summary import Outcome, fold

OUTCOMES = {
    "README": Outcome("revert"),
    "src": Outcome("restore", is_folder=True),
    "src/main.py": Outcome("restore"),
    "src/data/merged": Outcome("revert", "your lines stay"),
    **{f"src/data/{number}": Outcome("restore") for number in range(500)},
    **{f"log{number}": Outcome("remove") for number in range(100)},
}


def test_the_largest_folders_are_folded_and_reasons_come_first():
    assert [(line.path, line.outcome.action, line.paths) for line in fold(OUTCOMES, 10)] == [
        ("src/data/merged", "revert", 1),
        ("README", "revert", 1),
        ("src/data", "restore", 500),
        ("src/main.py", "restore", 1),
        ("", "remove", 100),
    ]


@pytest.mark.parametrize("limit", [4, 5, 104, 105, 602, 603])
def test_every_file_is_counted_within_the_limit(limit):
    lines = fold(OUTCOMES, limit)
    assert len(lines) <= limit
    assert sum(line.paths for line in lines) == 603
