"""Who reaches an account or the accounts box, by every route and tool that there is. No account is set up."""

import re
import subprocess

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from deskbox.base.settings import ACCOUNTS

from ..support.beds import DEADLINE, need_programs
from ..support.server import Server, ok, refused, text_of

pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("accounts")]

ACCOUNT_ROUTES = re.compile(
    r"/v1/(accounts/|web-apps|outlook|whatsapp|google-messages|android)|/whatsapp-mcp|/gmessages"
)
ACCOUNT_TOOLS = re.compile(r"outlook_|whatsapp_|google_messages_|android_")
ONE_OF_SEVERAL = {"cmd", "index", "selector", "url", "recipient", "image_b64"}
NUMBER = "+12025550123"
SAMPLES = {"path": "/tmp/x", "to": NUMBER, "phone_number": NUMBER, "number": NUMBER, "url": "about:blank"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("access"), "--network=none", env={"ADB_USB": "0"}).start()
    yield server
    server.close()
    assert not re.search("Traceback|ERROR", server.log), server.log


@pytest.fixture
def accounts_box(server):
    box = server.create(name="accounts")
    yield box
    ok(box.request("DELETE"))


def sample(schema, name="", shapes=None):
    """The least that a schema accepts, so that a refusal is not merely one of bad input."""
    if "$ref" in schema:
        return sample(shapes[schema["$ref"].rpartition("/")[2]], name, shapes)
    if choices := schema.get("anyOf"):
        return sample(choices[0], name, shapes)
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        parts = schema.get("properties", {})
        needed = {*schema.get("required", ()), *parts.keys() & ONE_OF_SEVERAL}
        return {key: sample(parts[key], key, shapes) for key in needed}
    if schema.get("type") == "array":
        return [sample(schema["items"], name, shapes)]
    return {"string": SAMPLES.get(name, "x"), "boolean": True}.get(schema.get("type"), schema.get("minimum", 1) or 1)


def requests(server, is_wanted, **given):
    described = ok(server.owner.get("/v1/openapi.json"))
    shapes = described["components"]["schemas"]
    for path, operations in described["paths"].items():
        for method, operation in operations.items() if is_wanted(path) else ():
            needed = [each for each in operation.get("parameters", ()) if each["required"]]
            values = {each["name"]: sample(each["schema"], each["name"], shapes) for each in needed} | given
            query = {each["name"]: values[each["name"]] for each in needed if each["in"] == "query"}
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            url = re.sub(r"\{(\w+)\}", lambda name: str(values.get(name[1], "api/status")), path)  # noqa: B023
            yield method, url, {"params": query, "json": body and sample(body["schema"], "", shapes)}


def codes(client, asked):
    """By route, where it is not a 2xx: the error's code."""
    answers = {f"{method} {url}": client.request(method, url, **options) for method, url, options in asked}
    return {route: "ok" if answer.is_success else answer.json().get("code") for route, answer in answers.items()}


async def test_a_box_token_reaches_only_the_accounts_it_was_granted(server):
    box = server.create()
    refused(server.agent.post("/v1/tokens", json={"box": box.id, "accounts": ["outlook"]}), 403, "forbidden")
    token = ok(server.agent.post("/v1/tokens", json={"box": box.id}))["token"]
    client = server.client(token)
    assert ok(client.get("/v1/accounts")) == {"accounts": []}
    found = {}
    for account in ACCOUNTS:
        found |= codes(client, requests(server, ACCOUNT_ROUTES.match, account=account))
    assert len(found) > 50
    assert {route: code for route, code in found.items() if code != "forbidden"} == {}
    for path in ("/mcp/sse", "/whatsapp-mcp/sse", "/gmessages/mcp/sse", "/sse?tools=messaging,android"):
        async with server.mcp("sse", path, token) as tools:
            listed = [
                each for each in (await tools.list_tools()).tools if each.name not in ("ListAccounts", "CheckSend")
            ]
            if path == "/mcp/sse":
                assert len(listed) == 27
                listed = [each for each in listed if ACCOUNT_TOOLS.match(each.name)]
            said = {each.name: text_of(await tools.call_tool(each.name, sample(each.input_schema))) for each in listed}
            assert said
            assert {name: text for name, text in said.items() if "This token may not use" not in text} == {}

    granted = server.client(ok(server.owner.post("/v1/tokens", json={"box": box.id, "accounts": ["outlook"]}))["token"])
    assert [each["account"] for each in ok(granted.get("/v1/accounts"))["accounts"]] == ["outlook"]
    refused(granted.get("/v1/accounts/outlook/chats"), 503, "signed_out")
    refused(granted.get("/v1/accounts/whatsapp/chats"), 403, "forbidden")


