"""Reading, writing, editing and transferring a box's files."""

import hashlib
import io
import os
import random
import socket
import tarfile
from urllib.parse import quote

import pytest

from ..support.beds import eventually
from ..support.files import edited, files_being_written
from ..support.server import ok, refused

BOM = b"\xef\xbb\xbf"


def tar_of(*members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = (tarfile.SYMTYPE, link) if link else (tarfile.REGTYPE, "")
            archive.addfile(member, io.BytesIO())
    return stream.getvalue()


def test_agent_sandboxs_file_routes(server):
    api = server.agent
    assert ok(api.post("/v1/files/write", json={"path": "/root/a/é.txt", "content": "é"}))["bytes"] == 2
    assert (
        ok(api.get("/v1/files/read?path=/root/a/../a/é.txt")).items()
        >= {"content": "é", "path": "/root/a/../a/é.txt"}.items()
    )
    server.default.output(
        r"cd /root/a; mkdir .hidden; ln -s nowhere broken; ln -s .hidden linked; printf 'a\377' > bad"
    )
    entries = ok(api.get("/v1/files/list?path=/root/a"))["entries"]
    kinds = [(".hidden", "dir"), ("bad", "file"), ("broken", "unknown"), ("linked", "dir"), ("é.txt", "file")]
    assert [(entry["name"], entry["type"]) for entry in entries] == kinds
    assert ok(api.get("/v1/files/read?path=/root/a/bad"))["content"] == "a\ufffd"
    assert ok(api.delete("/v1/files/delete?path=/root/a/linked")) == {"path": "/root/a/linked", "deleted": True}
    for method, route, status, detail in (
        ("GET", "read?path=/no", 404, "File not found: /no"),
        ("GET", "read?path=/root", 400, "Path is a directory: /root"),
        ("GET", "list?path=/no", 404, "Directory not found: /no"),
        ("GET", "list?path=/root/a/bad", 400, "Path is not a directory: /root/a/bad"),
        ("DELETE", "delete?path=/no", 404, "Path not found: /no"),
    ):
        response = api.request(method, f"/v1/files/{route}")
        assert (response.status_code, response.json()["detail"]) == (status, detail)
    assert "recursive" in refused(api.delete("/v1/files/delete?path=/root/a"), 500, "not_empty")
    ok(api.delete("/v1/files/delete?path=/root/a&recursive=true"))
    refused(api.get("/v1/files/stat?path=/root/a"), 404, "not_found")


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (BOM + b"red\r\ngreen\r\nblue\n5%\r9%", "red\ngreen", "red\nlime", BOM + b"red\r\nlime\r\nblue\n5%\r9%"),
        (b"a\r\nb\r\n", "a", "a\nnew", b"a\r\nnew\r\nb\r\n"),
        (b"a\nb\r\nc\nd", "b\nc\nd", "x\ny\nb\nc\nd", b"a\nx\r\ny\r\nb\r\nc\nd"),
        (b"a\r\nb", "a\r\nb", "a\nb", b"a\nb"),
        (b"caf\xe9 noir\n", "noir", "vert", b"caf\xe9 vert\n"),
        ("\ufeffone\r\ntwo".encode("utf-16-le"), "two", "二\n三", "\ufeffone\r\n二\r\n三".encode("utf-16-le")),
        ("é ü ö ".encode() + b"\xff x", "x", r"\1 $&", "é ü ö ".encode() + b"\xff \\1 $&"),
    ],
)
def test_an_edit_changes_no_other_byte(box, before, old, new, after):
    assert edited(box, before, old, new) == after


@pytest.mark.parametrize(
    ("content", "old", "new", "advice"),
    [
        (b"x = 1\ny = 2\nx = 1\n", "x = 1", "x = 3", "2 times (at line 1, 3)"),
        (b"aaa", "aa", "b", "2 times"),
        (b"def f():\n\treturn 1\n", "def f():\n    return 1", "", "line 1 differs only in white space"),
        (b"first\ncolour = 'teal'\n", "color = 'teal'", "", "is line 2"),
        (b"caf\xe9", "caf", "表", "set encoding"),
        ("one two".encode("utf-16-be"), "one", "1", "if it is UTF-16, set encoding"),
        (b"\0\0\1\2binary\0", "binary", "text", "binary"),
        (b"text", "", "more", "empty"),
    ],
)
def test_a_failed_edit_says_why_and_changes_nothing(box, content, old, new, advice):
    box.upload("file", content)
    assert advice in refused(box.post("/files/edit", path="file", old_text=old, new_text=new), 409, "edit_failed")
    assert box.download("file") == content


