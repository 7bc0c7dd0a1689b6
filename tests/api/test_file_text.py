"""Files whose content or name is not UTF-8, and text that JSON makes larger."""

import json
import os

import pytest

from ..support.files import edited
from ..support.server import ok, refused, text_of

CZECH = "Příliš žluťoučký kůň úpěl ďábelské ódy\r\nname"
RAW, SPELLED = "caf\udce9", "caf\ufffdE9"


def test_an_edit_writes_no_byte_that_depends_on_a_guess(box):
    box.upload("file", "kůň name".encode("cp1250"))
    edit = {"path": "file", "old_text": "name", "new_text": "à"}
    assert "set encoding" in refused(box.post("/files/edit", **edit), 409, "edit_failed")
    assert "has no 'à'" in refused(box.post("/files/edit", **edit, encoding="cp1250"), 409, "edit_failed")
    assert box.post("/files/edit", **edit, encoding="klingon").status_code == 422
    assert ok(box.post("/files/edit", **edit | {"new_text": "nom"}))["encoding"] is None
    edit |= {"old_text": "kůň", "new_text": "žák"}
    assert ok(box.post("/files/edit", **edit, encoding="windows-1250"))["encoding"] == "cp1250"
    assert box.download("file") == "žák nom".encode("cp1250")


@pytest.mark.parametrize(
    ("content", "encoding", "guessed"),
    [
        (CZECH, "utf-8", False),
        (CZECH, "cp1250", True),
        (CZECH, "utf-16-be", True),
        ("name;city\nJosé;Málaga\nRenée;Besançon", "cp1252", True),
        ("こんにちは、世界。これはテストです name", "cp932", True),
    ],
)
def test_a_file_is_read_searched_and_edited_in_the_encoding_that_a_read_names(box, content, encoding, guessed):
    box.upload("file", content.encode(encoding))
    read = ok(box.get("/files/read", path="file", encoding="auto"))
    assert read == {"content": content, "path": "file", "encoding": encoding, "guessed": guessed}
    assert not ok(box.get("/files/read", path="file", encoding=encoding))["guessed"]
    word = max(content.split(), key=lambda word: (not word.isascii(), len(word)))
    assert len(ok(box.get("/files/search", pattern=word, encoding=encoding))["matches"]) == 1
    after = edited(box, content.encode(encoding), "name", word, encoding=encoding)
    assert after == content.replace("name", word).encode(encoding)


@pytest.mark.anyio
async def test_the_tools_take_an_encoding_and_say_when_one_is_needed(server):
    file = server.workspace / "file"
    async with server.mcp() as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, {"path": "file", **arguments})
            return "\n".join(block.text for block in result.content)

        await call("WriteFile", content=CZECH, encoding="cp1250")
        assert file.read_bytes() == CZECH.encode("cp1250")
        assert "guess" in await call("ReadFile")
        assert await call("ReadFile", encoding="cp1250") == CZECH
        assert "Set encoding" in await call("SearchFiles", pattern="kůň")
        assert "cp1250" in await call("EditFile", oldText="kůň", newText="pes", encoding="cp1250")
        assert "lacks" in await call("WriteFile", content="表", encoding="cp1250")
        await call("WriteFile", content="表", encoding="utf-16")
        assert file.read_bytes() == "\ufeff表".encode("utf-16-le")
        assert "Read as utf-16-le" in await call("ReadFile")


def test_a_name_that_is_not_utf8_makes_the_round_trip(box):
    lookalikes = [SPELLED.replace("\ufffd", "\ufffdEF\ufffdBF\ufffdBD"), "caf%E9", r"caf\xe9", "caf\ufffd"]
    box.output(r"mkdir $'d\377'; cd d*; touch $'caf\351' $'caf\357\277\275'{,E9} caf%E9 'caf\xe9'; ln -s $'caf\351' l")
    folder = "/workspace/d\ufffdFF"
    path = f"{folder}/{SPELLED}"
    entries = ok(box.get("/files/list", path=folder))["entries"]
    assert {entry["name"]: entry["link"] for entry in entries} == dict.fromkeys([SPELLED, *lookalikes]) | {"l": SPELLED}
    with box.server.owner.stream("GET", f"{box.path}/files/watch", params={"path": folder}) as watch:
        events = watch.iter_lines()
        next(events)
        for name in (SPELLED, *lookalikes):
            assert not box.upload(f"{folder}/{name}", b"old")["created"]
            assert json.loads(next(events))["path"] == name
    ok(box.post("/files/edit", path=path, old_text="old", new_text="new"))
    assert ok(box.get("/files/stat", path=path))["name"] == SPELLED
    assert (box.download(path), box.output(r"cat $'caf\351'", cwd=folder)) == (b"new", "new")
    for query in ({"glob": SPELLED}, {"pattern": "new"}):
        assert [match["path"] for match in ok(box.get("/files/search", path=folder, **query))["matches"]] == [path]
    assert [change["path"] for change in ok(box.get("/diff", path=path))["changes"]] == [path]
    assert path in box.get("/timeline").text
    assert SPELLED in refused(box.request("PUT", "/files/upload?path=caf%E9", content=b""), 400, "invalid_request")
    ok(box.post("/files/move", path=path, to="th\ufffdE9"))
    assert box.output(r"cat $'th\351'") == "new"
    ok(box.request("DELETE", "/files/delete", params={"path": "th\ufffdE9"}))
    assert not box.succeeds("ls th*")


def test_cp_keeps_a_name_that_is_not_utf8(server, box, tmp_path):
    (tmp_path / RAW).write_text("content")
    (tmp_path / "back").mkdir()
    assert server.cli("cp", tmp_path / RAW, f"{box.name}:").returncode == 0
    assert box.output(r"cat $'caf\351'") == "content"
    assert server.cli("cp", f"{box.name}:{RAW}", tmp_path / "back").returncode == 0
    assert os.listdir(tmp_path / "back") == [RAW]


@pytest.mark.anyio
async def test_limits_count_the_size_that_text_has_in_json(server):
    box = server.default
    box.output(
        r"head -c 12000000 /dev/zero | tr '\0' '\1' > file; mkdir /d; head -c 4000000 file | split -b 1000000 - /d/"
    )
    assert "as JSON" in refused(box.get("/files/read", path="file"), 413, "too_large")
    output = box.post("/shell/execute", cmd="head -c 4000000 file")
    assert (ok(output)["truncated"], len(output.content) < 8_400_000) == (True, True)
    assert len(box.get("/diff", path="/d", patch=True).content) < 8_400_000
    box.output("yes $(printf '🌱%.0s' {1..300}) | head -2000 > lines")
    assert ok(box.get("/files/search", path="lines", pattern=".", limit=2000))["truncated"]
    async with server.mcp() as client:
        assert len(json.dumps(text_of(await client.call_tool("ReadFile", {"path": "file"})))) < 20_000
