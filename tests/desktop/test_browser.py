"""The browser's routes and tools, with a real Chromium."""

import base64
import io
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest
from PIL import Image
from playwright.async_api import async_playwright
from websockets.sync.client import connect

from ..support import site
from ..support.beds import DEADLINE, eventually, need_programs
from ..support.browser import act, value
from ..support.frozen import TIMEOUT, pause_past_timeout
from ..support.processes import children_with_argument
from ..support.server import Server, ok, refused, text_of
from ..support.site import HOME

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    need_programs("chromium")
    server = Server(tmp_path_factory.mktemp("browser"), env={"BASE_PATH": "/lab", "CANARY": "pear"}).start()
    yield site.serve_in(server.default)
    server.close()
    assert "Traceback" not in server.log + (server.home / "logs/workers.log").read_text()


@pytest.fixture
def box(shared):
    """On one new tab."""
    for tab in ok(shared.get("/browser/tabs"))["tabs"]:
        act(shared, "close_tab", tab=tab["id"])
    return shared


def ref(snapshot, name):
    return re.search(rf'"{name}"[^\n]*?\[ref=(\w+)\]', snapshot)[1]


def picture(data):
    return Image.open(io.BytesIO(base64.b64decode(data)))


async def test_an_agent_orders_across_two_tabs_with_refs_alone(box):
    box.upload("note é.txt", b"wrap it")
    async with box.server.mcp() as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, text_of(result)
            return text_of(result)

        async def do(action, **arguments):
            return await call("ControlBrowser", action=action, **arguments)

        shop = await do("navigate", text=f"localhost:{site.PORT}")
        form = await do("click", target=ref(shop, "Order"))
        assert "opened, and became the current one" in form
        await do("fill", target=ref(form, "Name"), text="Žofie 你好")
        await do("click", target=ref(form, "Gift"))
        assert "Selected: l" in await do("select", target=ref(form, "Size"), values=["Large"])
        await do("upload", target=ref(form, "Attach"), values=["note é.txt"])
        await do("click", target=ref(form, "Agree"))
        assert "Thanks" in await call("ReadBrowser", find="thanks")
        done = await do("press", target=ref(form, "Name"), text="Enter")
        assert "Žofie 你好|on|l|wrap it|agreed" in done
        for name in ("receipt.txt", "receipt (1).txt"):
            assert f"Downloads/{name}" in await do("click", target=ref(done, "Receipt"))
            assert await call("ReadFile", path=f"Downloads/{name}") == "paid"
        assert "saved" in await call("ReadBrowser", view="downloads")
        assert "'Order'" in await do("back")
        assert "'Shop'" in await do("close_tab")
        assert (await call("ReadBrowser", view="tabs")).count("Tab t") == 1
        await do("pdf", text="shop.pdf")
        assert box.download("shop.pdf").startswith(b"%PDF")
        assert await do("evaluate", text="({sum: 1 + 1})") == '{"sum": 2}'
        for arguments, words in (
            ({"action": "click", "target": ref(form, "Agree")}, "new snapshot"),
            ({"action": "upload", "target": "a", "values": ["absent.txt"]}, "absent.txt"),
            ({"action": "navigate", "text": "localhost:9999"}, "ERR_CONNECTION_REFUSED"),
            ({"action": "fill", "target": "e1"}, "fill needs text"),
            ({"action": "select_tab", "tab": "t999"}, "The tabs are"),
        ):
            result = await client.call_tool("ControlBrowser", arguments)
            assert (result.is_error, words in text_of(result)) == (True, True), text_of(result)


