"""The E2B API's files and watches."""

# ruff: noqa: F811

import datetime
import gzip
import io
import json
import random

import e2b
import httpx2
import pytest
from e2b import FileNotFoundException, FileType, InvalidArgumentException, SandboxException

from ..support.e2b import e2b_env, sandbox  # noqa: F401
from ..support.e2b_sdks import sdk  # noqa: F401
from ..support.server import ok, refused

pytestmark = pytest.mark.anyio

AWKWARD = 'résumé 表 "1"; a\\b+50%.bin'


async def test_files_transfer_intact_in_every_format(sdk):
    content = random.Random(1).randbytes(3 << 20) + bytes(1 << 20)
    for options in ({}, {"use_octet_stream": True}, {"gzip": True}):
        for data in (content, io.BytesIO(content)):
            written = await sdk.files.write(f"new/{AWKWARD}", data, **options)
            assert written == e2b.WriteInfo(AWKWARD, FileType.FILE, f"/home/user/new/{AWKWARD}")
            assert await sdk.files.read(written.path, format="bytes", gzip=True) == content
            await sdk.files.remove("new")
    several = [{"path": f"~/a/{AWKWARD}", "data": "é\r\n"}, {"path": "/tmp/empty", "data": b""}]
    assert [each.path for each in await sdk.files.write_files(several)] == [f"/home/user/a/{AWKWARD}", "/tmp/empty"]
    assert [await sdk.files.read(each["path"]) for each in several] == ["é\r\n", ""]
    await sdk.files.write("big", content)
    stream = await sdk.files.read("big", format="stream")
    assert b"".join([piece async for piece in stream] if sdk.is_async else stream) == content


async def test_entries_folders_and_metadata(sdk):
    assert [await sdk.files.make_dir("top/in"), await sdk.files.make_dir("top/in")] == [True, False]
    assert (await sdk.files.write("top/in/note", "abc", metadata={"Fruit": "fig"})).metadata == {"fruit": "fig"}
    await sdk.output("touch -d @86400.5 top/in/note; ln -s in top/link; ln -s nowhere top/lost")
    assert await sdk.files.get_info("top/in/note") == e2b.EntryInfo(
        *("note", FileType.FILE, "/home/user/top/in/note", 3, 0o644, "-rw-r--r--", "user", "user"),
        datetime.datetime.fromtimestamp(86400.5, datetime.UTC),
        metadata={"fruit": "fig"},
    )
    assert [(each.name, each.type, each.symlink_target_type) for each in await sdk.files.list("top")] == [
        *(("in", FileType.DIR, None), ("link", FileType.SYMLINK, FileType.DIR), ("lost", FileType.SYMLINK, None))
    ]
    assert [each.name for each in await sdk.files.list("top", depth=5)] == ["in", "note", "link", "lost"]
    assert (await sdk.files.get_info("top/link")).symlink_target == "/home/user/top/in"

    moved = await sdk.files.rename("top/in/note", "other/note")
    assert (moved.path, moved.metadata) == ("/home/user/other/note", {"fruit": "fig"})
    for metadata in ({"nut": "pecan"}, None):
        await sdk.files.write("other/note", "new", metadata=metadata)
        assert (await sdk.files.get_info("other/note")).metadata == metadata
        await sdk.output("ln -f other/note twin")  # the next one is written in place
    await sdk.files.remove("top")
    await sdk.files.remove("top")
    assert [await sdk.files.exists(path) for path in ("top", "twin", "twin/below")] == [False, True, False]
    assert (await sdk.files.write("own", "root's", user="root")).path == "/root/own"
    assert (await sdk.files.get_info("own", user="root")).owner == "root"


async def test_file_failures_raise_their_own_classes(sdk):
    files = sdk.files
    await files.write("plain", "kept")
    for call in (files.read, files.list, files.get_info, sdk.watch, lambda path: files.rename(path, "b")):
        with pytest.raises(FileNotFoundException, match="/home/user/absent"):
            await call("absent")
    for call in (
        lambda: files.read("/tmp"),
        lambda: files.write("/tmp", "a"),
        lambda: files.write("plain", "lost", metadata={"key": "v" * 5000}),
        lambda: files.write("plain", "lost", metadata={"k" * 300: "v"}),
        lambda: files.list("plain"),
        lambda: files.make_dir("plain"),
        lambda: files.remove(""),
        lambda: files.read("a\0b"),
        lambda: sdk.watch("plain"),
    ):
        with pytest.raises(InvalidArgumentException):
            await call()
    for call in (files.read, files.exists):
        with pytest.raises(e2b.AuthenticationException, match="ghost"):
            await call("plain", user="ghost")
    for call in (lambda: files.write("/etc/mine", bytes(8 << 20)), lambda: files.make_dir("/etc/mine")):
        with pytest.raises(SandboxException, match="permission denied"):
            await call()
    assert await files.read("plain") == "kept"
    await sdk.output("install -o user /dev/null /etc/lent", user="root")
    assert await files.read((await files.write("/etc/lent", "mine")).path) == "mine"


