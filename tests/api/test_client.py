"""The SDK's features, in both its blocking and async variants."""

# ruff: noqa: F811

import io
import json
import os
import pickle
import signal
import tarfile

import anyio
import httpx2
import pytest

import deskbox

from ..support.beds import DEADLINE
from ..support.sdk import (
    box,  # noqa: F401
    client,  # noqa: F401
    client_of,
    variant,  # noqa: F401
)

pytestmark = pytest.mark.anyio

EVERY_BYTE = bytes(range(256))


async def test_a_command_gives_exact_bytes_and_a_failure_is_a_result(box):
    result = await box.run(r"printf 'a\377\0b'; echo $COLOUR $N $PWD >&2; exit 3", env={"N": "7"}, cwd="/tmp")
    assert (result.stdout_bytes, result.stdout, result.stderr) == (b"a\xff\0b", "a\ufffd\0b", "teal 7 /tmp\n")
    assert (result.exit_code, result.ok, result.truncated) == (3, False, False)
    assert (await box.run(["printf", "%s", "$(no shell)"])).stdout == "$(no shell)"
    assert (await box.run("cat; echo after")).stdout == "after\n"
    assert (await box.run("cat", stdin=EVERY_BYTE)).stdout_bytes == EVERY_BYTE

    with pytest.raises(deskbox.CommandError, match=r"exited with 4\.\nno such thing") as raised:
        await box.run("echo no such thing >&2; exit 4", check=True)
    assert pickle.loads(pickle.dumps(raised.value)).result == raised.value.result
    with pytest.raises(TypeError, match="'usr'"):
        await box.run("id", usr="nobody")
    late = await box.run("echo begun; sleep 600", timeout=0.3)
    assert (late.timed_out, late.exit_code, late.ok) == (True, -1, False)


async def test_input_and_output_of_any_size_pass_and_a_cap_keeps_both_ends(box):
    data = os.urandom(3 << 20)
    assert (await box.run("cat", stdin=data)).stdout_bytes == data
    assert (await box.run("head -c 3", stdin=io.BytesIO(data))).stdout_bytes == data[:3]
    cut = await box.run("echo BEGIN; head -c 2000000 /dev/zero; echo END", max_output=12)
    assert (cut.stdout, cut.truncated) == ("BEGIN\n\0\0END\n", True)


async def test_output_comes_while_the_command_runs_and_leaving_ends_it(box):
    heard = []
    await box.run(r"printf '\342\202'; sleep 0.1; printf '\254'; echo oh >&2", on_stdout=heard.append)
    assert heard == ["€"]

    async with box.stream("while read line; do echo got $line; done; printf bye", keep_stdin_open=True) as stream:
        await stream.process.write("one\n")
        lines = []
        async for line in stream.lines():
            lines.append(line.text)
            if line.text == "got one\n":
                await stream.process.write("two\n")
                await stream.process.close_stdin()
        assert lines == ["got one\n", "got two\n", "bye"]
        assert (await stream.wait()).stdout == "".join(lines)

    for keep_stdin_open in (False, True):
        async with box.stream("echo up; sleep 600", keep_stdin_open=keep_stdin_open) as stream:
            async for output in stream:
                assert (output.stream, output.text) == ("stdout", "up\n")
                break
        left = await stream.wait()
        assert (left.stdout, left.exit_code) == ("up\n", -signal.SIGTERM)


async def test_a_background_command_is_waited_for_signalled_and_found_again(box):
    process = await box.spawn("trap 'echo caught; exit 5' USR1; echo up; sleep 600 & wait")
    async for _ in process.stream():
        break
    with pytest.raises(TimeoutError, match="still runs"):
        await process.wait(0.05)
    assert await process.poll() is None
    await (await box.processes.get(process.id)).signal(signal.SIGUSR1)
    result = await process.wait()
    assert (result.stdout, result.exit_code) == ("up\ncaught\n", 5)

    other = await box.spawn(["sleep", "600"])
    await other.kill()
    assert {each.id: each.info.cancelled for each in await box.processes.list()} == {process.id: False, other.id: True}