def test_agent_sandboxs_routes_keep_their_shapes(box):
    def post(route, **body):
        return box.server.agent.post(f"/v1/browser/{route}", json=body)

    assert ok(post("navigate", url=f"{HOME}/toys")).items() >= {"status": "ok", "url": f"{HOME}/toys"}.items()
    assert ok(post("type", selector="input", text="é!")).items() >= {"status": "ok", "chars_typed": 2}.items()
    assert value(box, "field.value") == "oldé!"
    assert ok(post("click", selector="#absent", x=1, y=1)) == {"selector": "#absent", "status": "not_found"}
    assert ok(post("click", x=5, y=5)) == {"x": 5, "y": 5, "status": "ok"}
    assert [post("click", **body).status_code for body in ({}, {"selector": "a[["}, {"selector": "#hidden"})] == [
        400,
        502,
        502,
    ]
    assert ok(post("scroll", x=9, y=9, delta_y=300)) == {"x": 9, "y": 9, "delta_x": 0, "delta_y": 300, "status": "ok"}
    assert value(box, "[scrollY, out.textContent]") == [300, "wheel true"]
    for script, result, kind in (
        ("let a = 2; Promise.resolve(a)", 2, "number"),
        ("NaN", None, "number"),
        ("Math.round(-0.2)", 0, "number"),
        ("2n ** 64n", str(2**64), "bigint"),
        ("void 0", None, "undefined"),
    ):
        assert ok(post("evaluate", js=script)) == {"result": result, "type": kind, "status": "ok"}
    thrown = ok(post("evaluate", js="throw new Error('no')"))
    assert (thrown["result"][:18], thrown["type"], thrown["status"]) == ("Uncaught Error: no", "exception", "error")
    refused(post("evaluate", js="window"), 502, "browser_failed")
    assert picture(ok(box.server.agent.get("/v1/browser/screenshot"))["data"]).height == 3000
    refused(post("navigate", url="not a url"), 502, "browser_failed")
    assert ok(post("navigate", url="http://localhost:9999"))["errorText"] == "net::ERR_CONNECTION_REFUSED"
    assert ok(post("navigate", url="data:text/html,hi"))["status"] == "ok"
    status = ok(box.server.agent.get("/v1/status"))
    assert (status["services"]["browser"], status["running"]) == (True, ["browser"])


async def test_agent_sandboxs_tools_keep_their_shapes(box):
    async with box.server.mcp("sse", "/mcp/sse") as client:

        async def call(tool, **arguments):
            return json.loads(text_of(await client.call_tool(tool, arguments)))

        assert client.server_info.name == "agent-sandbox"
        assert await call("shell_execute", cmd="pwd; exit 3") == {"stdout": "/root\n", "stderr": "", "exit_code": 3}
        assert (await call("shell_execute", cmd="sleep 600", timeout=0))["stderr"] == "Command timed out after 0s"
        assert await call("file_write", path="/root/a/b", content="é") == {"path": "/root/a/b", "bytes": 2}
        assert await call("file_read", path="/root/a/b") == {"content": "é", "path": "/root/a/b"}
        assert (await call("file_list", path="/root/a"))["entries"][0].keys() == {"name", "type", "size", "modified"}
        assert await call("file_delete", path="/root/a/b") == {"path": "/root/a/b", "deleted": True}
        assert await call("file_read", path="/root/a/b") == {"error": "File not found: /root/a/b"}
        assert (await call("browser_navigate", url=f"{HOME}/toys")).keys() >= {"frameId", "loaderId", "status"}
        assert await call("browser_click", selector="p#over") == {"selector": "p#over", "status": "ok"}
        assert await call("browser_type", selector="#no", text="x") == {
            "selector": "#no",
            "status": "not_found",
            "chars_typed": 0,
        }
        assert await call("browser_evaluate", js="out.textContent") == {
            "status": "ok",
            "type": "string",
            "result": "hovered",
        }
        assert (await client.call_tool("browser_screenshot", {})).content[0].mime_type == "image/png"
        assert await call("absent") == {"error": "Unknown tool: absent"}
        assert text_of(await client.call_tool("file_read", {})).startswith("Input validation error")


