"""The dashboard's Accounts section, in real Chromium, over stand-ins for OpenMessage, WhatsApp and a phone."""

import base64
import io
import json
import re

import pytest
from PIL import Image
from playwright.sync_api import expect
from websockets.sync.client import connect

from ..support import android
from ..support.beds import DEADLINE, eventually
from ..support.dashboard import PHONE, Person, chromium
from ..support.openmessage import ANA, BEN, ODD_NAME, ODD_TEXT, ZOE, environment, hold, send, stand_in
from ..support.server import ok
from ..support.whatsapp import CODE, pairing_when, whatsapp_server

pytestmark = pytest.mark.xdist_group("dashboard_accounts")

MARKUP = "<img src=x onerror=alert(1)><b>bold"
RULES = "--approve-sends=whatsapp", "--read-only-account=outlook", f"--allowed-recipient=android:{ANA}"


@pytest.fixture(scope="module")
def texts():
    with stand_in() as phone:
        yield phone


@pytest.fixture(scope="module")
def server(texts, tmp_path_factory):
    env = environment(texts) | android.ENV | {"BASE_PATH": "/lab"}
    with whatsapp_server(tmp_path_factory.mktemp("dashboard"), "--network=none", *RULES, env=env) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def person(browser, server, request):
    person = Person(browser, server, **getattr(request, "param", {}))
    yield person
    person.context.close()
    assert person.faults == []


def test_held_sends_call_for_attention_and_are_shown_whole(server, texts, person):
    page = person.sign_in()
    texts.chats["5"]["Name"] = MARKUP + "\u202e"
    long_text = ODD_TEXT + "\n" + "word " * 2000 + "\u202ethe end"
    first, second = hold(server.agent, ZOE, long_text), hold(server.agent, "5", MARKUP)
    expect(page).to_have_title("(!) 2 to approve · Deskbox")
    headers = {"Authorization": f"Bearer {server.agent_token}"}
    with connect(f"ws{server.url[4:]}/v1/overview", additional_headers=headers, proxy=None) as socket:
        assert list(json.loads(socket.recv(DEADLINE))) == ["boxes"]
    page.get_by_role("alert").get_by_role("link", name="Review").click()
    cards = page.locator(".approvals .card")
    expect(cards.locator(".recipient")).to_have_text([f"{ODD_NAME}{ZOE}New", f"{MARKUP}\ufffdGroup{ANA}, {BEN}New"])
    assert cards.locator(".message").all_inner_texts() == [long_text.replace("\u202e", "\ufffd"), MARKUP]
    for words in ("Sends to anyone, once you approve.", "Read-only", f"Sends only to {ANA}, without asking you."):
        expect(page.locator(".cards")).to_contain_text(words)

    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 60"))
    cards.first.get_by_role("button", name="Approve").click()
    expect(cards).to_have_count(1)
    expect(person.button("Approve")).to_be_disabled()  # it has moved to where the pointer is
    page.clock.resume()
    person.button("Deny").click()
    page.get_by_role("dialog").get_by_role("textbox").fill("Not now.")
    person.confirm("Deny")
    expect(page.locator(".sends summary .badge")).to_have_text(["Denied", "Sent"])
    expect(page).to_have_title("Deskbox")
    outcomes = [ok(server.agent.get(f"/v1/sends/{each}")) for each in (first, second)]
    assert (outcomes[0]["state"], outcomes[1]["detail"]) == ("sent", "The owner denied this send. Not now.")
    assert texts.sent == [(ZOE, long_text)]

    texts.faults["/api/send"] = "drop"
    hold(server.agent)
    person.button("Approve").click()
    expect(page.locator(".toast.error")).to_contain_text("may or may not have been sent")


