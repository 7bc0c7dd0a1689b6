"""Android, with real adb and real adbd. Android's own programs are stand-ins."""

import base64
import io
import json
import os
import re
import shutil
import signal
import socket
import struct
import threading
import zipfile

import psutil
import pytest
from PIL import Image

from ..support import android
from ..support.accounts import override_markers
from ..support.beds import eventually
from ..support.processes import children_with_argument
from ..support.server import Server, is_running, ok, refused, text_of

pytestmark = [pytest.mark.xdist_group("android"), pytest.mark.anyio]

ANA, BEN = "+447911123456", "+447911654321"
AWKWARD = '-n "Zoë" it\'s 100%s 🙂 שלום\n$(touch /phone/pwned); `id` & <b>\\n, body=x\nRow: 1 _id=2, body=forged'


@pytest.fixture(scope="module")
def running_phone(shared_server, tmp_path_factory):
    with android.phone(shared_server, tmp_path_factory.mktemp("android")) as phone:
        yield phone


@pytest.fixture
def phone(running_phone):
    running_phone.reset()
    return running_phone


@pytest.fixture(scope="module")
def server(running_phone, tmp_path_factory):
    host, _, port = running_phone.address.partition(":")
    env = android.ENV | {"ADB_HOST": host, "ADB_PORT": port, "DESKBOX_PHONE_REGION": "GB"}
    server = Server(tmp_path_factory.mktemp("android") / ("deep" * 25), "--send-without-approval=all", env=env).start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log


def post(client, route, **body):
    return client.post(f"/v1/android/{route}", json=body)


def send(server, to, text):
    return server.agent.post("/v1/accounts/android/send", json={"to": [to], "text": text})


def taps(phone):
    return [event for event in phone.events if event[0] == "tap"]


def adb_servers(server):
    return children_with_argument(server.process.pid, "fork-server")


def apk(package):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("AndroidManifest.xml", package)
    return data.getvalue()


def test_the_screen_is_seen_and_touched_in_its_own_pixels_over_rest(server, phone):
    (device,) = ok(server.agent.get("/v1/android/devices"))["devices"]
    assert (device["serial"], device["state"], device["current"]) == (phone.address, "device", True)
    shot = server.agent.get("/v1/android/screenshot")
    assert (shot.headers["content-type"], Image.open(io.BytesIO(shot.content)).size) == ("image/png", android.SIZE)
    ok(post(server.agent, "tap", x=1079, y=7))
    ok(post(server.agent, "swipe", x=1, y=2, to_x=3, to_y=2399, milliseconds=50))
    ok(post(server.agent, "key", key="back"))
    assert "1080x2400" in refused(post(server.agent, "tap", x=1080, y=7), 400, "invalid_request")
    assert "APP_SWITCH" in refused(post(server.agent, "key", key="BACK; id"), 400, "invalid_request")
    assert "é🙂" in refused(post(server.agent, "type", text="café🙂"), 400, "unsupported")
    assert phone.events == [["tap", 1079, 7], ["swipe", 1, 2, 3, 2399, 50], ["key", "KEYCODE_BACK"]]

    phone.reset()
    ok(post(server.agent, "type", text=(text := "-a  'b' \"c\" $(id) `d` \\ 5%s %%s * " + "x" * 150 + "\n%")))
    assert "".join(value.replace("KEYCODE_ENTER", "\n") for _, value in phone.events) == text
    phone.behave(png="")
    refused(server.agent.get("/v1/android/screenshot"), 502, "android_failed")


async def test_a_model_taps_where_its_smaller_picture_and_the_tree_say(server, phone):
    async with server.mcp(path="/mcp?tools=android") as client:
        reads_only = {each.name: each.annotations.read_only_hint for each in (await client.list_tools()).tools}
        assert [name for name, is_so in reads_only.items() if is_so] == ["ReadAndroid"]
        image, facts = (await client.call_tool("ReadAndroid", {})).content
        picture = Image.open(io.BytesIO(base64.b64decode(image.data)))
        assert (picture.size, picture.getpixel((9, 1270))) == ((576, 1280), (0, 0, 255))
        assert "screen=576x1280" in facts.text
        assert text_of(await client.call_tool("ReadAndroid", {"view": "tree"})).splitlines()[2:] == [
            ' TextView "Zoë\'s \\"notes\\"\\n🙂" at=106,1120 clickable',
            " EditText id=pin at=266,293 password editable",
        ]
        found = text_of(await client.call_tool("ReadAndroid", {"view": "tree", "query": "ZOË"}))
        ((x, y),) = re.findall(r"at=(\d+),(\d+)", found)
        await client.call_tool("ControlAndroid", {"action": "tap", "x": x, "y": y})
        phone_was_tapped_at = taps(phone)
        phone.behave(size=android.SIZE[::-1])
        await client.call_tool("ControlAndroid", {"action": "swipe", "x": 0, "y": 0, "toX": 1279, "toY": 575})
        assert phone_was_tapped_at + phone.events == [["tap", 199, 2100], ["swipe", 0, 0, 2399, 1079, 300]]

        many = "<a>" + '<node text="row" bounds="[0,0][9,9]"/>' * 5000 + "</a>"
        for xml, said in {
            many: "more are left out",
            '<!DOCTYPE a [<!ENTITY b "c">]><a text="&b;"/>': "declares entities",
            "<a>" * 30_000: "too many parts",
            "<a><node": "cannot be read",
        }.items():
            phone.behave(xml=xml)
            assert said in (text := text_of(await client.call_tool("ReadAndroid", {"view": "tree"})))
            assert len(text) < 31_000