def test_the_other_actions_and_the_logs(box):
    act(box, "navigate", url=f"{HOME}/toys")
    for action, fields, said in (
        ("hover", {"selector": "#over"}, "hovered"),
        ("drag", {"selector": "#thing", "to_selector": "#bin"}, "dropped"),
    ):
        act(box, action, **fields)
        assert ok(box.get("/browser/text", selector="#out"))["text"] == said
    act(box, "press", selector="#field", text="ctrl+a Backspace a Shift+B +")
    assert value(box, "field.value") == "aB+"
    act(box, "click", selector="#later")
    act(box, "wait", text="At last")
    refused(box.post("/browser/act", action="wait", text="At last", gone=True, timeout=0.2), 504, "timeout")
    refused(box.post("/browser/act", action="click", selector="#absent", timeout=0.5), 404, "element_not_found")
    assert "elements" in refused(box.post("/browser/act", action="click", selector="p"), 502, "browser_failed")
    assert act(box, "click", selector="#ask")["dialog"] == {"type": "prompt", "message": "Who?"}
    assert "Who?" in refused(box.get("/browser/snapshot"), 409, "dialog_open")
    assert act(box, "accept", text="Ana")["dialog"] is None
    assert value(box, "out.textContent") == "Ana"
    tile = picture(ok(box.get("/browser/screenshot", selector="#tile"))["data"]).convert("RGB")
    assert (tile.size, tile.getpixel((25, 20))) == ((50, 40), (255, 0, 0))
    assert box.get("/browser/screenshot", format="jpeg", raw=True, full_page=False).content.startswith(b"\xff\xd8")
    assert {"warning": "careful"}.items() <= {
        each["level"]: each["text"] for each in ok(box.get("/browser/console"))["entries"]
    }.items()
    assert (f"{HOME}/missing", 404) in [
        (each["url"], each["status"]) for each in ok(box.get("/browser/network"))["entries"]
    ]
    assert "outside the viewport" in act(box, "click", x=5, y=2500)["news"][0]
    value(box, "slow.href = URL.createObjectURL(new Blob(['hi'])); slow.download = '你'.repeat(120) + '.txt'")
    act(box, "click", selector="#slow")
    assert box.download(ok(box.get("/browser/downloads", wait=DEADLINE))["downloads"][-1]["path"]) == b"hi"
    assert act(box, "forward")["news"][-1:] == ["There is no page to go forward to."]


async def call_tool(box, tool, **arguments):
    async with box.server.mcp() as client:
        text = text_of(await client.call_tool(tool, arguments))
    assert len(text.encode()) < 10_000
    return text


def last_request(box, path):
    entry = [each for each in ok(box.get("/browser/network"))["entries"] if path in each["url"]][-1]
    return ok(box.get(f"/browser/network/{entry['id']}"))


async def test_a_tab_takes_a_size_or_a_device(box):
    act(box, "navigate", url=f"{HOME}/phone")
    facts = "[innerWidth, devicePixelRatio, navigator.maxTouchPoints, /iPhone/.test(navigator.userAgent)]"
    before = value(box, facts)
    assert "500x400" in await call_tool(box, "ControlBrowser", action="viewport", text="500 x 400")
    assert picture(ok(box.get("/browser/screenshot", full_page=False))["data"]).size == (500, 400)
    assert "as iPhone 15" in await call_tool(box, "ControlBrowser", action="viewport", text="iphone15")
    act(box, "reload")
    assert picture(ok(box.get("/browser/screenshot"))["data"]).size == (393, 2000)
    assert value(box, facts) == [393, 3, 1, True]
    value(box, "scrollTo(0, 1000)")
    shot = picture(ok(box.get("/browser/screenshot", full_page=False))["data"]).convert("RGB")
    assert (shot.width, shot.getpixel((220, 120))) == (393, (255, 0, 0))
    assert act(box, "click", x=220, y=120)["tab"]["title"] == "Hit"
    assert "Pixel 7" in refused(box.post("/browser/act", action="viewport", device="Pixle 7"), 400, "invalid_request")
    assert box.post("/browser/act", action="viewport", width=500).is_client_error
    await call_tool(box, "ControlBrowser", action="viewport")
    eventually(lambda: value(box, facts) == before)


async def test_console_errors_have_their_place_and_stack(box):
    act(box, "navigate", url=f"{HOME}/broken")
    plain, logged, thrown, syntax = ok(box.get("/browser/console"))["entries"]
    script = f"{HOME}/broken.js"
    assert (plain["text"], plain["location"], plain["stack"]) == ("plain", f"{script}:1:9", [f"at {script}:1:9"])
    assert (logged["text"], logged["stack"]) == ("Error: logged", [f"at {script}:2:15"])
    assert (thrown["location"], thrown["stack"]) == (f"{script}:4:8", [f"at inner ({script}:4:8)", f"at {script}:6:1"])
    assert syntax["location"].startswith(f"{HOME}/broken:2:")
    assert f"\n    at inner ({script}:4:8)" in await call_tool(box, "ReadBrowser", view="console", find="TypeError")
    value(box, "for (let n = 0; n < 9; n++) console.log(`n${n}`, '你'.repeat(900))")
    newest = await call_tool(box, "ReadBrowser", view="console")
    assert ("n8" in newest, "n5" in newest, "offset=3" in newest) == (True, False, True)
    assert "n5" in await call_tool(box, "ReadBrowser", view="console", offset=3)


