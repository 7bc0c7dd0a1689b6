"""The dashboard, in real Chromium, behind a path prefix."""

import contextlib
import re
import shutil
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
from playwright.sync_api import expect

import hatch_build
from deskbox.api.dashboard import links
from deskbox.auth.principal import Principal
from deskbox.base.errors import DeskboxError

from ..support.beds import DEADLINE, eventually, need_programs
from ..support.dashboard import PHONE, Person, chromium
from ..support.person import Pty
from ..support.server import Server, ok, refused, text_of

CHECKOUT = Path(__file__).parents[2]
MARKUP = "<img src=x onerror=alert(1)><b>bold"


@pytest.fixture(scope="module")
def prefixed_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("dashboard"), "--network=none", env={"BASE_PATH": "/lab"}).start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def server(prefixed_server):
    yield prefixed_server
    for box in ok(prefixed_server.owner.get("/v1/boxes"))["boxes"]:
        ok(prefixed_server.owner.delete(f"/v1/boxes/{box['id']}"))


@pytest.fixture
def new_person(browser, server):
    """Makes a person with a fresh profile. No test may meet a policy violation or an uncaught error."""
    people = []

    def make(at=server, **options):
        people.append(Person(browser, at, **options))
        return people[-1]

    yield make
    for person in people:
        person.context.close()
    assert [fault for person in people for fault in person.faults] == []


@pytest.fixture
def person(new_person):
    return new_person()


def ask_person(server, **arguments):
    async def call():
        async with server.mcp() as client:
            return text_of(await client.call_tool("AskPerson", arguments))

    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop
        return thread.submit(anyio.run, call).result()


def test_the_printed_link_works_once_and_signing_out_revokes_its_token(server, person, new_person):
    requested = []
    person.page.on("request", lambda request: requested.append(request.url))
    person.page.goto(link := server.cli("open", "--print").stdout.strip())
    expect(person.page.get_by_role("heading", name="Getting started")).to_be_visible()
    assert (person.page.url, person.context.cookies()) == (f"{server.url}/#/", [])
    assert all(url.startswith(f"{server.url}/") and "code=" not in url for url in requested)

    latecomer = new_person()
    latecomer.page.goto(link)
    expect(latecomer.page.get_by_role("alert")).to_contain_text("has been used")

    session = server.client(person.token)
    mine = ok(session.get("/v1/tokens"))["tokens"][-1]
    assert round((mine["expires_at"] - mine["created_at"]) / 86400) == 30
    person.button("Sign out").click()
    expect(person.button("Sign in")).to_be_visible()
    assert session.get("/v1/tokens").status_code == 401


def test_a_pasted_token_is_not_stored_and_a_revoked_session_signs_out(server, person):
    person.go("/boxes/default/files")
    for token, words in (
        ("wrong", "does not accept"),
        (server.agent_token, "an agent's token"),
        (server.owner_token, ""),
    ):
        person.page.get_by_label("Or paste").fill(token)
        person.button("Sign in").click()
        expect(person.page.locator("body")).to_contain_text(words or "This box is stopped")
    assert (server.default.state, person.token == server.owner_token) == ("stopped", False)
    ok(server.owner.delete(f"/v1/tokens/{ok(server.owner.get('/v1/tokens'))['tokens'][-1]['id']}"))
    expect(person.button("Sign in")).to_be_visible()


def test_only_the_owner_gets_links_and_they_end_with_time_or_with_their_maker(server, monkeypatch):
    refused(server.agent.post("/v1/sessions/links"), 403, "forbidden")
    made = ok(server.owner.post("/v1/tokens", json={"role": "owner"}))
    code = ok(server.client(made["token"]).post("/v1/sessions/links"))["url"].partition("code=")[2]
    ok(server.owner.delete(f"/v1/tokens/{made['id']}"))
    refused(server.client(None).post("/v1/sessions/redeem", json={"code": code}), 403, "forbidden")

    codes = links.SignInCodes()
    code, later = codes.issue(Principal("owner", "owner")), time.time() + links.LINK_SECONDS
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(DeskboxError, match="expired"):
        codes.spend(code)


