import dataclasses
import errno
import random
import re
import stat
import time

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from deskbox.projects.changes import FileVersion
from deskbox.projects.diffs.patch import MAX_FILE_BYTES, NoPatchError, patch
from tests.support.diffs import FILE, FOLDER, file

TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c\r", "--- d\n", "e"]), max_size=30).map("".join)


def patch_of(old, new, path="f", old_mode=FILE, new_mode=FILE):
    return patch(old_mode and file(old, old_mode), file(new, new_mode), path, path)


def apply(old, text):
    """Applies the hunks of a patch, and checks their context and line counts on the way."""
    lines, result, at = re.findall(r"[^\n]*\n|[^\n]+", old), [], 0
    for hunk in re.split(r"(?m)^(?=@@ )", text)[1:]:
        header, _, body = hunk.partition("\n")
        start, old_count, _, new_count = map(int, re.findall(r"\d+", header))
        start -= 1 if old_count else 0
        rows = re.findall(r"([ +-])([^\n]*\n)(\\ No newline at end of file\n)?", body)
        rows = [(mark, line[:-1] if no_newline else line) for mark, line, no_newline in rows]
        before, after = ([line for mark, line in rows if mark != other] for other in "+-")
        assert (before, len(after)) == (lines[start : start + old_count], new_count)
        result += lines[at:start] + after
        at = start + old_count
    return "".join(result + lines[at:])


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_a_patch_turns_the_old_text_into_the_new(head, old, new, tail):
    old, new = head + old + tail, head + new + tail
    assume(old != new)
    assert apply(old, patch_of(old, new)) == new


def edited_lines(text):
    return len(re.findall(r"(?m)^[-+]", text)) - 2


@pytest.mark.parametrize("line", ["line {}\n".format, lambda number: f"{number % 3}\n"])
def test_two_edits_in_a_long_file_are_two_small_hunks(line):
    old, new = ("".join(word if word and n in (5, 2090) else line(n) for n in range(2100)) for word in ("", "new\n"))
    text = patch_of(old, new)
    assert (text.count("\n@@ "), edited_lines(text), apply(old, text)) == (2, 4, new)


def test_thousands_of_edits_are_each_shown_alone():
    old, new = ("".join(f"{word if n % 20 == 0 else ''}{n}\n}}\n" for n in range(30_000)) for word in ("old", "new"))
    text = patch_of(old, new)
    assert (edited_lines(text), apply(old, text)) == (3000, new)


@pytest.mark.parametrize("seed", range(20))
def test_shuffled_blocks_and_repeated_lines_still_give_the_new_text(seed):
    chance = random.Random(seed)
    blocks = [f"{n}\n" + "".join(chance.choices(["a\n", "b\n"], k=chance.randrange(9))) for n in range(150)]
    old, new = ("".join(chance.choices(blocks, k=100)) for _ in range(2))
    assert apply(old, patch_of(old, new)) == new


def test_texts_chosen_to_be_slow_take_bounded_time():
    old, new = ("".join(random.Random(seed).choices(["a\n", "b\n"], k=20_000)) for seed in (1, 2))
    began = time.process_time()
    text = patch_of(old, new)
    assert time.process_time() - began < 3
    assert apply(old, text) == new


def test_a_new_file_is_compared_with_dev_null():
    expected = "diff --git a/f b/f\nnew file mode 100644\n--- /dev/null\n+++ b/f\n@@ -0,0 +1,1 @@\n+x\n"
    assert patch_of("", "x\n", old_mode=None) == expected


def test_a_change_of_mode_alone_has_no_hunk():
    assert patch_of("x\n", "x\n", new_mode=FILE | 0o111) == "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n"


def test_a_name_with_a_space_ends_in_a_tab():
    assert "\n--- a/my file\t\n+++ b/my file\t\n" in patch_of("x\n", "y\n", "my file")


def test_a_line_feed_in_a_name_is_escaped():
    assert patch_of("x\n", "y\n", "f\n+forged").startswith('diff --git "a/f\\012+forged" "b/f\\012+forged"\n')


@pytest.mark.parametrize(
    ("old_mode", "new_mode", "line"),
    [(None, 0o664, "new file mode 100644"), (0o644, 0o600, "new mode 100600"), (None, 0o4755, "new file mode 104755")],
)
def test_modes_are_gits_unless_that_hides_something(old_mode, new_mode, line):
    assert line in patch_of("", "", old_mode=old_mode and stat.S_IFREG | old_mode, new_mode=stat.S_IFREG | new_mode)


def unreadable():
    raise OSError(errno.EACCES, "Permission denied")


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (FOLDER, "it is a folder"),
        (FileVersion(mode=stat.S_IFIFO), "neither a file"),
        (FileVersion(mode=FILE, withheld="it is over 100 MB"), "over 100 MB"),
        (FileVersion(mode=FILE, read=unreadable), "Permission denied"),
        (dataclasses.replace(file("x"), size=MAX_FILE_BYTES + 1), "over 8 MiB"),
    ],
)
def test_a_change_without_a_patch_says_why(new, reason):
    with pytest.raises(NoPatchError, match=reason):
        patch(None, new, "f", "f")