async def test_a_request_shows_its_headers_and_bodies_but_no_credentials(box):
    act(box, "navigate", url=HOME)
    send = "fetch('/echo', {method: 'POST', body: %s, headers: {Authorization: 'Basic c2Vj', 'X-Trace': '7'}})"
    for body in ("'first'", "'é'.repeat(9000) + 'end'"):
        value(box, send % body + ".then(response => response.text())")
    eventually(lambda: last_request(box, "/echo")["response_body"])
    details = last_request(box, "/echo")
    sent = {each["name"].lower(): each["value"] for each in details["request_headers"]}
    assert (sent["x-trace"], sent["authorization"], sent["cookie"]) == ("7", "Basic (hidden)", "visit=(hidden)")
    assert {"name": "Set-Cookie", "value": "visit=(hidden); Path=/echo"} in details["response_headers"]
    assert details["request_body"]["content"] == details["response_body"]["content"] == "é" * 9000 + "end"
    assert f"{details['id']} 422 POST" in await call_tool(box, "ReadBrowser", view="network")
    first = await call_tool(box, "ReadBrowser", view="network", target=details["id"])
    assert ("Request body (18003 bytes)" in first, "éend" in first) == (True, False)
    pages = [first]
    while offset := re.search(r"offset=(\d+)", pages[-1]):
        pages.append(await call_tool(box, "ReadBrowser", view="network", target=details["id"], offset=offset[1]))
    assert ("".join(pages).count("é"), pages[-1][-4:]) == (18_000, "éend")
    value(box, "void fetch('/slow')")
    assert eventually(lambda: "/slow" in box.get("/browser/network").text)
    assert last_request(box, "/slow")["status"] is None
    refused(box.get("/browser/network/r999"), 404, "not_found")


def test_requests_never_show_what_a_person_typed(box):
    def everything():
        entries = ok(box.get("/browser/network"))["entries"]
        return json.dumps([ok(box.get(f"/browser/network/{each['id']}")) for each in entries])

    act(box, "navigate", url=f"{HOME}/sign-in")
    ok(box.post("/control/take", person="ana"))
    act(box, "fill", selector="#password", text="hunter2")
    value(box, "fetch('/echo?' + password.value, {method: 'POST', body: password.value}).then(() => 0)")
    ok(box.post("/control/release", person="ana"))
    act(box, "click", selector="#send")
    act(box, "reload")
    assert (everything().count('"POST"'), "hunter2" in everything()) == (3, False)
    assert "withheld" in last_request(box, "/done")["note"]
    act(box, "navigate", url=f"{HOME}/sign-in")
    act(box, "fill", selector="#password", text="mine")
    act(box, "click", selector="#send")
    assert last_request(box, "/done")["request_body"]["content"] == "password=mine"


async def test_a_link_to_a_pdf_gives_its_text_and_the_file(box):
    for link, name in (("#here", "report.pdf"), ("#away", "report (1).pdf")):
        act(box, "navigate", url=f"{HOME}/papers")
        said = await call_tool(box, "ControlBrowser", action="click", target=link)
        path = ok(box.get("/browser/downloads", wait=DEADLINE))["downloads"][-1]["path"]
        assert (Path(path).name, box.download(path), "(nothing)" in said) == (name, site.REPORT, False)
        lines = (await call_tool(box, "ReadBrowser")).splitlines()
        assert lines[-6:-2] == ["[PDF page 1 of 3]", "Sales rose", "[PDF page 2 of 3]", "Costs fell"]
        assert "no text" in lines[-1]
    assert box.get("/browser/pdf").content == site.REPORT
    assert act(box, "navigate", url=f"file://{path}")["news"] == []
    assert ok(box.get("/browser/text", find="costs"))["text"] == "Costs fell"
    act(box, "navigate", url=f"{HOME}/papers")
    assert "ref=" in ok(box.get("/browser/snapshot"))["text"]
    act(box, "click", selector="#make")
    assert "answer to a form" in ok(box.get("/browser/text"))["text"]