def test_every_occurrence_is_replaced_when_that_is_asked_for(box):
    assert edited(box, b"a b a", "a", "aa", replace_all=True) == b"aa b aa"


def test_writes_and_edits_keep_modes_attributes_and_links(server):
    script, twin, link = (server.workspace / name for name in ("script", "twin", "link"))
    for path in (script, twin):
        path.write_text("old")
        path.chmod(0o751)
    os.setxattr(script, "user.note", b"kept")
    link.symlink_to("script")
    os.link(twin, server.workspace / "other")
    ok(server.default.post("/files/edit", path="link", old_text="old", new_text="edited"))
    ok(server.default.post("/files/write", path="twin", content="written"))
    assert (link.is_symlink(), script.read_text(), os.getxattr(script, "user.note")) == (True, "edited", b"kept")
    assert (server.workspace / "other").read_text() == "written"
    assert {path.stat().st_mode & 0o777 for path in (script, twin)} == {0o751}


def test_an_upload_that_breaks_off_leaves_the_old_file(box):
    box.upload("file", b"old")
    head = f"Host: localhost\r\nAuthorization: Bearer {box.server.owner_token}\r\nContent-Length: 100"
    with socket.create_connection(("127.0.0.1", box.server.owner.base_url.port)) as connection:
        connection.sendall(f"PUT {box.path}/files/upload?path=file HTTP/1.1\r\n{head}\r\n\r\nnew".encode())
        eventually(lambda: files_being_written(box, "/workspace"))
    eventually(lambda: not files_being_written(box, "/workspace"))
    assert (box.output("ls -A"), box.download("file")) == ("file", b"old")


def test_an_upload_that_is_flushed_on_its_way_arrives_whole(box):
    content = random.Random(1).randbytes(90 << 20)
    box.upload("large", content)
    assert box.output("sha256sum large; rm large").split()[0] == hashlib.sha256(content).hexdigest()


def test_any_name_and_any_bytes_go_up_and_come_down(box):
    name, content = "résumé 表 🌱 #1+50%.bin", bytes(range(256))
    box.upload(name, content)
    assert [entry["name"] for entry in ok(box.get("/files/list", path="."))["entries"]] == [name]
    response = box.get("/files/download", path=name)
    assert response.content == content
    assert f"filename*=UTF-8''{quote(name, safe='')}" in response.headers["content-disposition"]
    assert (response.headers["content-security-policy"], response.headers["x-content-type-options"]) == (
        "sandbox",
        "nosniff",
    )


@pytest.mark.parametrize(
    ("wanted", "status", "content"), [("2-4", 206, b"234"), ("7-", 206, b"789"), ("-2", 206, b"89"), ("10-", 416, b"")]
)
def test_a_download_honours_a_range(box, wanted, status, content):
    box.upload("digits", b"0123456789")
    response = box.request("GET", "/files/download?path=digits", headers={"Range": f"bytes={wanted}"})
    assert (response.status_code, response.content) == (status, content)


def test_a_file_that_is_being_saved_is_downloaded_whole(box):
    save = "for text in b'a', b'b' * 100: Path('new').write_bytes(text); Path('new').replace('saved')"
    box.upload("saved", b"a")
    box.start(None, argv=["python3", "-uc", f"from pathlib import Path\nprint()\nwhile True:\n {save}"])
    assert {box.download("saved") for _ in range(50)} <= {b"a", b"b" * 100}
    ok(box.request("DELETE"))  # or its loop would take a core from the tests that follow


def test_lines_are_read_from_deep_in_a_large_file_in_its_own_encoding(box):
    box.output("seq 1000000 | iconv -t utf-16 > wide")
    lines = ok(box.get("/files/read", path="wide", start_line=900_000, line_count=2, encoding="auto"))
    assert (lines["content"], lines["encoding"]) == ("900000\n900001\n", "utf-16-le")


def test_a_pipe_or_a_device_is_refused_and_hangs_nothing(box):
    box.output("mkfifo pipe")
    for response in (
        box.get("/files/read", path="pipe"),
        box.get("/files/download", path="/dev/zero"),
        box.post("/files/write", path="pipe", content=""),
    ):
        assert "use a command" in refused(response, 400, "invalid_request")


def test_a_large_folder_is_listed_whole_and_in_pages(box):
    box.output("seq -w 4500 | xargs touch")
    assert len(ok(box.get("/files/list", path="."))["entries"]) == 4500
    page = ok(box.get("/files/list", path=".", offset=4498, limit=5))
    assert ([entry["name"] for entry in page["entries"]], page["total"]) == (["4499", "4500"], 4500)


