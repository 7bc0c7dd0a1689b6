"""The desktop, through REST, MCP and VNC, with real programs on it."""

import asyncio
import base64
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ..support import roots, runtimes
from ..support.beds import DEADLINE, eventually, need_programs
from ..support.desktops import PACKAGES, Desktop, InputRecorder, need_desktop
from ..support.server import Server, ok, refused, text_of

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("desktop")]

AWKWARD = "--Žluť 你好世界"
# More characters than there are keys to borrow.
MANY = "".join(map(chr, range(0x4E00, 0x4E40))) + " éÉßñ ЖжΩ 🌱 <>()|~\\\"'`"


@pytest.fixture(scope="module")
def shared_desktop(tmp_path_factory):
    need_desktop()
    env = {"LANG": "C", "LC_ALL": "C", "DESKBOX_SCREEN_SIZE": "1920x1080"}
    server = Server(tmp_path_factory.mktemp("desktop"), env=env).start()
    yield Desktop(server.default)
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def desktop(shared_desktop):
    """Its scaled coordinates are two thirds of the real ones."""
    yield shared_desktop
    box = shared_desktop.box
    ok(box.post("/control/release"))
    for process in box.processes():
        if process["exit_code"] is None and not process["id"].startswith("service-"):
            ok(box.post(f"/processes/{process['id']}/signal", signal="KILL"))
    eventually(lambda: not shared_desktop.windows())


async def control(client, action, **args):
    result = await client.call_tool("ControlDesktop", {"action": action, **args})
    assert not result.is_error, text_of(result)
    return text_of(result)


async def read(client, view):
    return text_of(await client.call_tool("ReadDesktop", {"view": view}))


async def see(client, **args):
    result = await client.call_tool("ReadDesktop", args)
    assert result.structured_content is None
    image, facts = result.content
    picture = Image.open(io.BytesIO(base64.b64decode(image.data)))
    assert image.mime_type == picture.get_format_mimetype()
    return picture, facts.text


def closing_of(socket):
    with pytest.raises(ConnectionClosed) as closed:
        list(iter(lambda: socket.recv(DEADLINE), None))
    return closed.value.rcvd.code, closed.value.rcvd.reason


async def test_an_agent_works_in_a_terminal_window(desktop):
    async with desktop.server.mcp() as client:
        assert await read(client, "windows") == "no windows are open"
        first = re.search(r"window=(\d+)", await control(client, "launch", text="xfce4-terminal -T One"))[1]
        second = re.search(r"window=(\d+)", await control(client, "launch", text="xfce4-terminal -T Two"))[1]
        assert re.fullmatch(r"window=\d+ 'Two' .* active\nwindow=\d+ 'One' .*\d", await read(client, "windows"))
        await control(client, "focus", window=first)
        await control(client, "copy", text="")
        assert await read(client, "clipboard") == "the clipboard holds no text"
        await control(client, "copy", text=AWKWARD)
        assert await read(client, "clipboard") == f"clipboard:\n{AWKWARD}"
        assert "'One'" in await control(client, "type", text="echo Pasted: ")
        await control(client, "press", keys="Ctrl+Shift+V")
        await control(client, "type", text=" >pasted\n")
        assert desktop.file("pasted") == f"Pasted: {AWKWARD}\n"
        assert await control(client, "close", window=second) == f"window {second} is closed"
        assert "no window" in text_of(await client.call_tool("ControlDesktop", {"action": "focus", "window": second}))
        await control(client, "restart")
        assert await read(client, "windows") == "no windows are open"


async def test_clicks_match_screenshot_coordinates_and_all_typed_text_arrives(desktop):
    desktop.browse(
        """<body onload="document.title = 'ready'">
        <textarea style="position: fixed; left: 500px; top: 300px; width: 9px; height: 9px; padding: 0; border: 0;
        resize: none; overflow: hidden; background: #f0f"></textarea>"""
    )

    def target(picture):
        return picture.point(lambda value: 255 * (value > 200)).convert("L").point(lambda v: v == 105).getbbox()

    desktop.wait_for_title("ready")
    eventually(lambda: target(desktop.picture()))
    async with desktop.server.mcp() as client:
        picture, facts = await see(client)
        assert (picture.size, facts.split()[0]) == ((1280, 720), "screen=1280x720")
        left, top, right, bottom = target(picture)
        x, y = (left + right) // 2, (top + bottom) // 2
        zoom, _ = await see(client, region=[x - 20, y - 10, 40, 20], format="jpeg")
        assert (zoom.format, zoom.size) == ("JPEG", (160, 80))
        assert zoom.getpixel((80, 40)) == pytest.approx((255, 0, 255), abs=20)
        await control(client, "click", x=x, y=y)
        assert f"pointer={x},{y}" in (await see(client))[1]
        for _ in range(10):
            await control(client, "type", text=AWKWARD)
        await control(client, "press", keys=["CapsLock"])
        await control(client, "type", text=f"\naB{MANY}")
        await control(client, "press", keys=["Caps_Lock", "ctrl+a", "Control+C"])
    assert eventually(lambda: (text := desktop.clipboard()).count("\n") and text) == f"{AWKWARD * 10}\naB{MANY}"