def test_a_terminal_that_is_passed_through_is_shown_whole_at_its_own_size(server, person):
    box = server.create()
    script = "printf 'top%285s\\033[90Hbottom' edge; read"
    with contextlib.closing(Pty([*server.program, "exec", "-it", box.name, script], server.env, None, 300, 90)) as own:
        own.expect(b"bottom")
        page = person.sign_in(f"/boxes/{box.name}/terminal")
        expect(person.terminal).to_contain_text(re.compile(r"top\s+edge\s*bottom"))
        expect(page.locator(".bar .status")).to_contain_text("300×90")
        assert page.locator(".glass").evaluate("glass => glass.scrollWidth > glass.clientWidth")
        own.type(b"\r")
        expect(person.button("Open a shell")).to_be_visible()


def test_a_person_makes_a_box_types_in_it_replays_that_and_deletes_it(server, person):
    page = person.sign_in()
    page.keyboard.press("n")
    page.get_by_label("Name").fill("no spaces")
    person.confirm("Create")
    expect(page.get_by_role("dialog")).to_contain_text("use up to 48 letters")
    page.get_by_label("Name").fill("shop")
    page.get_by_label("Template").select_option("base")
    person.confirm("Create")
    expect(person.terminal).to_contain_text("root@shop")
    person.terminal.click(force=True)
    page.keyboard.type("printf '\\e[38;2;1;2;3m%s\\e[m\\n' sum-$((6 * 7))\n")
    expect(person.terminal.get_by_text("sum-42")).to_have_css("color", "rgb(1, 2, 3)")
    expect(page.locator(".graph.memory")).to_contain_text("MiB")

    page.keyboard.press("Control+Shift+Period")
    page.keyboard.press("7")
    page.get_by_role("link", name="Play main").click()
    page.get_by_label("Speed").select_option("8")
    expect(person.terminal).to_contain_text("sum-42")
    page.get_by_label("Position").press("Home")
    expect(person.terminal).not_to_contain_text("sum-42")

    for action, state in (("Pause", "paused"), ("Resume", "running"), ("Stop", "stopped"), ("Start", "running")):
        person.button(action).click()
        expect(page.locator(".badge")).to_have_text(state)
    person.button("Share with agents").click()
    person.confirm("Share")
    expect(page.locator("main")).to_contain_text("shared with agents")
    ok(server.agent.get("/v1/boxes/shop"))
    person.button("Stop sharing with agents").click()
    expect(person.button("Share with agents")).to_be_visible()
    refused(server.agent.get("/v1/boxes/shop"), 404, "box_not_found")
    person.button("Delete").click()
    person.confirm("Delete")
    expect(page.locator(".card")).to_have_count(1)
    refused(server.owner.get("/v1/boxes/shop"), 404, "box_not_found")


def test_files_go_both_ways_and_what_a_box_wrote_stays_text(box, person):
    source = "<script>document.title = 'ran'</script>"
    box.upload(f"{MARKUP} #?&%/a\u202egpj.html", source.encode())
    page = person.sign_in(f"/boxes/{box.name}/files")
    page.get_by_role("link", name=MARKUP).click()
    person.button("a\ufffdgpj.html").click()
    expect(page.locator("dialog pre")).to_have_text(source)
    with page.expect_download() as download:
        person.confirm("Download")
    assert download.value.path().read_text() == source

    for content in (bytes(range(256)) * 4096, b"second"):
        page.locator("input[type=file]").set_input_files({"name": "é.bin", "mimeType": "a/b", "buffer": content})
        if content == b"second":
            person.confirm("Replace")
        expect(page.get_by_role("row", name="é.bin")).to_contain_text("6 B" if content == b"second" else "1.0 MiB")
        assert box.download(f"{MARKUP} #?&%/é.bin") == content
    expect(page.locator("main img, main b:text('bold')")).to_have_count(0)


