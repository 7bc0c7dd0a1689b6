"""The SDK's methods for services that are slow to start, in the blocking variant, which is generated from the async."""

import io

import pytest
from PIL import Image

import deskbox

from ..support import android, openmessage, site
from ..support.beds import DEADLINE, eventually, need, need_programs
from ..support.code import box_python_matches
from ..support.desktops import need_desktop
from ..support.server import Server


@pytest.fixture
def client(server):
    with deskbox.Client(server.url, server.owner_token) as made:
        yield made


def size_of(data):
    return Image.open(io.BytesIO(data)).size


def test_the_browser_through_a_box_and_through_sandbox_client(server, client, monkeypatch, tmp_path):
    need_programs("chromium")
    box = client.boxes.get(site.serve_in(server.create()).id)
    browser = box.browser
    assert browser.navigate(f"{site.HOME}/toys").tab.title == "Toys"
    browser.fill("#field", "new")
    browser.type("er!", selector="#field")
    browser.press("Backspace")
    assert browser.evaluate("Promise.resolve(field.value)") == "newer"
    assert browser.click("#ask").dialog.message == "Who?"
    browser.accept_dialog("Ana")
    assert browser.text("#out").text == "Ana"
    browser.drag("#thing", "#bin")
    browser.wait_for(text="dropped")
    assert "ref=" in browser.snapshot(find="Later").text
    assert size_of(browser.screenshot("#tile").data) == (50, 40)
    assert "careful" in [entry.text for entry in browser.console()]
    assert f"{site.HOME}/toys" in [entry.url for entry in browser.requests()]
    assert "<title>Toys" in browser.request(browser.requests()[0].id).response_body.content
    browser.set_viewport(600, 500)
    assert browser.evaluate("innerWidth") == 600
    assert (browser.pdf()[:4], browser.downloads(), len(browser.tabs())) == (b"%PDF", [], 1)
    assert browser.devtools().url.startswith(f"ws{server.url[4:]}/v1/boxes/{box.id}/")
    with pytest.raises(deskbox.ScriptError, match="nothing is not defined"):
        browser.evaluate("nothing")

    monkeypatch.setenv("SANDBOX_BASE_URL", server.url)
    old = deskbox.SandboxClient(token=client.tokens.create(box=box.id).token)
    assert (old.shell.execute("pwd; exit 2").stdout, old.shell.execute("exit 2").exit_code) == ("/root\n", 2)
    assert (old.files.write("/root/d/é", "né"), old.files.read("/root/d/é")) == (3, "né")
    assert [(entry.name, entry.type, entry.size) for entry in old.files.list("/root/d")] == [("é", "file", 3)]
    assert (old.files.delete("/root/d/é"), old.status.is_ready(), old.status.get()["mcp"]) == (True, True, True)
    assert old.browser.navigate_if_needed(f"{site.HOME}/order", match="/toys") == "already_there"
    assert (old.browser.navigate(f"{site.HOME}/order"), old.browser.get_title()) == ("ok", "Order")
    assert (old.browser.click("#nothing"), old.browser.type("[name=name]", "Anna")) == ("not_found", 4)
    old.browser.press_key("Backspace")
    assert old.browser.evaluate("() => document.forms[0].name.value").result == "Ann"
    assert "Gift" in old.browser.get_text()
    old.browser.screenshot().save(tmp_path / "page.png")
    assert Image.open(tmp_path / "page.png").format == "PNG"
    with pytest.raises(ValueError, match="selector"):
        old.browser.click(x=1)
    old.close()
    assert browser.back().tab.title == "Toys"
    browser.stop()
    assert "browser" not in box.status().running