def test_each_gesture_reaches_the_program(desktop):
    witness = InputRecorder(desktop)
    desktop.do("/click", x=300, y=301, count=2, button="right", keys=["Ctrl"])
    desktop.do("/scroll", x=200, y=200, direction="up", count=1, scaled=True)
    desktop.do("/drag", x=100, y=200, to_x=700, to_y=500)
    desktop.do("/keys", keys=["Ctrl++", "ž"])
    assert witness.flush_events() == [
        *("+Control_L", *["+3@300,301", "-3@300,301"] * 2, "-Control_L"),
        *("+4@300,300", "-4@300,300", "+1@100,200", "-1@700,500"),
        *("+Control_L", "+Shift_L", "+plus", "-plus", "-Shift_L", "-Control_L", "+U017E", "-U017E"),
    ]
    desktop.do("/move", x=5, y=900)
    assert desktop.box.get("/desktop/screenshot", region="0,0,1,1").headers["X-Pointer"] == "5,900"
    assert desktop.picture().size == (1920, 1080)


def test_bad_input_is_refused_before_any_of_it_is_sent(desktop):
    witness = InputRecorder(desktop)
    for route, body, words in (
        ("/click", {"x": 1280, "y": 0, "scaled": True}, "1280x720"),
        ("/drag", {"x": 90, "y": 90, "to_x": -1, "to_y": 0}, "outside the screen"),
        ("/keys", {"keys": ["a", "Ctrl+Banana"]}, "not a key"),
        ("/type", {"text": "a\x1b"}, "No key types"),
    ):
        assert words in refused(desktop.request("POST", route, **body), 400, "invalid_request")
    refused(desktop.box.get("/desktop/screenshot", region="1900,0,21,5"), 400, "invalid_request")
    refused(desktop.request("DELETE", f"/windows/{1 << 70}"), 404, "window_not_found")
    failed = desktop.do("/launch", cmd="no-such-program")
    assert (failed["exit_code"], failed["window"], "not found" in failed["output"]) == (127, None, True)
    assert witness.flush_events() == []


def test_a_launched_window_is_found_though_it_has_the_id_of_one_that_just_closed(desktop):
    stay = "echo $$ >/tmp/last; exec xev >/dev/null"
    last = desktop.launch(stay)
    for turn in range(20):  # X gives out the lowest id that is free
        end_last = f"kill $(cat /tmp/last); while xwininfo -id {last['id']} >/dev/null; do :; done"
        before, last = last, desktop.launch(f"{end_last}; {stay} -name Turn{turn}")
        assert last["title"] == f"Turn{turn}"
        if last["id"] == before["id"]:
            break
    assert last["id"] == before["id"]


def test_a_background_that_comes_back_is_not_taken_for_the_launched_window(desktop):
    need_programs("pidof", "xprop")
    listed = "xprop -root _NET_CLIENT_LIST | grep -q ,"  # the panel and the background
    replace = f"kill -KILL $(pidof xfdesktop); while {listed}; do :; done; until {listed}; do :; done"
    assert desktop.launch(f"{replace}; exec xev")["title"] == "Event Tester"


def test_parallel_calls_do_not_interleave(desktop):
    desktop.launch("xfce4-terminal -x sh -c 'head -n 4 >lines; mv lines all-lines'")
    lines = [letter * 300 + "\n" for letter in "aBž你"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda line: desktop.do("/type", text=line), lines))
    assert sorted(desktop.file("all-lines").splitlines(keepends=True)) == sorted(lines)