def test_a_request_for_help_reaches_a_phone_and_the_answer_reaches_the_agent(server, box, new_person):
    person = new_person(**PHONE)
    page, link = person.sign_in(), f"{server.url}/#/boxes/{box.name}"
    assert ok(server.agent.post(f"{box.path}/control/ask", json={"message": "a"}))["url"] == link
    ok(box.post("/terminals", name="deploy", shared=True, command="read -rs word; echo got-$word; sleep 600"))
    assert f" {link}/terminal " in ask_person(server, box=box.name, message=MARKUP, terminal="deploy")
    expect(page.get_by_role("alert")).to_contain_text(MARKUP)
    expect(page).to_have_title(f"(!) {box.name} needs you · Deskbox")
    expect(page.locator("link[rel=icon]")).to_have_attribute("href", re.compile("icon-help"))

    person.button("Take control").click()
    expect(page.locator(".status")).to_contain_text("×")
    refused(server.agent.post(f"{box.path}/terminals/deploy/input", json={"text": "x"}), 409, "person_in_control")
    page.keyboard.type("plum\n")
    expect(person.terminal).to_contain_text("got-plum")
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]
    person.button("Give control back").click()
    page.get_by_label("A note").fill("It is typed.")
    person.confirm("Give back")
    assert ask_person(server, box=box.name).endswith("note: It is typed.")
    expect(page).to_have_title(f"{box.name} · Deskbox")


def test_looking_starts_no_service_and_keeps_no_box_awake(server, box, person):
    page = person.sign_in()
    for tab, name in (("desktop", "the desktop"), ("browser", "the browser"), ("vscode", "VS Code")):
        person.go(f"/boxes/{box.name}/{tab}")
        expect(person.button(f"Start {name}")).to_be_visible()
    assert ok(box.get("/status"))["running"] == []

    sleepy = server.create(idle_timeout_seconds=3, start_on_use=True)  # longer than the page's polls are apart
    person.go(f"/boxes/{sleepy.name}/desktop")
    expect(page.get_by_text("it was idle")).to_be_visible()
    assert ok(sleepy.get("/activity")) == {"services": [], "terminals": []}
    assert [sample["id"] for sample in ok(server.owner.get("/v1/usage"))["boxes"]] == [box.id]


def test_the_full_window_desktop_takes_clicks_and_keys(server, person):
    need_programs("Xtigervnc", "xfce4-terminal")
    page, box = person.sign_in(), server.default
    page.goto(f"{server.url}/vnc/vnc.html")
    expect(page.get_by_text("Watching.")).to_be_visible()
    ok(box.post("/desktop/launch", cmd="xfce4-terminal --maximize -x sh -c 'head -1 > /tmp/typed'"))
    page.locator("canvas").click()
    page.keyboard.type("pear\n")
    eventually(lambda: box.run("cat /tmp/typed")["stdout"] == "pear\n")
    person.button("Clipboard").click()
    page.get_by_label("kept apart").fill("é€")
    person.confirm("Set it")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert ok(box.get("/desktop/clipboard"))["text"] == "é€"


def test_a_person_uses_the_boxs_browser_and_opens_its_port(box, person):
    field = "<input style='position:fixed;inset:40% 0;width:100%;height:20%' onchange='alert(`got ${value}`)'>"
    box.upload("index.html", f"<meta charset=utf-8><title>Shop</title><h1>Welcome</h1>{field}".encode())
    box.start("python3 -u -m http.server 8000 --bind 127.0.0.1")
    page = person.sign_in(f"/boxes/{box.name}/browser")
    person.button("Start the browser").click()
    page.get_by_label("Address").fill("localhost:8000")
    page.keyboard.press("Enter")
    expect(person.button("Shop")).to_be_visible()
    page.locator("canvas[width]").click()
    page.keyboard.type("Pé 1\n")
    expect(page.get_by_role("alert").last).to_contain_text("got Pé 1")
    person.button("OK").click()
    expect(person.button("OK")).to_have_count(0)

    page.get_by_role("link", name="Ports").click()
    with person.context.expect_page() as opened:
        page.get_by_role("row", name="8000").get_by_role("button", name="Open").click()
    expect(opened.value.get_by_role("heading")).to_have_text("Welcome")
    assert opened.value.evaluate("[opener, localStorage.length]") == [None, 0]