def test_the_desktop(client):
    need_desktop()
    with client.boxes.create() as box:
        desktop = box.desktop
        assert desktop.state().running is False
        window = desktop.launch("exec stdbuf -oL xev -geometry 600x400 -event keyboard -event button >/tmp/xev").window
        desktop.focus(window)
        x, y = window.x + 200, window.y + 200
        assert desktop.click(x, y, button="right").active_window.id == window.id
        desktop.scroll(x, y, "up", 1)
        desktop.drag(x, y, x + 9, y + 9, button="middle")
        desktop.type("q")
        desktop.press("F9")
        eventually(lambda: "F9" in box.files.read("/tmp/xev"))
        assert all(text in box.files.read("/tmp/xev") for text in ("button 3", "button 4", "button 2", ", q)"))
        desktop.set_clipboard("Žluť")
        assert (desktop.clipboard(), size_of(desktop.screenshot((1, 2, 30, 40)).data)) == ("Žluť", (30, 40))
        assert (desktop.close_window(window), desktop.windows()) == (True, [])


def test_the_interpreter_streams_and_has_contexts(server, client):
    need(box_python_matches(server.create()), "a python3 in /usr/bin, with pip, of the tests' own version")
    with client.boxes.create(network="none") as box:
        heard = []
        context = box.code.create_context("bash", name="mine", env={"FRUIT": "pear"})
        box.code.run("kept=7", context=context, timeout=None)
        assert box.code.run("echo $FRUIT $kept", context="mine", on_stdout=heard.append).stdout == "pear 7\n"
        assert ("".join(heard), [each.id for each in box.code.contexts()]) == ("pear 7\n", ["mine"])
        box.code.interrupt(context)
        box.code.restart(context)
        assert box.code.run("echo $kept", context=context).stdout == "\n"
        box.code.delete_context(context)

        assert box.code.run("6 * 7", on_result=heard.append).text == heard[-1].text == "42"
        with pytest.raises(deskbox.CodeError, match="ZeroDivisionError") as raised:
            box.code.run("print('begun'); 1 / 0", check=True, on_stderr=heard.append)
        assert raised.value.execution.stdout == "begun\n"


def test_messages_and_the_android_device(shared_server, tmp_path):
    with openmessage.stand_in() as messages, android.phone(shared_server, tmp_path) as phone:
        messages.reset()
        phone.reset()
        host, _, port = phone.address.partition(":")
        env = android.ENV | {"ADB_HOST": host, "ADB_PORT": port} | openmessage.environment(messages)
        server = Server(tmp_path / "server", "--send-without-approval=android", env=env).start()
        try:
            with (
                deskbox.Client(server.url, server.owner_token) as owner,
                deskbox.Client(server.url, server.agent_token) as agent,
            ):
                check_messages(owner, agent)
                check_android(agent, phone, tmp_path)
        finally:
            server.close()


def check_messages(owner, agent):
    account = "google-messages"
    assert [each.needs_first_approval for each in agent.accounts.list() if each.account == account] == [True]
    wanted, unwanted = (agent.accounts.send(account, openmessage.ANA, text, wait=0) for text in ("pears?", "no"))
    assert [send.state for send in owner.sends.list()] == ["held", "held"]
    assert owner.sends.deny(unwanted.id, "Rude").state == "denied"
    owner.sends.approve(wanted.id)
    assert agent.sends.get(wanted.id, wait=DEADLINE).state == "sent"
    history = agent.accounts.messages(account, openmessage.ANA)
    assert (history.messages[-1].text, history.chat.id in [chat.id for chat in agent.accounts.chats(account)]) == (
        "pears?",
        True,
    )
    assert [message.text for message in agent.accounts.search(account, "pears")] == ["pears?"]
    assert (owner.whatsapp.pairing().state, owner.accounts.web_apps().box) == ("off", "accounts")


def check_android(client, phone, folder):
    device = client.android
    assert [each.serial for each in device.devices()] == [phone.address]
    assert size_of(device.screenshot().data) == android.SIZE
    assert [node.id for node in device.tree("pin")] != []
    device.tap(5, 7)
    device.swipe(1, 2, 3, 4, milliseconds=50)
    device.press("back")
    assert phone.events == [["tap", 5, 7], ["swipe", 1, 2, 3, 4, 50], ["key", "KEYCODE_BACK"]]
    device.upload(b"pear", "/tmp/a")
    device.pull("/tmp/a", "copy")
    device.push("copy", "/tmp/b")
    assert device.run("cat /tmp/b").stdout == "pear"
    device.download("/tmp/b", folder / "back")
    assert (folder / "back").read_text() == "pear"