@pytest.mark.parametrize("cause", ["cancel", "person"])
async def test_typing_that_is_cut_short_leaves_no_key_down(desktop, cause):
    witness = InputRecorder(desktop)
    async with desktop.server.mcp() as client:
        typing = asyncio.create_task(client.call_tool("ControlDesktop", {"action": "type", "text": MANY * 200}))
        await asyncio.to_thread(eventually, witness.events)
        if cause == "cancel":
            typing.cancel()
        else:
            ok(desktop.box.post("/control/take"))
            assert re.search(r"taken control.* \d+ of the \d+ keys were pressed", text_of(await typing))
        # This waits for its turn. Unlike a key, it does not tidy up first.
        ok(await asyncio.to_thread(desktop.box.request, "PUT", "/desktop/clipboard", json={"text": "next"}))
    with desktop.viewer(desktop.server.owner_token) as viewer:
        viewer.key("z")
        eventually(lambda: "-z" in witness.events())
        events = witness.events()
    assert len(events) < len(MANY) * 100
    assert sum(1 if event[0] == "+" else -1 for event in events) == 0


async def test_while_a_person_has_control_agents_can_only_look(desktop):
    witness, server = InputRecorder(desktop), desktop.server
    with desktop.viewer(server.agent_token) as agent, desktop.viewer(server.owner_token, "?person=Ana") as person:
        agent.pointer(1, 300, 300)
        agent.look()
        ok(server.agent.post(f"{desktop.box.path}/control/ask", json={"message": "Sign in"}))
        person.key("p")
        person.look()
        assert ok(desktop.box.get("/control"))["person"] == "Ana"
        agent.key("a")
        agent.pointer(4, 400, 400)
        assert len(agent.look()) == 4
        for method, route, body in (
            ("POST", "/click", {"x": 300, "y": 300}),
            ("POST", "/type", {"text": "a"}),
            ("POST", "/launch", {"cmd": "xev"}),
            ("PUT", "/clipboard", {"text": "a"}),
            ("DELETE", f"/windows/{witness.window['id']}", {}),
            ("DELETE", "", {}),
        ):
            refused(desktop.request(method, route, **body), 409, "person_in_control")
        async with server.mcp(token=server.owner_token) as client:
            assert "Ana" in text_of(await client.call_tool("ControlDesktop", {"action": "press", "keys": ["a"]}))
            await see(client)
        assert sorted(witness.flush_events()) == ["+1@300,300", "+p", "-1@300,300", "-p"]
        ok(desktop.box.post("/control/release"))
        agent.key("b")
        agent.look()
    assert witness.flush_events()[4:] == ["+b", "-b"]


def test_a_viewer_leaves_nothing_behind(desktop):
    witness = InputRecorder(desktop)
    with desktop.viewer(desktop.server.owner_token, "?read_only=true") as viewer:
        viewer.key("r")
        viewer.look()
    with desktop.viewer(desktop.server.owner_token) as viewer:
        for character in MANY[:30]:  # the VNC server takes every unused key for these
            viewer.key(character)
        viewer.pointer(1, 300, 300)
    eventually(lambda: "-1@300,300" in witness.events())
    desktop.do("/type", text="好")
    events = witness.flush_events()
    assert ("+r" in events, events[-2:]) == (False, ["+U597D", "-U597D"])


def test_the_websocket_takes_a_token_as_a_browser_offers_it(desktop):
    token = "deskbox.token." + base64.urlsafe_b64encode(desktop.server.agent_token.encode()).decode().rstrip("=")
    for name in ("deskbox.v1", "binary"):
        with desktop.socket(None, "/websockify", subprotocols=[name, token]) as socket:
            assert (socket.subprotocol, socket.recv(DEADLINE)) == (name, b"RFB 003.008\n")
    with pytest.raises(InvalidStatus, match="401"), desktop.socket(None, "/websockify"):
        pass
    with desktop.socket(desktop.server.agent_token, "/v1/boxes/ghost/desktop/vnc") as socket:
        assert closing_of(socket)[0] == 4404
    for nonsense, words in ((b"\x63", "unknown type"), (b"\6\0\0\0\x7f\xff\xff\xff", "1 MiB"), ("text", "binary")):
        with desktop.viewer(desktop.server.agent_token) as viewer:
            viewer.socket.send(nonsense)
            assert words in closing_of(viewer.socket)[1]