def test_search_finds_names_and_content_and_skips_generated_folders(box):
    box.output(
        "mkdir -p src/deep node_modules; echo 'a Needle' | tee src/deep/b.py "
        "node_modules/c.py | iconv -t utf-16 > d.txt"
    )

    def found(**query):
        matches = ok(box.get("/files/search", **query))["matches"]
        return [(match["path"].removeprefix("/workspace/"), match.get("text")) for match in matches]

    assert found(glob="*.{py,js}") == [("src/deep/b.py", None)]
    assert found(pattern="ne+dle", ignore_case=True) == [("d.txt", "a Needle"), ("src/deep/b.py", "a Needle")]
    assert len(found(pattern="Needle", include_generated=True)) == 3
    assert ok(box.get("/files/search", limit=1))["truncated"]
    assert "literal" in refused(box.get("/files/search", pattern="("), 400, "invalid_request")


def test_a_move_replaces_nothing_unasked_and_crosses_mounts(box):
    box.output("mkdir folder; echo 1 > folder/one; echo 2 > two")
    assert "overwrite" in refused(box.post("/files/move", path="two", to="folder/one"), 409, "already_exists")
    ok(box.post("/files/move", path="two", to="folder/one", overwrite=True))
    ok(box.post("/files/move", path="folder", to="/dev/shm/new/folder"))
    assert box.output("ls; cat /dev/shm/new/folder/one") == "2"


def test_a_folder_travels_as_a_tar_archive(box):
    box.output("mkdir -p tree/empty; echo hi > tree/run; chmod 755 tree/run; ln -s run tree/link")
    ok(box.request("PUT", "/files/archive?path=copy", content=box.download("tree")))
    assert box.output("diff -r --no-dereference tree copy; stat -c %a copy/run") == "755"


@pytest.mark.parametrize(
    "archive",
    [tar_of(("../out", "")), tar_of(("up", ".."), ("up/out", "")), b"no archive", tar_of(("a", ""))[:30]],
    ids=["upwards", "through a link", "no archive", "cut short"],
)
def test_a_bad_archive_is_refused_and_puts_nothing_outside_its_folder(box, archive):
    refused(box.request("PUT", "/files/archive?path=inner", content=archive), 400, "invalid_request")
    assert box.output("ls") == "inner"


def test_a_long_near_miss_in_a_repetitive_file_is_explained(box):
    line = "0 " * 99 + "0\n"
    box.upload("grid", line.encode() * 50_000)
    response = box.post("/files/edit", path="grid", old_text=line + "0 " * 50 + "1", new_text="")
    assert "not in the file" in refused(response, 409, "edit_failed")
    assert box.output("ls -A") == "grid"


@pytest.mark.parametrize(
    ("content", "old", "new"),
    [
        ("привет, name".encode("cp1251"), "name", "é"),
        ("привет, name".encode("cp1251"), "привет", "hello"),
        ("こんにちは 表n".encode("shift_jis"), "\\n", "x"),
        ("ソース".encode("shift_jis"), "X", "Y"),
    ],
)
def test_an_edit_that_could_corrupt_an_unknown_encoding_is_refused(box, content, old, new):
    box.upload("file", content)
    assert "set encoding" in refused(
        box.post("/files/edit", path="file", old_text=old, new_text=new), 409, "edit_failed"
    )
    assert edited(box, content + b" = 1", "= 1", "= 2") == content + b" = 2"


def test_an_edit_knows_carriage_returns_alone_and_unicode_forms(box):
    assert edited(box, b"a\rb\rc\r", "a\nb", "a\nx\ny") == b"a\rx\ry\rc\r"
    box.upload("file", "cafe\u0301 noir".encode())
    response = box.post("/files/edit", path="file", old_text="caf\u00e9", new_text="tea")
    assert "NFD" in refused(response, 409, "edit_failed")


def test_a_path_that_names_a_folder_does_not_become_a_file(box):
    box.upload("file", b"")
    for response in (
        box.post("/files/write", path="new/", content=""),
        box.request("PUT", "/files/upload?path=new/.", content=b""),
        box.post("/files/move", path="file", to="new/"),
    ):
        assert "file's name" in refused(response, 400, "is_directory")
    assert box.output("ls; mkdir folder") == "file"
    ok(box.post("/files/move", path="folder", to="new/"))