def test_each_unconfigured_account_gives_setup_instructions(server):
    states = {each["account"]: each["state"] for each in ok(server.agent.get("/v1/accounts"))["accounts"]}
    assert (list(states), "ready" in states.values()) == (list(ACCOUNTS), False)
    for account in ("outlook", "whatsapp", "google-messages"):
        assert "login --accounts" in refused(server.agent.get(f"/v1/accounts/{account}/chats"), 503, "signed_out")
    assert "DESKBOX_OPENMESSAGE_URL" in refused(server.agent.get("/gmessages/"), 502, "account_unavailable")
    refused(server.agent.post("/v1/boxes", json={"name": "accounts"}), 403, "forbidden")
    assert server.default.output("echo fine") == "fine"


async def test_no_route_or_tool_leads_an_agent_into_the_accounts_box(server, accounts_box):
    ok(accounts_box.post("/terminals", name="main"))
    for reference in ("accounts", accounts_box.id):
        found = codes(server.agent, requests(server, lambda path: "{box}" in path, box=reference))
        assert len(found) > 50
        assert {route: code for route, code in found.items() if code not in ("box_not_found", "forbidden")} == {}
        refused(server.agent.post("/v1/tokens", json={"box": reference}), 404, "box_not_found")
        refused(server.agent.get(f"/v1/boxes/{reference}/sse"), 404, "box_not_found")
    for route in ("/v1/boxes", "/v1/usage", "/v1/recordings"):
        assert [accounts_box.id in client.get(route).text for client in (server.owner, server.agent)] == [True, False]
    preview = server.agent.get("/", headers={"Host": f"9222-{accounts_box.id}.localhost"})
    assert (preview.status_code, "There is no box" in preview.text) == (404, True)
    (recording,) = ok(server.owner.get("/v1/recordings"))["recordings"]
    refused(server.agent.get(f"/v1/recordings/{recording['id']}"), 404, "not_found")

    def first_said(path):
        headers = {"Authorization": f"Bearer {server.agent_token}"}
        try:
            with connect(f"ws{server.url[4:]}{path}", additional_headers=headers, proxy=None) as socket:
                return socket.recv(DEADLINE)
        except InvalidStatus as error:
            return bytes(error.response.body).decode()
        except ConnectionClosed as error:
            return error.rcvd.reason

    assert accounts_box.id not in first_said("/v1/overview")
    for route in ("terminals/main/attach", "browser/view", "ports/9222/tcp", "cdp/devtools/browser", "desktop/vnc"):
        assert "There is no box" in first_said(f"/v1/boxes/accounts/{route}"), route
    async with server.mcp() as tools:
        listed = [each for each in (await tools.list_tools()).tools if "box" in each.input_schema["properties"]]
        assert len(listed) > 10
        for each in listed:
            arguments = (
                sample(each.input_schema)
                | {"box": "accounts"}
                | ({"action": "stop"} if each.name == "ManageBox" else {})
            )
            assert "There is no box" in text_of(await tools.call_tool(each.name, arguments)), each.name


def test_login_makes_the_accounts_box_and_holds_agents_off_meanwhile(server):
    need_programs("chromium")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    argv = [*server.program, "login", "--accounts", "--print"]
    with subprocess.Popen(argv, env=server.env, text=True, **pipes) as login:
        try:
            assert "/boxes/accounts/" in login.stdout.readline()
            tabs = ok(server.owner.get("/v1/boxes/accounts/browser/tabs"))["tabs"]
            refused(server.agent.get("/v1/accounts/whatsapp/chats"), 409, "person_in_control")
        finally:
            told = login.communicate("\n", DEADLINE)[1]
    assert (len(tabs) >= 3, "saved" in told) == (True, True), told
    assert ok(server.owner.get("/v1/boxes/accounts/control"))["state"] == "agent"
    ok(server.owner.delete("/v1/boxes/accounts"))
