"""Authorization of every route and WebSocket, including those that the schema hides."""

import re
from unittest import mock

import pytest
from fastapi.routing import iter_route_contexts
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from deskbox.compat.e2b.control_plane import endpoints as control_plane
from deskbox.compat.e2b.data_plane import interpreter
from deskbox.compat.e2b.data_plane.envd import endpoints as envd
from deskbox.server.introspection import rest_app

from ..support.beds import DEADLINE
from ..support.server import ok
from ..support.snapshots import delete_snapshots, take

SOCKET = "WEBSOCKET"
OPEN_TO_ALL = (
    r"(GET|HEAD) /(healthz|readyz|favicon.ico|v1/openapi.json|v1/docs.*)",
    r"(GET|HEAD) /(|assets/.*|vnc|vnc/vnc.html|vscode)",  # pages, which hold no secret
    r"\w+ /(\.well-known|oauth)/.*",  # how a client gets a token
    r"POST /v1/sessions/redeem",  # its body is the credential
)
# Each answers with what is the caller's own, or the same for everybody.
OPEN_TO_A_BOX = (
    r"GET /v1/(boxes|recordings|timelines|usage|secrets|sends|accounts|smyth/spawns)",
    r"WEBSOCKET /v1/overview",
    r"POST /v1/(leases|server/compare-settings)",
)
CHANGE_NOTHING = (r"\w+ .*/control/ask", r"POST .*/wait")
# For the routes whose smallest body is invalid or does nothing.
BODIES = {
    "/(shell/.*|processes)": {"cmd": "true"},
    "/browser/click": {"selector": "a"},
    "/browser/act": {"url": "about:blank"},
    "/files/edit": {"old_text": "a", "new_text": ""},
    "/projects.*": {"cwd": "/nonexistent"},
    "/terminals": {"name": "other"},
    "/terminals/{name}/input": {"text": "a"},
    "/resize": {"cols": 80, "rows": 24},
    "/desktop/keys": {"keys": ["Enter"]},
}
MCP_OF_A_BOX = (("GET", "mcp"), ("POST", "mcp"), ("DELETE", "mcp"), ("GET", "sse"))
NEEDED_TOO = ("index", "recipient", "image_b64")
MCP = ("/mcp", "/v1/mcp", "/sse", "/messages", "/mcp/messages", "/mcp/sse", "/whatsapp-mcp/sse", "/gmessages/mcp/sse")


def routes():
    api = rest_app()
    schema = api.openapi()
    for route in iter_route_contexts(api.routes):
        path = re.sub(r":\w+}", "}", route.path or route.starlette_route.path)
        for method in route.methods or [SOCKET]:
            yield method, path, schema["paths"].get(path, {}).get(method.lower(), {}), schema


def minimal_value(shape, schema):
    """Returns a minimal valid value, so that validation is not what refuses the request."""
    if "$ref" in shape:
        return minimal_value(schema["components"]["schemas"][shape["$ref"].rpartition("/")[2]], schema)
    if choices := shape.get("anyOf") or shape.get("oneOf"):
        return minimal_value(choices[0], schema)
    if "enum" in shape or "const" in shape:
        return shape.get("enum", [shape.get("const")])[0]
    if shape.get("type") == "object":
        wanted = [name for name in shape.get("properties", ()) if name in (*shape.get("required", ()), *NEEDED_TOO)]
        return {name: minimal_value(shape["properties"][name], schema) for name in wanted}
    if shape.get("type") == "array":
        return [minimal_value(shape["items"], schema)]
    return {"integer": 1, "number": 1, "boolean": False}.get(shape.get("type"), "a.bcdefgh")


def ask(server, token, method, path, operation, schema, names):
    """Sends a request and returns its status and body."""
    url = re.sub(r"{(\w+)}", lambda found: names.get(found[1], "1"), path)
    if method == SOCKET:
        return _open(server.url.replace("http", "ws") + url, token)
    query = {
        each["name"]: minimal_value(each["schema"], schema)
        for each in operation.get("parameters", ())
        if each["in"] == "query" and each.get("required")
    }
    shape = operation.get("requestBody", {}).get("content", {}).get("application/json")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    body = shape and minimal_value(shape["schema"], schema)
    for ending, fields in BODIES.items():
        if shape and re.search(f"{ending}$", path):
            body |= fields
    response = server.stranger.request(method, url, params=query, json=body, headers=headers)
    return response.status_code, response.text


def _open(url, token):
    try:
        with connect(url, additional_headers={"Authorization": f"Bearer {token}"} if token else {}, proxy=None) as ws:
            first = str(ws.recv(DEADLINE))
    except ConnectionClosedError as closed:
        first = closed.rcvd.reason
    except InvalidStatus as refusal:
        return refusal.response.status_code, bytes(refusal.response.body).decode()
    # A browser is not shown why a handshake was refused, so it is told afterwards.
    return 403 if "forbidden" in first else 101, first


def is_among(patterns, method, path):
    return any(re.fullmatch(pattern, f"{method} {path}") for pattern in patterns)


@pytest.fixture
def victim(server):
    """The value for each path parameter."""
    server.stranger, box = server.client(None), server.create(name="victim", shared=False)
    process = box.start("echo up; sleep 600")
    ok(box.post("/terminals", name="main"))
    recording = ok(server.owner.get("/v1/recordings"))["recordings"][-1]
    token = ok(server.owner.post("/v1/tokens", json={"box": box.id}))
    yield {
        "box": box.id,
        "process_id": process["id"],
        "snapshot": take(box),
        "recording_id": recording["id"],
        "name": "main",
        "token_id": token["id"],
        "account": "whatsapp",
        "app": "outlook",
        "decision": "approve",
    }
    assert (box.state, box.processes()[0]["exit_code"], len(ok(box.get("/snapshots"))["snapshots"])) == (
        "running",
        None,
        1,
    )
    delete_snapshots(server)