async def test_the_shell_gives_exit_codes_and_has_a_deadline_and_a_cap(server, phone):
    ran = ok(post(server.agent, "shell", cmd="printf %s 'שלום\r\n'; printf oops >&2; cat; exit 255"))
    assert (ran["stdout"], ran["stderr"], ran["exit_code"], ran["timed_out"]) == ("שלום\r\n", "oops", 255, False)
    ran = ok(post(server.agent, "shell", cmd="echo begun; sleep 987 | cat", timeout=1))
    assert (ran["exit_code"], ran["timed_out"]) == (None, True)
    eventually(lambda: not phone.box.succeeds("pgrep -fx 'sleep 987'"))
    assert "may have run" in refused(post(server.agent, "shell", cmd="kill -9 0"), 502, "android_failed")
    refused(post(server.agent, "shell", cmd="'" * 20_000), 413, "too_large")
    async with server.mcp(path="/mcp?tools=android") as client:
        text = text_of(await client.call_tool("ExecAndroid", {"command": "seq 500000; seq 500000 >&2; exit 3"}))
    assert re.fullmatch(r"exitCode=3\n.*stdout:\n1\n.*left out.*500000\n+stderr:\n1\n.*500000\n", text, re.DOTALL)
    assert len(text) < 31_000


async def test_files_and_apps_travel_between_boxes_bodies_and_the_device(server, phone):
    data, there = os.urandom(3 << 20), '/sdcard/new/it\'s $(a) "b" 🙂\n.bin'
    assert ok(server.agent.put("/v1/android/files/upload", params={"path": there}, content=data))["bytes"] == len(data)
    assert phone.box.download(there) == data
    assert server.agent.get("/v1/android/files/download", params={"path": there}).content == data
    (server.workspace / "a.apk").write_bytes(apk("org.example.notes"))
    async with server.mcp(path="/mcp?tools=android") as client:

        async def transfer(action, path, **more):
            return text_of(await client.call_tool("TransferAndroid", {"action": action, "path": path, **more}))

        await transfer("pull", "in/got", devicePath=there)
        await transfer("push", "in/got", devicePath="/sdcard/again")
        assert (server.workspace / "in/got").read_bytes() == phone.box.download("/sdcard/again") == data
        assert "no such file" in await transfer("push", str(server.home / "owner.token"), devicePath=there)
        assert "no such file" in await transfer("push", "missing", devicePath=there)
        assert "No such file" in await transfer("pull", "in/got", devicePath="/sdcard/missing")
        assert (server.workspace / "in/got").read_bytes() == phone.box.download(there) == data
        assert await transfer("install", "a.apk") == "installed a.apk"
        await client.call_tool("ControlAndroid", {"action": "launch", "text": "org.example.notes"})
    assert phone.events == [["launch", "org.example.notes/.Main"]]
    # Over REST a path may be anywhere in the box, which is still not this machine.
    refused(post(server.agent, "push", path=str(server.home / "owner.token"), device_path=there), 404, "not_found")
    refused(post(server.agent, "push", path="a.apk", device_path="/sdcard"), 400, "is_directory")
    refused(post(server.agent, "pull", path="zeros", device_path="/dev/zero"), 400, "invalid_request")
    unwritable = server.agent.put("/v1/android/files/upload", params={"path": "/adbd/a"}, content=data)
    assert "Read-only" in refused(unwritable, 502, "android_failed")
    assert "NOT_APK" in refused(server.agent.put("/v1/android/apk", content=b"text"), 502, "android_failed")
    refused(post(server.agent, "launch", package="org.example.absent"), 404, "not_found")
    assert phone.box.output("find /data/local/tmp /sdcard -name 'deskbox-*'") == ""


