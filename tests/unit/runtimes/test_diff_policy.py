"""Which changes a diff lists, and which of them come with their text."""

import asyncio
import stat
from typing import NamedTuple

import pytest

from deskbox.runtimes import DiffQuery
from deskbox.runtimes.diff_policy import MAX_TEXT_BYTES, TextBudget, is_over_limit, limited, may_have_text


class File(NamedTuple):
    mode: int
    size: int
    text: str | None = None


FOLDER, FIFO, BINARY = File(stat.S_IFDIR, 4096), File(stat.S_IFIFO, 0), File(stat.S_IFREG, 1)


def text_file(text):
    return File(stat.S_IFREG, len(text), text)


@pytest.fixture(params=["blocking", "awaited"])
def read(request):
    """Reads one change in either way, as both must follow the same policy."""

    def text_of(file):
        return file.text

    async def awaited(file):
        return file.text

    if request.param == "blocking":
        return lambda budget, old, new: budget.read(old, new, text_of, text_of)
    return lambda budget, old, new: asyncio.run(budget.read_async(old, new, awaited, awaited))


def test_one_change_beyond_the_limit_is_taken_and_no_more():
    changes, query = iter(range(10)), DiffQuery(limit=3)
    assert limited(changes, query) == [0, 1, 2, 3]
    assert next(changes) == 4
    assert [is_over_limit(count, query) for count in (3, 4)] == [False, True]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (None, File(stat.S_IFREG, MAX_TEXT_BYTES), True),
        (File(stat.S_IFLNK, 3), None, True),
        (FOLDER, text_file("a"), True),
        (File(stat.S_IFREG, MAX_TEXT_BYTES + 1), text_file("a"), False),
        (text_file("a"), FIFO, False),
        (None, FOLDER, False),
    ],
)
def test_only_small_files_and_symlinks_have_text(old, new, expected):
    assert may_have_text(old, new) is expected


def test_a_folder_or_a_missing_file_has_empty_text(read):
    budget = TextBudget(DiffQuery(text_bytes=100))
    assert read(budget, FOLDER, text_file("new")) == ["", "new"]
    assert read(budget, text_file("old"), None) == ["old", ""]


def test_a_change_that_does_not_fit_leaves_the_budget_to_later_ones(read):
    budget = TextBudget(DiffQuery(text_bytes=10))
    assert read(budget, text_file("abc"), text_file("def")) == ["abc", "def"]
    assert read(budget, None, text_file("four")) is None
    assert read(budget, None, text_file("two")) == ["", "two"]


def test_a_binary_side_leaves_out_both_texts_and_costs_nothing(read):
    budget = TextBudget(DiffQuery(text_bytes=5))
    assert read(budget, BINARY, text_file("abc")) is None
    assert read(budget, text_file("abc"), BINARY) is None
    assert read(budget, None, text_file("four")) == ["", "four"]


def test_a_query_without_a_budget_gets_no_text_even_of_an_empty_file(read):
    assert read(TextBudget(DiffQuery()), None, text_file("")) is None