def test_only_a_real_download_reaches_a_project_and_undo_knows_whose_it_is(shared, tmp_path):
    box = site.serve_in(shared.server.create(mounts=[{"source": str(tmp_path), "target": "/workspace"}]))
    act(box, "navigate", url=f"{HOME}/report.pdf")
    (viewed,) = ok(box.get("/browser/downloads", wait=DEADLINE))["downloads"]
    assert (box.download(viewed["path"]), list(tmp_path.iterdir())) == (site.REPORT, [])
    # It begins long after the call that set it off.
    act(box, "navigate", url=HOME)
    value(box, "void setTimeout(() => location = '/receipt', 2500)")
    eventually((tmp_path / "Downloads/receipt.txt").exists)
    ok(box.get("/browser/downloads", wait=DEADLINE))
    changes = ok(box.post("/undo"))["changes"]
    assert ({each["reason"] for each in changes}, list(tmp_path.iterdir())) == ({None}, [])
    ok(box.post("/stop"))


def test_a_pdf_that_is_damaged_or_too_large_says_so(box):
    bomb = site.pdf_of(b"BT /F 12 Tf (Fine) Tj ET", b" " * (80 << 20))
    for name, content, words in (("cut", site.REPORT[:200], "it is damaged"), ("bomb", bomb, "too complex")):
        box.upload(f"/tmp/{name}.pdf", content)
        act(box, "navigate", url=f"file:///tmp/{name}.pdf")
        assert words in ok(box.get("/browser/text", timeout=DEADLINE))["text"]
    act(box, "navigate", url=f"{HOME}/huge.pdf")
    assert "over 50 MiB" in ok(box.get("/browser/text", timeout=DEADLINE))["text"]


async def test_agent_sandboxs_clients_hear_of_a_dialog_and_navigate_past_it(box):
    def post(route, **body):
        return box.server.agent.post(f"/v1/browser/{route}", json=body)

    ok(post("navigate", url=f"{HOME}/nagging"))
    assert ok(post("click", selector="#nag"))["dialog"] == {"type": "alert", "message": "Again"}
    assert "navigate" in refused(post("evaluate", js="1"), 409, "dialog_open")
    assert "was dismissed" in str(ok(post("navigate", url=f"{HOME}/nagging"))["news"])
    assert "dialog" not in ok(post("click", selector="#guard"))
    assert "dialog" not in ok(post("navigate", url=HOME))
    assert value(box, "document.title") == "Shop"
    async with box.server.mcp("sse", "/mcp/sse") as client:
        loaded = json.loads(text_of(await client.call_tool("browser_navigate", {"url": f"{HOME}/greeting"})))
    assert (loaded["dialog"]["message"], bool(loaded["loaderId"])) == ("Hello", True)
    greeted = ok(box.get("/browser/tabs"))["tabs"][0]["id"]
    assert act(box, "navigate", url=f"{HOME}/nagging")["tab"]["id"] == greeted
    act(box, "click", selector="#guard")
    assert act(box, "navigate", url=HOME)["dialog"]["type"] == "beforeunload"
    assert act(box, "navigate", url=f"{HOME}/toys")["tab"]["title"] == "Toys"


def test_reading_and_waiting_reach_into_frames_and_shadow_trees(box):
    act(box, "navigate", url=f"{HOME}/nested")
    act(box, "wait", text="Agree", timeout=5)
    refused(box.post("/browser/act", action="wait", text="Agree", gone=True, timeout=0.2), 504, "timeout")
    assert ok(box.get("/browser/text"))["text"].split() == ["Light", "Dark", "slotted", "Aim", "Agree"]
    whole = ok(box.get("/browser/snapshot"))["text"]
    assert whole.count("- iframe") == 3
    part = ok(box.get("/browser/snapshot", selector="#host"))["text"]
    assert ("Dark" in part, "Light" in part) == (True, False)
    act(box, "click", ref=ref(whole, "Aim"))
    assert ok(box.get("/browser/text", ref=ref(whole, "Aim")))["text"] == "Hit"
    refused(box.get("/browser/text", selector="#absent", timeout=1), 404, "element_not_found")
    portal = act(box, "navigate", url=f"{HOME}/portal")["tab"]["id"]
    assert act(box, "click", ref=ref(ok(box.get("/browser/snapshot"))["text"], "Order"))["tab"]["id"] != portal


