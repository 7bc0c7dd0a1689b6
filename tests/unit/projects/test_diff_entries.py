"""The order, folds, renames and pages of a diff."""

import dataclasses
import stat
import types

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.projects.changes import FileChange
from deskbox.projects.diffs import folds
from deskbox.projects.diffs.entries import Rules, arrange, expand
from tests.support.diffs import FOLDER, added, deleted, file, page_of, pages_of


def hazard(path, link):
    if path.endswith((".envrc", "package.json")) or link == "/etc":
        return types.SimpleNamespace(reason="it runs", runs_automatically=not path.endswith(".json"))
    return None


RULES = Rules(hazard=hazard, is_secret=lambda path: path.endswith(".env"))
LONG = "".join(f"line {number}\n" for number in range(20))


def tree(top, count=3, **fields):
    return [added(top, FOLDER, **fields), *(added(f"{top}/{number}.js", **fields) for number in range(count))]


def listed(changes, named=(), rules=RULES):
    return [entry.change.path + "/*" * bool(entry.folded) for entry in arrange(changes, rules, named)]


def test_what_runs_unasked_is_first_then_source_then_the_rest():
    changes = [*tree("node_modules"), added("a.png"), added("package-lock.json"), added("src/a.py"), added("z/.envrc")]
    assert listed(changes) == ["z/.envrc", "src/a.py", "a.png", "package-lock.json", "node_modules/*"]


def test_a_fold_counts_its_files_and_hides_nothing_that_takes_a_decision():
    link = added("node_modules/link", file("/etc", stat.S_IFLNK))
    others = [added("node_modules/x/.envrc"), added("node_modules/both", changed_on_host=True), link]
    changes = [*tree("node_modules"), deleted("node_modules/old"), added("node_modules/x/package.json"), *others]
    *first, fold = page_of(arrange(changes, RULES)).changes
    assert [each.path.removeprefix("/workspace/node_modules/") for each in first] == ["link", "x/.envrc", "both"]
    assert dict(fold.folded) == {"reason": "generated", "added": 4, "modified": 0, "deleted": 1, "hazards": 1}
    assert (fold.change, fold.kind, fold.no_patch) == ("added", "folder", "it is folded")


def test_naming_a_path_unfolds_the_trees_that_hold_it():
    changes = [added("a/node_modules/x/index.js"), *tree("a/node_modules/x/node_modules")]
    assert listed(changes, ["a"]) == ["a/node_modules/*"]
    for named in ("a/node_modules", "a/node_modules/x"):
        assert listed(changes, [named]) == ["a/node_modules/x/index.js", "a/node_modules/x/node_modules/*"]


def test_a_marker_folds_only_the_folder_that_came_with_it():
    changes = [added("env", FOLDER), added("env/pyvenv.cfg"), added("src/pyvenv.cfg"), added("src/main.py")]
    assert listed(changes) == ["src/main.py", "src/pyvenv.cfg", "env/*"]


def test_a_file_or_a_symlink_with_a_generated_name_is_not_folded():
    replaced = FileChange(path="node_modules", old=file("mine\n"), new=FOLDER)
    assert listed([replaced, added("node_modules/x"), added(".tox")]) == [".tox", "node_modules", "node_modules/x"]


def test_git_is_asked_once_and_not_for_a_small_change():
    asked = []
    rules = Rules(ignored=lambda folders: asked.append(folders) or {"out"} & set(folders))
    assert (listed([added("out/a"), added("src/a")], rules=rules), asked) == (["out/a", "src/a"], [])
    changes = [*tree("out"), *tree("node_modules"), added("src/a")]
    assert (listed(changes, rules=rules), asked) == (["src/a", "node_modules/*", "out/*"], [["out"]])


@pytest.mark.parametrize(
    ("changed", "kept"),
    [(".gitignore", []), ("a/.gitignore", ["b"]), ("b/.gitignore", ["a/out"]), ("", ["a/out", "b"])],
)
def test_a_gitignore_that_the_box_changed_folds_nothing(changed, kept):
    assert folds.unless_rules_changed(["a/out", "b"], lambda paths: {changed} & set(paths)) == kept


def test_a_folds_version_stands_for_exactly_its_members():
    members = tree("node_modules", version="1")
    pending = [*members, added("node_modules/.envrc", version="1"), added("main.py", version="1")]
    seen = {"main.py": "1", "node_modules": arrange(pending, RULES)[-1].change.version}
    assert expand(seen, pending, RULES) == ({"main.py": "1"} | {each.path: "1" for each in members}, [])
    rewritten = [*pending[:1], dataclasses.replace(pending[1], version="2"), *pending[2:]]
    for later in (rewritten, [*pending, added("node_modules/late", version="1")], pending[1:]):
        assert expand(seen, later, RULES) == ({"main.py": "1"}, ["node_modules"])


def test_renames_are_found_with_and_without_edits():
    changes = [deleted("a", "same"), added("b", "same"), deleted("c", LONG), added("d", f"{LONG}more\n"), added("e")]
    a, b, c, d, e = page_of(arrange(changes, RULES)).changes
    assert (a.renamed_to, c.renamed_to, e.renamed_from) == ("/workspace/b", "/workspace/d", None)
    assert b.patch == "diff --git a/a b/b\nrename from a\nrename to b\n"
    assert d.patch.endswith(" line 19\n+more\n")


def test_a_rename_neither_shows_a_secret_nor_hides_a_hazard():
    changes = [
        deleted(".env", f"{LONG}KEY=hunter2\n"),
        added("copy", LONG),
        deleted("note", "run"),
        added(".envrc", "run"),
    ]
    page = page_of(arrange(changes, RULES))
    assert "hunter2" not in page.model_dump_json()
    assert ("+run" in page.changes[0].patch, page.changes[1].no_patch) == (True, "it is secret or hidden")


@pytest.mark.parametrize("query", [{"limit": 2}, {"page_bytes": 500}, {"page_bytes": 1}])
def test_pages_hold_every_change_once_with_its_patch(query):
    entries = arrange([*(added(f"{n}/\udcff", f"{n}\n" * n * 20) for n in range(9)), added("z/.envrc")], RULES)
    pages = pages_of(entries, **query)
    assert [change for page in pages for change in page.changes] == page_of(entries).changes
    assert [page.truncated for page in pages] == [True] * (len(pages) - 1) + [False]
    assert len(pages) > 3
    assert not any(page.stale for page in pages)


def test_a_change_that_an_earlier_page_missed_is_not_passed_over_in_silence():
    changes = [added(name) for name in "bdf"]
    cursor = page_of(arrange(changes, RULES), limit=1).cursor
    assert page_of(arrange([*changes, added("a")], RULES), cursor=cursor).stale
    later = page_of(arrange([*changes, added("e")], RULES), cursor=cursor)
    assert (later.stale, [each.path[-1] for each in later.changes]) == (False, ["d", "e", "f"])


@pytest.mark.parametrize("cursor", ["x", "é", "e30=", "WzEsMiwzXQ=="])
def test_a_wrong_cursor_is_refused(cursor):
    with pytest.raises(DeskboxError, match="Start again"):
        page_of([], cursor=cursor)