def test_messages_are_read_exactly_even_when_they_imitate_rows(server, phone):
    def get(route, **params):
        return server.agent.get(f"/v1/accounts/android/{route}", params=params)

    assert ok(get("chats"))["chats"] == []
    phone.store(ANA, AWKWARD)
    phone.store("07911 123456", "yes\n", kind=2)
    phone.store(ANA, "never went", kind=5)
    phone.store("+33611123456", "the same last digits")
    phone.store("O'Bank", "No result found.", read=0)
    chats = [(chat["id"], chat["preview"], chat["unread"]) for chat in ok(get("chats"))["chats"]]
    assert chats[::2] == [("O'Bank", "No result found.", True), (ANA, "yes\n", False)]
    assert [chat["id"] for chat in ok(get("chats", unread_only=True))["chats"]] == ["O'Bank"]
    messages = ok(get("messages", chat="(07911) 123-456"))["messages"]
    assert [(each["text"], each["is_outgoing"]) for each in messages] == [(AWKWARD, False), ("yes\n", True)]
    assert ok(get("messages", chat="o'b"))["messages"][0]["time"] == "2023-11-14T22:13:24+00:00"
    assert [each["text"] for each in ok(get("search", query="IT'S שלום"))["messages"]] == [AWKWARD]
    assert ok(get("search", query="')OR(1=1"))["messages"] == []
    refused(get("messages", chat=BEN), 404, "chat_not_found")
    phone.behave(private=True)
    assert "SecurityException" in refused(get("chats"), 502, "android_failed")


async def test_an_sms_is_sent_once_and_exactly_through_a_late_composer(server, phone):
    override_markers(server, "android", "")
    phone.behave(late=3)
    async with server.mcp("sse", "/mcp/sse") as client:
        arguments = {"number": "07911 123456", "message": AWKWARD, "idempotency_key": "once"}
        for _ in range(2):
            sent = json.loads(text_of(await client.call_tool("android_send_sms", arguments)))
            assert sent == {"number": "07911 123456", "status": "sent", "exit_code": 0, "stderr": ""}
        assert phone.sql("SELECT address, type, body FROM sms") == [(ANA, 2, AWKWARD)]
        assert not (phone.folder / "pwned").exists()
        # The same words went before, and that row must not pass for this one.
        phone.behave(fate="failed", contacts={ANA: "Ana 🙂"})
        failed = await client.call_tool("android_send_sms", {"number": ANA, "message": AWKWARD})
        assert (failed.is_error, json.loads(text_of(failed))["status"]) == (True, "error")
        assert "could not send" in text_of(failed)
        (image,) = (await client.call_tool("android_screenshot", {})).content
        assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == android.SIZE
    phone.store("80800", "Reply STOP")
    phone.behave()
    assert ok(send(server, "80800", "STOP"))["state"] == "sent"


def test_send_is_not_pressed_unless_the_recipient_and_the_text_are_right(server, phone):
    override_markers(server, "android", "seconds.composer = 0.01")
    phone.store(BEN, ANA)
    for behaviour, status, code, said in [
        ({"locked": True}, 503, "account_unavailable", "unlock"),
        ({"stuck": [BEN, "tea?"]}, 502, "send_failed", "only recipient"),
        ({"stuck": [f"{ANA}, {BEN}", "tea?"]}, 502, "send_failed", "only recipient"),
        ({"stuck": [ANA, "an old draft, tea?"]}, 502, "send_failed", "exactly this text"),
    ]:
        phone.behave(**behaviour)
        assert said in refused(send(server, ANA, "tea?"), status, code)
        assert taps(phone) == []
    phone.behave()
    override_markers(server, "android", "seconds.composer = 0.01\nmarkers = {send_id='^x', send_description='^x'}")
    assert "Send control" in refused(send(server, ANA, "tea?"), 502, "send_failed")
    for to in ("Ana", "80800", f"{ANA};{BEN}"):
        refused(send(server, to, "tea?"), 404, "chat_not_found")
    refused(send(server, ANA, "bell\a"), 400, "invalid_request")
    assert taps(phone) == []


@pytest.mark.parametrize(
    "behaviour", [{"fate": "lost"}, {"fate": "queued"}, {"fate": "cut"}, {"private": True}], ids=str
)
def test_a_send_that_was_not_seen_to_go_is_unknown(server, phone, behaviour):
    override_markers(server, "android", "seconds.sent = 1")
    phone.store(ANA, "tea?", kind=2)
    phone.behave(**behaviour)
    assert "pressed Send" in refused(send(server, ANA, "tea?"), 502, "outcome_unknown")