def test_parallel_calls_never_mix_their_keys(box):
    act(box, "navigate", url="data:text/html,<textarea id=pad></textarea>")
    act(box, "click", selector="#pad")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda letter: act(box, "type", text=letter * 15), "abcd"))
    assert re.fullmatch(r"((.)\2{14}){4}", value(box, "pad.value"))
    value(box, "pad.value = ''; pad.onkeyup = event => event.key == 'b' && alert()")
    assert ok(box.post("/browser/type", selector="#pad", text="abcccccc"))["chars_typed"] == 2
    act(box, "accept")
    act(box, "type", text="dd")
    assert value(box, "pad.value") == "abdd"


def test_an_action_ends_when_its_caller_leaves_or_a_person_takes_over(box):
    agent = box.server.agent
    page = "data:text/html,<input id=pad><button id=late hidden onclick='pad.value = 1'>Late</button>"
    behind = act(box, "navigate", url=page)["tab"]["id"]
    with pytest.raises(httpx2.ReadTimeout):
        agent.post("/v1/browser/act", json={"action": "click", "selector": "#late", "timeout": 600}, timeout=0.3)
    act(box, "click", selector="#pad")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(agent.post, "/v1/browser/act", json={"action": "type", "text": "a" * 100_000})
        eventually(lambda: value(box, "pad.value"))
        ok(box.post("/control/take", person="ana"))
        refused(call.result(), 409, "person_in_control")
        act(box, "fill", selector="#pad", text="mine")
        value(box, "late.hidden = false")
        front = act(box, "new_tab")["tab"]["id"]
        refused(agent.get("/v1/browser/screenshot", params={"tab": behind}), 409, "person_in_control")
        refused(agent.post("/v1/browser/act", json={"action": "wait", "tab": behind}), 409, "person_in_control")
        ok(agent.get("/v1/browser/screenshot", params={"tab": front}))
        ok(box.post("/control/release", person="ana"))
        act(box, "close_tab")
        assert value(box, "pad.value") == "mine"


def test_a_pause_counts_against_no_timeout_of_the_browser(box):
    act(box, "navigate", url="data:text/html,<button id=late hidden onclick='window.clicked = 1'>Late</button>")
    script = "window.began = 1; new Promise(done => late.addEventListener('click', () => done(7)))"
    with ThreadPoolExecutor() as pool:
        click = pool.submit(box.post, "/browser/act", action="click", selector="#late", timeout=TIMEOUT)
        evaluation = pool.submit(box.post, "/browser/evaluate", js=script, timeout=TIMEOUT)
        eventually(lambda: value(box, "window.began"))
        pause_past_timeout(box)
        value(box, "late.hidden = false")
        ok(click.result())
        assert ok(evaluation.result())["result"] == 7


async def test_a_huge_page_comes_in_pieces_that_say_how_to_go_on(box):
    act(box, "navigate", url=f"{HOME}/tall")
    async with box.server.mcp() as client:
        first = text_of(await client.call_tool("ReadBrowser", {}))
        offset = int(re.search(r"offset=(\d+)", first)[1])
        assert (len(first.encode()) < 10_000, "link 4999." in first) == (True, False)
        last_seen = int(re.findall(r"link (\d+)\.", first)[-1])
        assert f"link {last_seen + 1}." in text_of(await client.call_tool("ReadBrowser", {"offset": offset}))
        assert text_of(await client.call_tool("ReadBrowser", {"find": "LINK 4999"})).count("link ") == 2
        result = await client.call_tool("ReadBrowser", {"view": "screenshot", "fullPage": True})
    assert (picture(result.content[0].data).height, result.structured_content) == (8000, None)
    assert "offset=8000" in result.content[-1].text


def test_pages_that_never_finish_are_named_and_the_next_call_works(box):
    assert act(box, "navigate", url=f"{HOME}/endless", timeout=3)["still_loading"]
    assert ok(box.get("/browser/text"))["text"] == "Begun"
    assert "did not answer" in refused(
        box.post("/browser/act", action="navigate", url=f"{HOME}/slow", timeout=1), 504, "timeout"
    )
    assert "never yielded" in act(box, "navigate", url=f"{HOME}/stuck", timeout=3)["news"][0]
    act(box, "navigate", url=f"{HOME}/toys")
    assert "never yielded" in refused(
        box.post("/browser/act", action="click", selector="#spin", timeout=2), 504, "timeout"
    )
    assert "never yielded" in refused(box.post("/browser/evaluate", js="for (;;);", timeout=1), 504, "timeout")
    assert "not arrived yet" in act(box, "click", selector="#slow", timeout=2)["news"][0]
    assert "waiting for a site" in refused(box.get("/browser/text", timeout=0.2), 504, "timeout")
    act(box, "navigate", url=f"{HOME}/stuck-frame")
    value(box, "frames[0].postMessage('', '*')")
    eventually(lambda: "left out" in str(ok(box.get("/browser/snapshot", find="Around"))["news"]))
    act(box, "navigate", url=f"{HOME}/toys")
    box.post("/browser/act", action="navigate", url="chrome://crash", timeout=5)
    eventually(lambda: "crashed" in box.get("/browser/text").text)
    assert act(box, "navigate", url=HOME)["tab"]["title"] == "Shop"


