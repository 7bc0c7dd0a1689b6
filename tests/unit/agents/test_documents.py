import pytest

from deskbox.agents import definitions, documents, files


@pytest.mark.parametrize(
    ("current", "before", "after", "expected"),
    [
        ({"model": "box"}, {"model": "a"}, {"model": "a"}, {"model": "box"}),
        ({"model": "box"}, {"model": "a"}, {"model": "b"}, {"model": "b"}),
        ({"model": "a", "own": 1}, {"model": "a"}, {}, {"own": 1}),
        ({}, {"model": "a"}, {"model": "a"}, {"model": "a"}),
        ({"mcp": {"x": {"url": 1}, "own": {}}}, {"mcp": {"x": {"url": 1}}}, {}, {"mcp": {"own": {}}}),
        ({"mcp": "text"}, {}, {"mcp": {"x": 1}}, {"mcp": {"x": 1}}),
    ],
    ids=["changed in the box", "changed on both sides", "removed", "lost", "removed beside the box's", "another type"],
)
def test_the_persons_changes_reach_the_box_and_its_own_stay(current, before, after, expected):
    assert documents.carry_changes(current, before, after) == expected


@pytest.mark.parametrize(
    ("path", "text"),
    [("a.json", '// mine\n{"KEY": "v",\n}\n'), ("a.toml", '# mine\nKEY = "v"\n'), (".env", '# mine\nexport KEY="v"\n')],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_however_it_was_saved(path, text, encoding):
    assert documents.parse(path, text.replace("\n", "\r\n").encode(encoding)) == {"KEY": "v"}


def test_a_folders_name_stays_text_in_a_settings_file():
    folder = '/a "b"\n{mcp}\\'
    filled = documents.fill_in({"projects": {"{workspace}": ["{other}"]}}, {"workspace": folder, "mcp": "x"})
    assert documents.parse("a.toml", documents.dump("a.toml", filled)) == {"projects": {folder: ["{other}"]}}


def test_the_built_in_agents_are_valid(tmp_path):
    commands = [definitions.load(tmp_path, name).command for name in files.by_name(tmp_path)]
    assert commands == ["claude", "codex", "gemini", "opencode"]