async def test_a_watch_reports_each_change_but_no_temporary_files(sdk):
    await sdk.files.make_dir("top/old")
    flat, flat_until = await sdk.watch("top")
    deep, deep_until = await sdk.watch("top", recursive=True, include_entry=True, allow_network_mounts=True)
    await sdk.files.write("top/a", "1")
    await sdk.files.write("top/old/b", "22")
    await sdk.output("cd top; chmod 600 a; mv a c; rm c; mv old moved")
    await sdk.files.write("top/moved/b", "333")
    await sdk.output("cd top; mkdir -p x/y/z")
    await sdk.files.make_dir("top/end")
    assert [f"{event.type.value} {event.name}" for event in await flat_until("end") if event.entry is None] == [
        *("create a", "write a", "chmod a", "rename a", "create c", "remove c"),
        *("rename old", "create moved", "create x", "create end"),
    ]
    events = {f"{event.type.value} {event.name}": event.entry for event in await deep_until("end")}
    assert {"create old/b", "create x/y/z"} <= events.keys()
    assert (events["remove c"], "create moved/b" in events) == (None, False)
    assert (events["write moved/b"].path, events["write moved/b"].size) == ("/home/user/top/moved/b", 3)
    await flat.stop()
    await sdk.files.remove("top/end")
    assert [event.type.value for event in await deep_until("end")] == ["remove"]
    await deep.stop()


def test_a_listing_larger_than_one_answer_of_the_box_is_whole(sandbox):
    sandbox.commands.run("""python3 -c 'import os; [os.symlink("x" * 4000, f"/tmp/l{n}") for n in range(1100)]'""")
    assert len({entry.name for entry in sandbox.files.list("/tmp") if entry.symlink_target}) == 1100


def test_watches_are_bounded_and_say_what_they_missed(sandbox):
    sandbox.files.make_dir("top")
    watch = sandbox.files.watch_dir("top")
    sandbox.commands.run("cd top; for n in {1..5100}; do : >a; : >b; done")
    assert len(watch.get_new_events()) == 10_000
    with pytest.raises(SandboxException, match="missed changes"):
        watch.get_new_events()
    for _ in range(63):
        sandbox.files.watch_dir("top")
    with pytest.raises(e2b.RateLimitException, match="64 watches"):
        sandbox.files.watch_dir("top")
    watch.stop()
    with pytest.raises(e2b.NotFoundException):
        watch.stop()
    assert sandbox.files.watch_dir("top").get_new_events() == []


def test_a_signed_url_covers_one_path_and_a_broken_upload_changes_nothing(sandbox):
    with httpx2.Client(trust_env=False) as browser:
        url = sandbox.upload_url("signed")
        assert ok(browser.post(url, files={"file": ("/tmp/other", b"0123")}))[0]["path"] == "/home/user/signed"
        form = {"Content-Type": "multipart/form-data; boundary=b"}
        for headers, body in (
            (form, b'--b\r\nContent-Disposition: form-data; name="file"\r\n\r\nhalf'),
            (form, b"no form"),
            ({"Content-Encoding": "gzip"}, gzip.compress(b"cut short")[:-4]),
            ({"Content-Encoding": "gzip"}, b"not gzip"),
            ({"Content-Encoding": "br"}, b"other"),
        ):
            assert browser.post(url, headers=headers, content=body).status_code == 400
        assert browser.post(f"{url}&path=other", content=b"x").status_code in (400, 401)
        assert browser.get(sandbox.download_url("signed"), headers={"Range": "bytes=1-"}).content == b"123"
    assert (sandbox.files.exists("/tmp/other"), sandbox.files.exists("other")) == (False, False)


def test_our_own_routes_have_watches_attributes_and_ptys(box):
    with box.server.owner.stream("GET", f"{box.path}/files/watch", params={"path": ".", "entries": True}) as response:
        events = map(json.loads, response.iter_lines())
        assert next(events) == {"type": "start"}
        ok(box.post("/files/write", path="note", content="a", attributes={"fruit": "fig"}))
        event = next(events)
    assert (event["type"], event["path"], event["entry"]["attributes"]) == ("create", "note", {"fruit": "fig"})
    assert ok(box.get("/files/stat", path="note"))["owner"] == box.output("id -un")
    refused(box.get("/files/watch", path="absent"), 404, "not_found")

    process = box.start("stty -echo; echo up; read; stty size >&2", pty={"cols": 80, "rows": 24})
    ok(box.post(f"/processes/{process['id']}/resize", cols=100, rows=30))
    ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
    assert box.finish(process)["stdout"]["data"] == "up\r\n30 100\r\n"