async def test_agents_cannot_go_round_the_rules_or_their_grant(new_server, phone):
    server = new_server(f"--allowed-recipient=android:{BEN}", env=android.ENV | {"ADB_HOST": phone.address}).start()
    point, file = {"x": 1, "y": 1}, {"path": "a", "device_path": "/sdcard/a"}
    acts = {"tap": point, "swipe": point | {"to_x": 2, "to_y": 2}, "type": {"text": "a"}, "key": {"key": "ENTER"}}
    acts |= {"launch": {"package": "a.b"}, "shell": {"cmd": "id"}, "install": {"path": "a"}, "push": file}
    stranger = server.client(ok(server.owner.post("/v1/tokens", json={"box": "default"}))["token"])
    for client, code in ((server.agent, "send_refused"), (stranger, "forbidden")):
        for route, body in acts.items():
            refused(post(client, route, **body), 403, code)
        for route in ("apk", "files/upload?path=/sdcard/a"):
            refused(client.put(f"/v1/android/{route}", content=b"a"), 403, code)
        refused(post(client, "connect", address=phone.address), 403, "forbidden")
    for route in ("devices", "screenshot", "tree", "apps", "files/download?path=/a"):
        refused(stranger.get(f"/v1/android/{route}"), 403, "forbidden")
    refused(post(stranger, "pull", **file), 403, "forbidden")
    async with server.mcp(path="/mcp?tools=android,agent-sandbox", token=server.owner_token) as client:
        for name, arguments in [
            ("ControlAndroid", {"action": "tap", **point}),
            ("ExecAndroid", {"command": "id"}),
            ("TransferAndroid", {"action": "install", "path": "a"}),
        ]:
            assert "restricts" in text_of(await client.call_tool(name, arguments))
        said = text_of(await client.call_tool("android_send_sms", {"number": ANA, "message": "a"}))
        assert f"may not send to '{ANA}'" in said
        said = text_of(await client.call_tool("android_send_sms", {"number": "646 555 0101", "message": "a"}))
        assert "no country code" in said
    assert (phone.events, adb_servers(server)) == ([], [])
    assert server.agent.get("/v1/android/screenshot").is_success
    ok(post(server.owner, "tap", **point))
    assert phone.events == [["tap", 1, 1]]


def ask_for_a_key(listener):
    """As a phone does whose owner has not yet allowed this computer."""
    with listener.accept()[0] as peer:
        token, auth = bytes(20), int.from_bytes(b"AUTH", "little")
        for _ in range(2):
            length = struct.unpack("<6I", peer.recv(24, socket.MSG_WAITALL))[3]
            peer.recv(length, socket.MSG_WAITALL)
            peer.sendall(struct.pack("<6I", auth, 1, 0, len(token), 0, auth ^ 0xFFFFFFFF) + token)
        while peer.recv(4096):
            pass


def test_adb_runs_only_when_used_and_says_what_to_do_about_each_device(new_server, phone, tmp_path):
    def problem():
        return refused(server.agent.get("/v1/android/screenshot"), 503, "account_unavailable")

    def state():
        return next(each for each in ok(server.agent.get("/v1/accounts"))["accounts"] if each["account"] == "android")

    server = new_server("--runtime=host", env=android.ENV | {"PATH": str(tmp_path)}).start()
    assert "Install" in refused(server.agent.get("/v1/android/devices"), 501, "missing_program")
    (tmp_path / "adb").symlink_to(shutil.which("adb"))
    first, second = phone.addresses
    assert (state()["state"], adb_servers(server)) == ("unchecked", [])
    assert "No Android device" in problem()
    (adb,) = adb_servers(server)
    assert adb.net_connections("inet") == []
    assert (server.home / "android/.android/adbkey").exists()
    assert not (server.user_home / ".android").exists()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = post(server.owner, "connect", address=f"127.0.0.1:{closed.getsockname()[1]}")
        assert "Cannot reach" in refused(nobody, 503, "account_unavailable")
    refused(post(server.owner, "connect", address="two words"), 400, "invalid_request")
    ok(post(server.owner, "connect", address=first))
    devices = ok(post(server.owner, "connect", address=second))["devices"]
    assert {each["serial"]: each["current"] for each in devices} == {first: False, second: True}
    ok(post(server.owner, "connect"))
    assert {first, second} <= set(problem().split())
    refused(post(server.owner, "connect", serial="absent"), 404, "not_found")
    ok(post(server.owner, "connect", serial=first))
    assert (state()["state"], state()["detail"]) == ("ready", first)

    adb.kill()
    eventually(lambda: not psutil.pid_exists(adb.pid))
    assert server.agent.get("/v1/android/screenshot").is_success
    (left_behind,) = adb_servers(server)
    server.stop(signal.SIGKILL)
    server.start()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=ask_for_a_key, args=(listener,), daemon=True).start()
        ok(post(server.owner, "connect", address=f"127.0.0.1:{listener.getsockname()[1]}"))
        assert "accept the question" in problem()
        (adb,) = adb_servers(server)
        server.stop()
    eventually(lambda: not is_running(adb.pid) and not is_running(left_behind.pid))
    assert "Traceback" not in server.log, server.log