@pytest.mark.parametrize("token", [None, "wrong"])
def test_nothing_answers_without_a_token(server, victim, token):
    extra = [(method, path, {}, {}) for path in MCP for method in ("GET", "POST", "DELETE")]
    closed = [route for route in (*routes(), *extra) if not is_among(OPEN_TO_ALL, *route[:2])]
    assert len(closed) > 300
    answers = {route[:2]: ask(server, token, *route, victim)[0] for route in closed}
    assert {route: status for route, status in answers.items() if status != 401} == {}


def test_nothing_of_a_box_or_of_the_server_answers_to_another_boxs_token(server, victim):
    token = ok(server.owner.post("/v1/tokens", json={"box": server.create().id}))["token"]
    every = [
        *routes(),
        *((method, f"/v1/boxes/{{box}}/{way}", {}, {}) for method, way in MCP_OF_A_BOX),
    ]
    # A route's short form is about the caller's own box.
    short = {path.replace("/boxes/{box}", "") for _, path, *_ in every if "{box}/" in path} | {"/websockify"}
    answers = {
        route[:2]: ask(server, token, *route, victim)
        for route in every
        if not (route[1] in short or f"/v1{route[1]}" in short or is_among(OPEN_TO_ALL, *route[:2]))
    }
    assert len(answers) > 150
    assert {answers[route][0] for route in answers if "{box}" in route[1]} == {403}
    refusals = {route for route, (status, _) in answers.items() if status in (403, 404)}
    answered = {route: answer for route, answer in answers.items() if route not in refusals}
    assert {route: answer for route, answer in answered.items() if not is_among(OPEN_TO_A_BOX, *route)} == {}
    assert [route for route, (_, body) in answered.items() if victim["box"] in body or "victim" in body] == []


def test_nothing_of_the_owners_box_answers_to_an_agent_token(server, victim):
    naming = [
        route for route in routes() if any(f"{{{name}}}" in route[1] for name in ("box", "snapshot", "recording_id"))
    ]
    listing = [route for route in routes() if route[0] == "GET" and re.fullmatch(r"/v1/\w+", route[1])]
    assert len(naming) > 100
    answers = {route[:2]: ask(server, server.agent_token, *route, victim) for route in naming}
    is_refusal = re.compile("There is no|Only the owner").search
    assert {route: answer for route, answer in answers.items() if not is_refusal(answer[1])} == {}
    bodies = {route[1]: ask(server, server.agent_token, *route, victim)[1] for route in listing}
    assert [path for path, body in bodies.items() if victim["box"] in body or "victim" in body] == []


def test_no_route_lets_an_agent_change_a_box_while_a_person_has_control(server, victim):
    box = f"/v1/boxes/{victim['box']}"
    ok(server.owner.patch(box, json={"shared": True}))
    process = ok(server.agent.post(f"{box}/processes", json={"cmd": "sleep 600"}))
    ok(server.owner.post(f"{box}/control/take"))
    changing = [route for route in routes() if "{box}" in route[1] and route[0] not in ("GET", "HEAD", SOCKET)]
    assert len(changing) > 50
    names = victim | {"process_id": process["id"]}
    answers = {route[:2]: ask(server, server.agent_token, *route, names) for route in changing}
    allowed = {
        route: answer for route, answer in answers.items() if not re.search("taken control|Only the owner", answer[1])
    }
    # Starting a context is refused, and the interpreter's own tests cover those that exist.
    exempt = (*CHANGE_NOTHING, r".*/code/contexts/{context_id}.*")
    assert {route: answer for route, answer in allowed.items() if not is_among(exempt, *route)} == {}


def test_nor_does_the_e2b_api(server):
    stranger = server.client(None)
    mine, theirs = (ok(server.agent.post("/sandboxes", json={"templateID": "base"})) for _ in range(2))
    my_key = ok(server.owner.post("/v1/tokens", json={"box": mine["sandboxID"]}))["token"]
    for pattern, _ in control_plane.build(mock.Mock(), None, None)._routes:
        line = re.sub(r"\(\?P<id>.*?\)", theirs["sandboxID"], re.sub(r"\(\?!.*?\)", "", pattern.pattern))
        body = {"templateID": "base", "timeout": 60}
        assert stranger.request(*line.split(), json=body).status_code == 401, line
        answer = stranger.request(*line.split(), json=body, headers={"X-API-Key": my_key})
        is_a_list = line in ("GET /sandboxes", "GET /snapshots") and theirs["sandboxID"] not in answer.text
        assert is_a_list or answer.status_code in (401, 403, 404), (line, answer.text)

    in_the_box = [("49983", line) for line in envd._ENDPOINTS]
    in_the_box += [("49999", f"{min(each.methods)} {each.path}") for each in interpreter.build().routes]
    for port, line in in_the_box:
        for token in ("", mine["envdAccessToken"], my_key):
            headers = {"E2b-Sandbox-Id": theirs["sandboxID"], "E2b-Sandbox-Port": port, "X-Access-Token": token}
            assert stranger.request(*line.split(), headers=headers).status_code == 401, line