def test_the_display_needs_its_cookie_and_has_no_port(desktop):
    env = desktop.do()["environment"]
    assert desktop.box.output("xwininfo -root", env=env)
    assert desktop.box.run("xwininfo -root", env=env | {"XAUTHORITY": "/dev/null"})["exit_code"]
    assert not desktop.box.succeeds("grep -E ':1(7[0-9A-F]{2}) 0+:0000 0A' /proc/net/tcp*")  # 5888 to 6143


@pytest.mark.parametrize("victim", ["$(pidof Xtigervnc)", "$(ps -o ppid= -C Xtigervnc)"])
def test_a_desktop_that_dies_is_replaced(desktop, victim):
    need_programs("ps", "pidof")
    with desktop.viewer(desktop.server.agent_token) as viewer:
        desktop.box.output(f"kill -KILL {victim}")
        assert desktop.launch("xev")["title"] == "Event Tester"
        assert closing_of(viewer.socket) == (1001, "The desktop has ended. Connect again to start it.")
    eventually(lambda: len(desktop.box.output("pidof Xtigervnc xfwm4").split()) == 2)


def test_a_call_under_way_learns_that_the_desktop_died(desktop):
    response = desktop.request("POST", "/launch", cmd="kill -KILL $(pidof Xtigervnc); sleep 60")
    assert "ended during this call" in refused(response, 502, "desktop_failed")


@pytest.mark.parametrize(
    ("lie", "code"), [("length", "desktop_failed"), ("size", "desktop_failed"), ("area", "too_large")]
)
def test_a_server_in_the_box_is_not_believed(desktop, lie, code):
    liar = Desktop(desktop.server.create(env={"LIE": lie}))
    liar.box.upload(
        "/usr/local/bin/Xtigervnc", Path(__file__).parents[1].joinpath("support/fake_x_server.py").read_bytes()
    )
    liar.box.output("chmod +x /usr/local/bin/Xtigervnc")
    liar.box.output("for x in xfwm4 xfce4-panel xfdesktop xfsettingsd; do ln -s /bin/true /usr/local/bin/$x; done")
    response = liar.box.get("/desktop/screenshot")
    assert response.json()["code"] == code
    assert {"length": "makes no sense", "size": "65535x65535", "area": "Give a region"}[lie] in response.json()[
        "detail"
    ]
    ok(liar.box.request("DELETE"))


async def test_the_tools_are_small(desktop):
    async with desktop.server.mcp(path="/mcp?tools=desktop") as client:
        tools = [tool.model_dump(by_alias=True, exclude_none=True) for tool in (await client.list_tools()).tools]
        assert "needs toX" in text_of(await client.call_tool("ControlDesktop", {"action": "drag", "x": 1, "y": 1}))
    assert [(tool["name"], tool["annotations"]["readOnlyHint"]) for tool in tools] == [
        ("ReadDesktop", True),
        ("ControlDesktop", False),
    ]
    assert len(json.dumps(tools, separators=(",", ":"))) <= 1500


def test_boxes_on_the_host_runtime_have_a_desktop_each(new_server):
    need_desktop()
    server = new_server(env={"DESKBOX_RUNTIME": "host"}).start()
    desktops = [Desktop(server.create()), Desktop(server.create())]
    assert ok(desktops[0].request("GET")) == {"available": True, "running": False}
    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(lambda desktop: desktop.do()["environment"]["DISPLAY"], desktops))) == 2
    desktops[0].launch("xev")
    assert desktops[1].windows() == []
    ok(desktops[1].request("DELETE"))
    assert [ok(desktop.request("GET"))["running"] for desktop in desktops] == [True, False]
    assert not (server.user_home / ".config/xfce4").exists()


def test_an_image_without_a_desktop_says_what_to_install(desktop):
    bare = Desktop(runtimes.load_images(desktop.server).create(image="busybox:test"))
    assert ok(bare.request("GET")) == {"available": False, "running": False}
    assert f"apt-get install {' '.join(PACKAGES)}" in refused(bare.request("POST"), 501, "missing_program")


@pytest.mark.timeout(900)  # the first run builds the image
def test_those_packages_are_enough_for_an_ordinary_user(desktop):
    with roots.debian(*PACKAGES).open("rb") as archive:
        ok(desktop.server.owner.post("/v1/images/import", params={"name": "xfce:test"}, content=archive, timeout=600))
    users = Desktop(desktop.server.create(image="xfce:test", user="1500"))
    users.launch("xfce4-terminal")
    users.do("/type", text=f"echo $(id -u) {AWKWARD} >typed\n")
    assert users.file("typed") == f"1500 {AWKWARD}\n"