async def test_cancelling_a_task_ends_its_command_and_deletes_its_box(server):
    async with deskbox.AsyncClient(server.url, server.agent_token) as client:
        with pytest.raises(deskbox.InvalidRequestError, match="Await it"):
            deskbox.AsyncBox(client=client).files  # noqa: B018
        with anyio.CancelScope() as outer:
            async with deskbox.AsyncBox(client=client) as box:

                async def cancel(_):
                    inner.cancel()

                with anyio.CancelScope() as inner:
                    await box.run("echo up; sleep 600", on_stdout=cancel)
                (process,) = await box.processes.list()
                code = await process.poll(DEADLINE)
                outer.cancel()
                await anyio.sleep_forever()
        assert (code, [each.name for each in await client.boxes.list()]) == (-signal.SIGTERM, ["default"])


async def test_files_keep_their_bytes_and_their_errors_are_the_builtins(box):
    files, name = box.files, "deep/résumé 表 #1+50%.bin"
    assert (await files.write(name, [EVERY_BYTE, b"", EVERY_BYTE], mode=0o600)).bytes == 512
    assert (await files.read_bytes(name), (await files.stat(name)).mode) == (EVERY_BYTE * 2, 0o600)
    async with files.stream(name) as pieces:
        assert b"".join([piece async for piece in pieces]) == EVERY_BYTE * 2
    await files.write("a.txt", io.StringIO("red\r\ngreen\r\nblue\r\n"))
    assert await files.edit("a.txt", "green", "teal") == 1
    assert await files.edit_many("a.txt", [("teal", "mime"), ("mim", "lim")]) == 2
    await files.mkdir("x/y")
    await files.move("a.txt", "x/b.txt")
    assert (await files.read("x/b.txt"), await files.read_lines("x/b.txt", 2, 1)) == (
        "red\r\nlime\r\nblue\r\n",
        "lime\r\n",
    )
    assert [(entry.name, entry.type) for entry in await files.list("x")] == [("b.txt", "file"), ("y", "dir")]
    assert [match.line for match in (await files.search("LIME", ignore_case=True)).matches] == [2]

    for builtin, code, call in [
        (FileNotFoundError, "not_found", lambda: files.read("a.txt")),
        (IsADirectoryError, "is_directory", lambda: files.read("x")),
        (NotADirectoryError, "not_directory", lambda: files.list("x/b.txt")),
        (FileExistsError, "already_exists", lambda: files.move(name, "x/b.txt")),
        (ValueError, "invalid_request", lambda: files.write("a\udcff", "")),
        (ValueError, "too_large", lambda: files.read_bytes(name, max_bytes=511)),
    ]:
        with pytest.raises(builtin) as raised:
            await call()
        assert (raised.value.code, isinstance(raised.value, deskbox.DeskboxError)) == (code, True)
    await files.delete("x", recursive=True)
    assert (await files.exists("x"), await files.exists(name)) == (False, True)


async def test_a_folder_is_watched_and_a_command_gets_a_pty(box):
    async with box.files.watch(entries=True) as changes:
        await box.files.mkdir("new")
        async for change in changes:
            assert (change.type, change.path, change.entry.type) == ("create", "new", "dir")
            break
    await box.files.write("noted", EVERY_BYTE, attributes={"colour": "teal"})
    assert ((await box.files.stat("noted")).attributes, await box.files.read_bytes("noted")) == (
        {"colour": "teal"},
        EVERY_BYTE,
    )

    process = await box.spawn("read; stty size", pty={"cols": 40, "rows": 9})
    await process.resize(50, 11)
    await process.write("\n")
    assert (await process.wait()).stdout.split() == ["11", "50"]