def test_consent_waits_for_a_sign_in_by_deskbox_open_in_another_tab(server, box, person):
    callback = f"{server.url}/healthz"
    about = {"client_name": "<b>Chatty", "redirect_uris": [callback], "token_endpoint_auth_method": "none"}
    client_id = ok(server.client(None).post("/oauth/register", json=about))["client_id"]
    challenge = f"code_challenge={'a' * 43}&code_challenge_method=S256"
    person.page.goto(f"{server.url}/oauth/authorize?client_id={client_id}&response_type=code&{challenge}")
    expect(person.page.get_by_text("An app is asking")).to_be_visible()
    link = server.cli("open", box.id, "--print").stdout.strip()
    assert link.startswith(f"{server.url}/#/boxes/{box.name}?code=")
    person.context.new_page().goto(link)
    expect(person.page.get_by_role("heading")).to_have_text("Allow <b>Chatty to use a box?")
    person.page.get_by_label("Box").select_option(box.name)
    person.button("Allow").click()
    expect(person.page).to_have_url(re.compile(f"{callback}\\?.*code="))


def test_without_the_third_party_code_only_its_views_say_so(box, person):
    person.context.route("**/assets/vendor/**", lambda route: route.fulfill(status=404))
    page = person.sign_in(f"/boxes/{box.name}/terminal")
    expect(page.locator(".notice")).to_contain_text("needs xterm.js")
    page.get_by_role("link", name="Desktop").click()
    person.button("Start the desktop").click()
    expect(page.locator(".notice")).to_contain_text("needs noVNC")


def test_the_page_refuses_inline_code_and_markup(server, person):
    assert "frame-ancestors 'none'" in server.client(None).get("/").headers["content-security-policy"]
    assert server.client(None).get("/assets/%2e%2e/pages.py").status_code == 404
    person.go("/")
    with pytest.raises(Exception, match="TrustedHTML"):
        person.page.evaluate("document.body.innerHTML = '<b>'")
    eventually(lambda: person.page.evaluate("1") and person.faults)
    person.faults.clear()


def test_an_sdist_carries_the_assets_into_a_wheel_and_a_build_needs_no_registry(tmp_path):
    def build(folder, target):
        argv = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", tmp_path / "out"]
        env = {"PATH": str(tmp_path), "npm_config_registry": "http://127.0.0.1:1"}
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, timeout=DEADLINE)
        assert done.returncode == 0, done.stderr
        return done.stderr.decode()

    def in_wheel():
        with zipfile.ZipFile(next(tmp_path.glob("out/*.whl"))) as wheel:
            return {name.partition("/dashboard/")[2] for name in wheel.namelist()}

    build(CHECKOUT, "sdist")
    (tmp_path / "source").mkdir()
    subprocess.run(["tar", "-xf", *tmp_path.glob("out/*.tar.gz"), "-C", tmp_path / "source"], check=True)
    (source,) = (tmp_path / "source").iterdir()
    build(source, "wheel")
    assert {"page.html", "assets/vendor/xterm/lib/xterm.mjs", "assets/vendor/novnc/LICENSE.txt"} <= in_wheel()
    shutil.rmtree(source / hatch_build.VENDOR)
    assert "Could not fetch" in build(source, "wheel")
    assert "assets/main.js" in in_wheel()
