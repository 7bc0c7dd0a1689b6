"""Globs, context lines, and what a search says that it skipped."""

import os

import pytest

from deskbox.guest.ops.globs import Glob
from deskbox.guest.ops.search import search

DEFAULTS = dict.fromkeys(["glob", "pattern", "literal", "ignore_case", "depth", "include_generated"]) | {"limit": 200}


def find(folder, **args):
    return search(DEFAULTS | {"path": str(folder)} | args)


@pytest.mark.parametrize(
    ("glob", "path", "other"),
    [
        ("app/[id]/*.tsx", "app/[id]/page.tsx", "app/id/page.tsx"),
        ("app/[user-id]/*", "app/[user-id]/a", "app/u/a"),
        ("app/[[...slug]]/*", "app/[[...slug]]/a", "app/slug/a"),
        ("app/(shop)/[...all].ts", "app/(shop)/[...all].ts", "app/shop/a.ts"),
        (r"app/\[id\]/*", "app/[id]/a", "app/i/a"),
        ("app/[[]id]/*", "app/[id]/a", "app/i/a"),
        ("{{name}}/*.py", "{{name}}/a.py", "name/a.py"),
        ("{src/a,lib}/[id].{ts,tsx}", "src/a/[id].tsx", "src/[id].tsx"),
        ("v[0-9].txt", "deep/v7.txt", "deep/vx.txt"),
        ("v[!0-9].txt", "vx.txt", "v7.txt"),
        ("src/**/*.py", "src/a/b/c.py", "lib/c.py"),
    ],
)
def test_brackets_and_braces_match_as_patterns_and_as_themselves(glob, path, other):
    compiled, parts = Glob(glob, 0), path.split("/")
    assert (compiled.matches(path), compiled.matches(other)) == (True, False)
    assert all(compiled.may_match_inside("/".join(parts[:depth])) for depth in range(1, len(parts)))


@pytest.fixture
def project(tmp_path):
    for name in ("src/a.py", "node_modules/left/index.js", *(f"p{number}/__pycache__/x" for number in range(6))):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("needle\n")
    (tmp_path / "logo.bin").write_bytes(b"needle\0")
    (tmp_path / "linked").symlink_to("src")
    (tmp_path / "linked.py").symlink_to("src/a.py")
    return tmp_path


def skipped(found):
    return {each["reason"]: (each["count"], [*map(os.path.basename, each["paths"])]) for each in found["skipped"]}


def test_everything_that_is_passed_over_is_counted(project):
    assert skipped(find(project, pattern="needle")) == {
        "symlink": (2, ["linked", "linked.py"]),
        "binary": (1, ["logo.bin"]),
        "generated": (7, ["node_modules", *["__pycache__"] * 4]),
    }


def test_what_the_glob_rules_out_is_not_called_skipped(project):
    found = find(project, pattern="needle", glob="src/*.py")
    assert (len(found["matches"]), found["skipped"]) == (1, [])


@pytest.mark.parametrize("glob", ["node_modules/**/*.js", "**/node_modules/left/*", "{top}/node_modules/left/*"])
def test_a_glob_that_names_a_generated_folder_looks_inside_it(project, glob):
    found = find(project, glob=glob.format(top=project))
    assert [match["path"] for match in found["matches"]] == [f"{project}/node_modules/left/index.js"]


def test_context_stops_at_the_ends_of_the_file_and_may_hold_other_matches(tmp_path):
    (tmp_path / "a").write_bytes(b"x1\r\nb\r\nx3\r\nd\r\ne\r\nf\r\nx7")
    found = [(m["before"], m["line"], m["after"]) for m in find(tmp_path, pattern="x", context=2)["matches"]]
    assert found == [([], 1, ["b", "x3"]), (["x1", "b"], 3, ["d", "e"]), (["e", "f"], 7, [])]


def test_a_part_of_a_long_line_says_where_it_begins(tmp_path):
    (tmp_path / "a").write_text(line := "-" * 5000 + "needle" + "=" * 5000)
    (match,) = find(tmp_path, pattern="needle")["matches"]
    assert ("needle" in match["text"], line[match["column"] - 1 :].startswith(match["text"])) == (True, True)
