"""Editing MCP clients' configuration files."""

import json
import stat
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskbox.base import client_rules, jsonc
from deskbox.base.errors import DeskboxError
from deskbox.base.home import Home
from deskbox.cli.mcp.setup import clients
from deskbox.cli.mcp.setup.json_edit import set_value
from deskbox.cli.mcp.setup.setup import Setup

STDIO = {"command": "python", "args": ["mcp"]}
HTTP = {"url": "http://127.0.0.1:8080/mcp", "headers": {"Authorization": "Bearer t"}}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.delenv(name, raising=False)
    return Home(tmp_path / "deskbox")


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write(client, home, entry=STDIO, *, rules=False):
    setup = Setup(client, home)
    setup.set_entry(entry)
    if rules:
        setup.turn_own_tools_off()
    return setup.save()


def remove(client, home):
    setup = Setup(client, home)
    setup.remove_entry()
    setup.turn_own_tools_on()
    return setup.save()


def test_a_member_is_added_in_the_files_own_layout_and_removed_without_a_trace():
    before = '// mine\n{\n\t"servers": {\n\t\t"a": 1 // first\n\t},\n\t"b": "//",\n}\n'
    after = set_value(before, ["servers", "deskbox"], {"x": 2})
    assert after == before.replace("1 // first", '1, // first\n\t\t"deskbox": {\n\t\t\t"x": 2\n\t\t}')
    assert set_value(after, ["servers", "deskbox"], None) == before


GAP = st.sampled_from(["", " ", "\n  ", ' // c, "} {\n', " /* c, } { */ "])
NAME = st.sampled_from("abc")


@st.composite
def objects(draw, depth=2):
    def member():
        value = draw(objects(depth - 1)) if depth and draw(st.booleans()) else draw(st.sampled_from(['"},//"', "[1,]"]))
        return f'{draw(GAP)}"{draw(NAME)}":{value if depth else draw(GAP) + value}{draw(GAP)}'

    members = [member() for _ in range(draw(st.integers(0, 3)))]
    return "{" + ",".join(members) + (draw(st.sampled_from(["", ","])) if members else "") + draw(GAP) + "}"


@given(objects(), st.lists(NAME, min_size=1, max_size=2), st.sampled_from([None, {"k": ["é"]}]))
def test_an_edit_changes_one_value_whatever_the_comments_and_commas(text, key, value):
    expected = client_rules.Document(jsonc.loads(text))
    old = expected.get(key)
    if isinstance(expected.get(key[:-1]), str | list):
        return
    if old is not None or value:
        expected.set(key, value)
    edited = set_value(text, key, value)
    assert jsonc.loads(edited) == expected.data
    assert old is not None or edited.count("c, ") == text.count("c, ")


CODEX = '# mine\nmodel = "m" # why\nsandbox_mode = "workspace-write"\n\n[mcp_servers.other]\ncommand = "o"\n'