async def test_stock_playwright_connects_and_what_it_closes_or_kills_comes_back(box):
    server, headers = box.server, {"Authorization": f"Bearer {box.server.agent_token}"}
    act(box, "navigate", url=HOME)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.connect_over_cdp(f"{server.url}/cdp", headers=headers)
        (page,) = browser.contexts[0].pages
        assert await page.evaluate("text => document.title + text.length", "x" * 3_000_000) == "Shop3000000"
        ok(box.post("/control/take", person="ana"))
        with pytest.raises(Exception, match=r"taken control|destroyed"):
            await page.evaluate("1")
        refused(server.agent.post("/v1/browser/navigate", json={"url": HOME}), 409, "person_in_control")
        ok(server.agent.get("/v1/browser/snapshot"))
        ok(box.post("/control/release", person="ana"))
        await page.close()
    assert "Downloaded" in " ".join(act(box, "navigate", url=f"{HOME}/receipt")["news"])
    version = box.request("GET", "/cdp/json/version", headers={"Host": "127.0.0.2:9443"})
    assert version.headers["Content-Security-Policy"] == "sandbox"
    assert ok(version)["webSocketDebuggerUrl"].startswith(f"ws://127.0.0.2:9443/lab{box.path}/devtools/browser/")
    act(box, "navigate", url=HOME)
    act(box, "new_tab")
    (shop,) = (target["id"] for target in ok(server.agent.get("/cdp/json")) if target["title"] == "Shop")
    server.agent.get(f"/cdp/json/activate/{shop}").raise_for_status()
    assert value(box, "document.title") == "Shop"
    assert server.client(None).get("/cdp/json/version").status_code == 401
    (process,) = (
        each for each in box.processes() if each["id"].startswith("service-browser") and each["exit_code"] is None
    )
    box.output(f"kill -9 {process['pid']}")
    assert "restarted" in act(box, "navigate", url=HOME)["news"][0]


def test_a_person_sees_the_page_and_types_in_it(box):
    url, headers = (
        f"ws{box.server.url[4:]}{box.path}/browser/view",
        {"Authorization": f"Bearer {box.server.owner_token}"},
    )
    with connect(url, additional_headers=headers, proxy=None, max_size=None) as view:

        def until(condition):
            while not condition(message := view.recv(DEADLINE)):
                pass
            return message

        page = "<body style='background: lime'><input oninput='document.title = this.value' style='height: 50px'>"
        view.send(json.dumps({"type": "navigate", "url": f"data:text/html,{page}"}))
        until(
            lambda message: isinstance(message, bytes) and Image.open(io.BytesIO(message)).getpixel((300, 300))[0] < 50
        )
        for action in ("down", "up"):
            view.send(json.dumps({"type": "mouse", "action": action, "x": 30, "y": 30}))
        for order in ({"type": "key", "action": "down", "key": "ž"}, {"type": "text", "text": "luť"}, "nonsense"):
            view.send(json.dumps(order))
        until(lambda message: isinstance(message, str) and "invalid_request" in message)
        assert value(box, "document.title") == "žluť"


def test_the_driver_sees_nothing_of_the_machine(box):
    (driver,) = children_with_argument(box.server.process.pid, "run-driver", recursive=True)
    root = Path(f"/proc/{driver.pid}/root")
    assert (root / "usr").exists()
    assert not any((root / str(path)[1:]).exists() for path in (box.server.home, box.server.workspace, "/etc/passwd"))
    assert os.readlink(f"/proc/{driver.pid}/ns/net") != os.readlink("/proc/self/ns/net")
    assert "CANARY" not in driver.environ()
    (sockets,) = {word for word in driver.parent().parent().cmdline() if re.fullmatch(r"/tmp/deskbox-\w{8}", word)}
    assert not Path(sockets).exists()