async def test_folders_travel_both_ways_and_a_download_that_fails_changes_nothing(box, tmp_path):
    (tmp_path / "in/sub").mkdir(parents=True)
    (tool := tmp_path / "in/sub/tool").write_text("#!/bin/sh\necho ran\n")
    tool.chmod(0o755)
    await box.files.upload(tmp_path / "in", "there")
    await box.files.upload(tool, "alone")
    assert (await box.run("there/sub/tool; ./alone; echo new > there/made")).stdout == "ran\nran\n"
    await box.files.download("there", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").rglob("*")) == ["made", "sub", "tool"]
    with pytest.raises(deskbox.TooLargeError):
        await box.files.download("alone", tmp_path / "out/made", max_bytes=3)
    assert ((tmp_path / "out/made").read_text(), len(os.listdir(tmp_path / "out"))) == ("new\n", 2)
    await box.files.download("alone", tmp_path / "out/made")
    assert (tmp_path / "out/made").read_text() == tool.read_text()


async def test_a_box_is_found_changed_kept_and_deleted(client):
    async with await client.boxes.create(name="pear", labels={"a": "b=c"}, lifetime_seconds=500) as box:
        assert [info.id for info in await client.boxes.list({"a": "b=c"})] == [box.id]
        async with await client.boxes.get("pear") as found:
            assert found.id == box.id
        await box.pause()
        with pytest.raises(deskbox.BoxNotRunningError):
            await box.run("true")
        await box.resume()
        await box.stop()
        assert (await box.status()).state == "stopped"
        await box.start()
        before = box.info.expires_at
        await box.renew(5000)
        assert (await box.inspect()).expires_at > before + 4000
        assert box.id in [sample.id for sample in await client.usage()]
        with pytest.raises(deskbox.AlreadyExistsError):
            await client.boxes.create(name="pear")
    with pytest.raises(deskbox.BoxNotFoundError):
        await box.run("true")
    await box.delete()

    async with await client.boxes.create() as kept:
        await kept.keep()
    assert (await kept.inspect()).lease_seconds is None
    await client.boxes.delete(kept.name)
    with pytest.raises(ValueError, match="lifetime_secs"):
        await client.boxes.create(lifetime_secs=3)
    for name in ("", "default/desktop"):
        with pytest.raises(ValueError, match="not a name"):
            await client.boxes.delete(name)


async def test_snapshots_forks_and_review(client, tmp_path):
    mounts = [{"source": tmp_path, "target": "/project", "review": True}]
    async with await client.boxes.create(mounts=mounts) as box:
        await box.files.write("/root/f", "one")
        first = await box.snapshot("first")
        await box.files.write("/root/f", "two")
        assert [(each.path, each.change) for each in (await box.diff(first, "/root")).changes] == [
            ("/root/f", "modified")
        ]
        async with await box.fork() as now, await box.fork("first") as then:
            assert (await now.files.read("/root/f"), await then.files.read("/root/f")) == ("two", "one")
        assert {info.name for info in await client.boxes.list()} == {"default", box.name}
        await box.rollback(first, keep_previous=False)
        assert await box.files.read("/root/f") == "one"
        assert [each.id for each in await box.snapshots()] == [first.id] == [(await client.snapshots.get("first")).id]

        await box.run("echo 1 > /project/a; echo 2 > /project/b")
        pending = await box.review.pending("/project/a")
        assert (await box.review.apply(seen=pending.changes)).applied == ["/project/a"]
        discarded = await box.review.discard()
        assert (os.listdir(tmp_path), await box.files.exists("/project/b")) == (["a"], False)
    for snapshot in (first.id, discarded):
        assert snapshot in [each.id for each in await client.snapshots.list()]
        await client.snapshots.delete(snapshot)


async def test_a_terminal_is_driven_and_recorded(client, box, tmp_path):
    async with await box.terminals.open("work", cols=60, rows=10) as terminal:
        turn = await terminal.run("echo $((6 * 7)); false", wait_for="prompt")
        assert ("42" in turn.output, turn.exit_code) == (True, 1)
        await terminal.resize(70, 12)
        await terminal.send("stty size\n", wait_for="none")
        assert (await terminal.wait(pattern="12 70")).reason == "pattern"
        for text in ((await terminal.screen()).text, await terminal.scrollback(), (await terminal.output()).text):
            assert "12 70" in text
        assert [each.name for each in await box.terminals.list()] == [(await box.terminals.get("work")).name]
    with pytest.raises(LookupError):
        await box.terminals.get("work")
    (recording,) = (each for each in await client.recordings.list() if each.box_id == box.id)
    await client.recordings.download(recording.id, tmp_path / "cast")
    assert "42" in (tmp_path / "cast").read_text()
    await client.recordings.delete(recording.id)


async def test_ports_network_and_secrets(client, box):
    with pytest.raises(deskbox.TimedOutError):
        await box.ports.wait(8000, timeout=0)
    await box.files.write("index.html", "pear")
    await box.spawn("python3 -m http.server 8000 --bind 127.0.0.1")
    await box.ports.wait(8000, DEADLINE)
    for link in (await box.ports.url(8000), (await box.ports.share(8000, 60)).url):
        url = httpx2.URL(link)
        with httpx2.Client(trust_env=False, headers={"Host": url.netloc.decode()}) as http:
            assert http.get(url.copy_with(host="127.0.0.1")).text == "pear"

    await box.network.set("allowlist", allow=["a.test"])
    await box.network.allow("b.test")
    assert (await box.network.get()).allow == ["a.test", "b.test"]
    assert (await box.network.disallow("a.test")).allow == ["b.test"]
    await client.secrets.set("pear", "a-long-enough-value", hosts=["a.test"], boxes=[box.name])
    assert [secret.env for secret in await client.secrets.list()] == [["PEAR"]]
    assert (await box.run("printenv PEAR", check=True)).stdout.strip() not in ("", "a-long-enough-value")
    await client.secrets.delete("pear")


async def test_tokens_hand_over_and_the_timeline(server, client, variant, tmp_path):
    token = await client.tokens.create(name="worker", quota={"boxes": 5})
    assert (token.id in [each.id for each in await client.tokens.list()], token.token in repr(token)) == (True, False)
    await client.tokens.set_quota(token.id, boxes=1)
    async with client_of(variant, server.url, token.token) as agent:
        async with await agent.boxes.create() as box:
            assert (await agent.tokens.quota()).used["boxes"] == 1
            with pytest.raises(deskbox.CapacityError):
                await agent.boxes.create(wait=0.05)
            assert (await box.control.ask("Help")).state == "asked"
            assert (await box.control.withdraw()).state == "agent"
            with pytest.raises(PermissionError):
                await box.control.take()
            owned = await client.boxes.get(box.id)
            await owned.control.take("Ana")
            with pytest.raises(deskbox.PersonInControlError, match="Ana"):
                await box.stop()
            await owned.control.release("Done")
            assert (await box.control.get(wait=DEADLINE)).note == "Done"
        await client.tokens.revoke(token.id)
        with pytest.raises(deskbox.AuthenticationError):
            await agent.boxes.list()

    timeline = client.timeline(box.id)
    actions = [event.facts["action"] async for event in timeline.events("control", follow=True)]
    assert actions == ["ask", "withdraw", "take", "release"]
    await timeline.export(tmp_path / "events", "control")
    assert [json.loads(line)["kind"] for line in (tmp_path / "events").read_text().splitlines()] == ["control"] * 4
    assert box.id in [each.box_id for each in await client.timelines()]
    assert (await client.dashboard_url()).startswith(server.url)
    assert (await client.request("GET", "/healthz"))["root"] == (await client.health()).root


async def test_images_templates_volumes_and_exports(client, tmp_path):
    with tarfile.open(tmp_path / "root.tar", "w") as archive:
        archive.addfile(tarfile.TarInfo("marker"), io.BytesIO())
    (image,) = await client.images.load(tmp_path / "root.tar", "sdk:test")
    assert (await client.images.pull("sdk:test", if_missing=True)).id == image.id
    with pytest.raises(deskbox.DeskboxError) as raised:
        await client.images.pull("127.0.0.1:1/nothing")
    assert raised.value.code == "pull_failed"

    await client.templates.set("sdk", image="sdk:test", volumes=[{"name": "sdk", "target": "/data"}])
    assert await client.templates.build("sdk") == image.id
    assert await client.templates.get("sdk") in await client.templates.list()
    async with await client.boxes.create(template="sdk") as box:
        await box.files.write("/made", "pear")
        assert [volume.boxes for volume in await client.volumes.list() if volume.name == "sdk"] == [[box.name]]
        snapshot = await box.snapshot()
    await client.snapshots.export(snapshot.id, tmp_path / "export.tar")
    again = await client.snapshots.load(tmp_path / "export.tar")
    async with await client.boxes.create(snapshot=again.id) as box:
        assert (await box.files.read("/made"), await box.files.exists("/marker")) == ("pear", True)

    for each in (snapshot, again):
        await client.snapshots.delete(each.id)
    await client.templates.delete("sdk")
    await client.volumes.delete("sdk")
    await client.images.delete("sdk:test")
    await client.images.prune()
    assert image.id not in [each.id for each in await client.images.list()]