@pytest.mark.parametrize(
    ("client", "text"),
    [
        ("codex", CODEX),
        ("codex", 'mcp_servers = { other = { command = "o" } }\nfeatures.shell_tool = true\n'),
        ("codex", 'mcp_servers.other.command = "o"\n[features]\nx = true\n'),
        ("codex", '[mcp_servers.a]\ncommand = "a"\n[tui]\nx = 1\n[mcp_servers.b]\ncommand = "b"'),
        ("opencode", '{\n  // mine\n  "mcp": {\n    "other": {}\n  },\n  "permission": {\n    "bash": "ask"\n  }\n}\n'),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_writing_keeps_the_rest_is_idempotent_and_can_be_taken_back(home, client, text, saved):
    parse = tomllib.loads if client == "codex" else jsonc.loads
    path = put(clients.config_path(client), saved(text))
    assert write(client, home, STDIO | {"env": {"A": "b"}}, rules=True) == [path]
    written = path.read_bytes().decode()
    assert saved(plain := written.removeprefix("\ufeff").replace("\r\n", "\n")) == written
    assert (plain.count("mine"), plain.count("why")) == (text.count("mine"), text.count("why"))
    setup = Setup(client, home)
    assert (setup.entry, setup.are_own_tools_off) == (STDIO | {"env": {"A": "b"}}, True)
    assert write(client, home, STDIO | {"env": {"A": "b"}}, rules=True) == []
    write(client, home, HTTP)
    assert Setup(client, home).entry == HTTP
    remove(client, home)
    assert parse(path.read_text("utf-8-sig")) == parse(text)


def test_taking_rules_back_keeps_the_persons_own_and_a_box_gets_a_copy_without_ours(home):
    path = put(clients.rules_of("claude-code", {}).file, '{"permissions": {"deny": ["Write"]}}')
    write("claude-code", home, rules=True)
    settings = json.loads(path.read_text())
    assert settings["permissions"]["deny"][:2] == ["Write", "Bash"]
    settings["permissions"]["deny"].append("WebFetch")
    put(path, json.dumps(settings))
    theirs = {"permissions": {"deny": ["Write", "WebFetch"]}}
    assert client_rules.without_rules(home, path, settings) == theirs
    remove("claude-code", home)
    assert json.loads(path.read_text()) == theirs


def test_codexs_permission_profile_is_tightened_too_as_it_overrides_the_sandbox_mode(home):
    path = put(clients.config_path("codex"), 'default_permissions = ":workspace"\n')
    write("codex", home, rules=True)
    assert tomllib.loads(path.read_text())["default_permissions"] == ":read-only"


def test_geminis_rules_are_a_file_of_their_own(home):
    _, policy = write("gemini", home, rules=True)
    assert "run_shell_command" in tomllib.loads(policy.read_text())["rule"][0]["toolName"]
    remove("gemini", home)
    assert not policy.exists()


def test_what_the_person_added_to_the_entry_stays(home):
    old = {"command": "old", "env": {"DESKBOX_NETWORK": "none"}, "timeout": 5, "required": False}
    put(clients.config_path("gemini"), json.dumps({"mcpServers": {"deskbox": old}}))
    write("gemini", home, STDIO | {"required": True})
    assert Setup("gemini", home).entry == old | STDIO


def test_a_symlink_and_a_mode_stay_but_a_token_is_not_left_for_all_to_read(home, tmp_path):
    target, link = put(tmp_path / "dotfiles.json", ""), clients.config_path("cursor")
    target.chmod(0o664)
    link.parent.mkdir()
    link.symlink_to(target)
    write("cursor", home)
    assert (link.is_symlink(), stat.S_IMODE(target.stat().st_mode)) == (True, 0o664)
    write("cursor", home, HTTP)
    assert json.loads(target.read_text()) == {"mcpServers": {"deskbox": HTTP}}
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("client", "content"),
    [
        *(("cursor", each) for each in ('{"a": ', "[]", '{"mcpServers": []}', "{}".encode("utf-16"), "[" * 100_000)),
        ("codex", "[a]\n[a]\n"),
        ("opencode", '{"permission": "allow"}'),
    ],
    ids=range(7),
)
def test_a_file_that_cannot_be_edited_is_left_as_it_is(home, client, content):
    path = put(clients.config_path(client), content)
    before = path.read_bytes()
    with pytest.raises(DeskboxError, match=f"Nothing was written to {path}"):
        write(client, home, rules=client == "opencode")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_save_by_the_client_meanwhile_is_not_overwritten(home):
    setup = Setup("cursor", home)
    setup.set_entry(STDIO)
    path = put(clients.config_path("cursor"), '{"theirs": 1}')
    with pytest.raises(DeskboxError, match="has just changed"):
        setup.save()
    assert path.read_text() == '{"theirs": 1}'


def test_every_version_of_a_file_is_kept_once(home):
    mine = '{"mcpServers": {"deskbox": {"command": "my-wrapper" /* why */}}}\r\n'
    path = put(clients.config_path("cursor"), mine)
    write("cursor", home)
    written = path.read_bytes()
    remove("cursor", home)
    put(path, mine)
    write("cursor", home)
    assert [backup.read_bytes() for backup in sorted(home.path.glob("*.backup*"))] == [mine.encode(), written]


def command(*flags):
    return {"command": "python", "args": ["-m", "deskbox", "mcp", *flags]}


def address(query="", host="127.0.0.1", **headers):
    return {"url": f"http://{host}:8080/mcp{query}", "headers": HTTP["headers"] | headers}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            command("--tools", "core", "--home", "/a"),
            command("--home", "/b"),
            command("--home", "/b", "--tools", "core"),
        ),
        ({"command": "wrapper", "args": ["-i", "--tools=core"]}, command(), command("--tools", "core")),
        ({"command": ["old", "mcp", "--tools", "core"]}, {"command": ["new"]}, {"command": ["new", "--tools", "core"]}),
        (command("--root", "/a"), command("--root", "${workspaceFolder}"), command("--root", "/a")),
        (command("--root", "/a"), command("--client-root"), command("--root", "/a")),
        (command("--root", "/a"), command("--box", "b"), command("--box", "b")),
        (command("--box", "b", "--tools"), command(), command()),
        (command("--tools", "core,shell"), address(), address("?tools=core,shell")),
        (address("?tools=core%2Cshell"), command(), command("--tools", "core,shell")),
        (address("?tools=core", Mine="x", Authorization="old"), address(), address("?tools=core", Mine="x")),
        (address(host="other.test", Mine="x"), address(), address()),
    ],
)
def test_a_rewrite_keeps_the_persons_choice_of_tools_and_folder(home, old, new, expected):
    put(clients.config_path("cursor"), json.dumps({"mcpServers": {"deskbox": old}}))
    write("cursor", home, new)
    assert (Setup("cursor", home).entry, write("cursor", home, new)) == (expected, [])


def test_a_comment_stays_above_the_table_that_it_describes(home):
    tables = [
        "# flags\n[features]\nx = true\n",
        "# servers\n\n# one\n[mcp_servers.a]\nurl = 'a'\n",
        "# my\n[tui]\nx = 1\n",
    ]
    text = "\n".join(['#:schema s\nnote = """\n# text\n[too]"""\n', *tables])
    path = put(clients.config_path("codex"), text)
    for entry in (STDIO | {"env": {"A": "b"}}, HTTP):
        write("codex", home, entry, rules=True)
        assert [table in path.read_text() for table in tables] == [True] * 3
    put(path, path.read_text().replace("[mcp_servers.deskbox]", "# boxes\n[mcp_servers.deskbox]"))
    remove("codex", home)
    assert path.read_text().replace("# boxes", "").split() == text.split()
