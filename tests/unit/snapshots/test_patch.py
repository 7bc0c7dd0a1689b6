import re
import stat

from hypothesis import given, settings
from hypothesis import strategies as st

from deskbox.runtimes import Difference
from deskbox.snapshots.patch import patch

FILE = stat.S_IFREG | 0o644
TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "c\r", "--- d\n", "e"]), max_size=30).map("".join)


def patch_of(old, new, path="/f", old_mode=FILE, new_mode=FILE):
    return patch(Difference(path=path, old_mode=old_mode, new_mode=new_mode, texts=(old, new)))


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
    assert apply(old, patch_of(old, new)) == new


def test_a_rewrite_too_large_to_compare_is_one_hunk():
    old, new = ("".join(f"{word if n % 20 == 0 else ''}{n}\n" for n in range(3000)) for word in ("old", "new"))
    text = patch_of(old, new)
    assert (text.count("\n@@ "), apply(old, text)) == (1, new)


def test_a_new_file_is_compared_with_dev_null():
    expected = "diff --git a/f b/f\nnew file mode 100644\n--- /dev/null\n+++ b/f\n@@ -0,0 +1,1 @@\n+x\n"
    assert patch_of("", "x\n", old_mode=None) == expected


def test_a_change_of_mode_alone_has_no_hunk():
    assert patch_of("x\n", "x\n", new_mode=FILE | 0o111) == "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n"


def test_a_name_with_a_space_ends_in_a_tab():
    assert "\n--- a/my file\t\n+++ b/my file\t\n" in patch_of("x\n", "y\n", "/my file")


def test_a_line_feed_in_a_name_is_escaped():
    assert patch_of("x\n", "y\n", "/f\n+forged").startswith('diff --git "a/f\\012+forged" "b/f\\012+forged"\n')


def test_a_file_whose_text_was_not_read_has_no_patch():
    assert patch(Difference(path="/f", old_mode=FILE, new_mode=FILE)) is None