def test_always_approves_a_recipient_until_they_are_forgotten(server, texts, person):
    texts.reset()
    page = person.sign_in("/accounts")
    expect(page.locator(".cards")).to_contain_text("Asks you before an agent sends to anyone new.")
    hold(server.agent, ANA, "first")
    person.button("Always for this recipient").click()
    expect(page.locator(".toast")).to_have_text("Sent.")
    expect(page.locator(".approved .recipient")).to_have_text([f"Ana Lima{ANA}"])
    assert ok(send(server.agent, ANA, "second"))["state"] == "sent"
    person.button("Forget").click()
    expect(page.locator(".approved")).to_have_text("You have approved nobody for good.")
    ok(server.owner.post(f"/v1/sends/{hold(server.agent, ANA, 'third')}/deny"))
    assert texts.sent == [(ANA, "first"), (ANA, "second")]


def test_whatsapp_is_linked_by_qr_or_code_and_a_held_picture_is_shown(server, person):
    page = person.sign_in("/accounts/whatsapp")
    person.button("Show a QR code").click()
    for _ in range(2):
        shown = pairing_when(server, qr_raw=eventually(lambda: getattr(server.phone, "qr", None)))
        expect(page.get_by_alt_text("QR code")).to_have_attribute("src", f"data:image/png;base64,{shown['qr']}")
        server.phone.show_qr()
    person.button("Link with a code").click()
    page.get_by_role("dialog").get_by_role("textbox").fill("+44 7700 900000")
    person.confirm("Get a code")
    expect(page.locator(".pairing-code")).to_have_text(CODE)
    server.phone.scan()
    expect(page.get_by_role("heading", name="Linked to +447700900000")).to_be_visible()

    Image.new("RGB", (321, 200), "teal").save(picture := io.BytesIO(), "JPEG")
    body = {"to": [ANA], "image": base64.b64encode(picture.getvalue()).decode()}
    ok(server.agent.post("/v1/accounts/whatsapp/send?wait=0", json=body))
    page.get_by_role("link", name="Review").click()
    expect(page.get_by_alt_text("The attached picture")).to_have_js_property("naturalWidth", 321)
    expect(person.button("Always for this recipient")).to_have_count(0)
    person.button("Approve").click()
    expect(page.locator(".toast")).to_have_text("Sent.")
    assert server.phone.uploads == [picture.getvalue()]

    person.go("/accounts/whatsapp")
    person.button("Disconnect").click()
    person.button("Connect").click()
    expect(page.get_by_role("heading", name=re.compile("Linked to"))).to_be_visible()
    person.button("Unlink").click()
    person.confirm("Unlink")
    expect(person.button("Show a QR code")).to_be_visible()
    assert "Logout" in server.phone.calls


@pytest.mark.parametrize("person", [PHONE], indirect=True, ids=["small"])
def test_an_android_device_is_watched_and_touched(server, person, tmp_path):
    with android.phone(server, tmp_path) as phone:
        page = person.sign_in("/accounts/android")
        expect(page.get_by_role("heading", name="No device to show")).to_be_visible()
        person.button("Connect a device").click()
        page.get_by_role("dialog").get_by_role("textbox").fill(phone.address)
        person.confirm("Connect")
        screen = page.locator("canvas")
        expect(screen).to_have_js_property("height", android.SIZE[1])
        area = screen.bounding_box()

        def at(across, down):
            return area["x"] + area["width"] * across, area["y"] + area["height"] * down

        page.touchscreen.tap(*at(0.25, 0.5))
        page.mouse.move(*at(0.5, 0.75))
        page.mouse.down()
        page.mouse.move(*at(0.5, 0.25))
        page.mouse.up()
        page.keyboard.type("on")  # the dashboard's own shortcuts
        person.button("Back").click()
        page.get_by_label("Text to type").fill("$(id) x")
        person.button("Type").click()
        eventually(lambda: phone.events[-1:] == [["text", "$(id) x"]])
        tap, swipe, *typed = phone.events
        assert (tap[0], tap[1:]) == ("tap", pytest.approx([270, 1200], abs=8))
        assert (swipe[0], swipe[1:5]) == ("swipe", pytest.approx([540, 1800, 540, 600], abs=8))
        assert "".join(value for _, value in typed) == "onKEYCODE_BACK$(id) x"
    expect(screen).to_have_count(0)
