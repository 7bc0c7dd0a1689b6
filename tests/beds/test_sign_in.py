"""Subscription sign-ins, with the real agents and with a script in place of one, against stand-in services."""

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.git import git
from ..support.person import Pty
from ..support.real_agents import AGENTS, agents_bed
from ..support.scripted_model import Shell
from ..support.server import ok, refused

pytestmark = pytest.mark.xdist_group("sign-in")

WITH_PROMPT = {"claude": "-p", "codex": "exec", "gemini": "-p", "opencode": "run"}
ASKS_FOR_CODE = {"claude": b"Paste code", "gemini": b"authorization code:"}
FILES = ".claude/.credentials.json .codex/auth.json .gemini/oauth_creds.json .local/share/opencode/auth.json"
TOKEN_URL, PROFILE = "https://auth.openai.com/oauth/token", "https://api.anthropic.com/api/oauth/profile"
LOGIN = f"curl -sS {TOKEN_URL} -d grant_type=authorization_code -d code=1 -o ~/tokens.json"
SCRIPT_AGENT = f"""
title = "A script"
command = "bash"

[sign_in]
args = ["-c", "{LOGIN}"]
file = "tokens.json"
access_token = ["access_token"]
refresh_token = ["refresh_token"]
id_token = ["id_token"]
token_url = "{TOKEN_URL}"
urls = ["GET {PROFILE}"]
"""


@pytest.fixture(scope="module")
def bed(tmp_path_factory):
    with agents_bed(tmp_path_factory.mktemp("sign-in"), "--spare-boxes=0") as (server, services):
        (server.home / "agents").mkdir()
        (server.home / "agents/script.toml").write_text(SCRIPT_AGENT)
        yield server, services
    logs = server.log + (server.home / "logs/workers.log").read_text()
    assert "Traceback" not in logs
    assert not leaked(services, logs)


@pytest.fixture
def signed_in(bed):
    """The server, the services and two boxes, which have the script's sign-in."""
    server, services = bed
    sign_in(server)
    boxes = [server.create(shared=False), server.create(shared=False)]
    assert [prepare(box)["needs_sign_in"] for box in boxes] == [False, False]
    yield server, services, *boxes
    server.owner.delete("/v1/secrets/script-sign-in")
    for box in boxes:
        ok(box.request("DELETE"))


def leaked(services, text):
    return [part for part in services.subscriptions.issued if part in text]


def on_terminal(server, *words, cwd=None):
    return contextlib.closing(Pty([*server.program, *words], server.env, cwd or server.workspace))


def sign_in(server):
    login = ok(server.owner.post("/v1/agents/script/sign-in", json={}))
    ok(server.owner.post(f"/v1/boxes/{login['box']}/shell/execute", json={"cmd": login["argv"][-1]}))
    ok(server.owner.put("/v1/agents/script/sign-in", json={"box": login["box"]}))


def prepare(box):
    return ok(box.post("/agents/script"))


def tokens_of(box):
    return json.loads(box.output("cat ~/tokens.json"))


def ask(box, words):
    body, _, status = box.output(f"curl -sS -w ' %{{http_code}}' {words}").rpartition(" ")
    return int(status), body


def use(box, url=PROFILE):
    return ask(box, f"-H 'Authorization: Bearer {tokens_of(box)['access_token']}' {url}")


def refresh(box, more="", client="app"):
    token = tokens_of(box)["refresh_token"]
    return ask(box, f"{TOKEN_URL} -d grant_type=refresh_token -d client_id={client} -d refresh_token={token} {more}")


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_signs_in_once_and_then_works_and_refreshes_in_a_project_with_no_token(bed, tmp_path, name):
    server, services = bed
    subscriptions = services.subscriptions
    on_machine = server.user_home / FILES.split()[list(AGENTS).index(name)]
    on_machine.parent.mkdir(parents=True, exist_ok=True)
    on_machine.write_text('{"refresh_token": "the-machines-own"}')
    subscriptions.lifetime = 1 if name in ("gemini", "opencode") else 3600  # the others also refresh after a 401
    with on_terminal(server, "sign-in", name) as terminal:
        if name in ASKS_FOR_CODE:
            terminal.expect(ASKS_FOR_CODE[name])
            terminal.type(b"code#state\r")
        assert terminal.wait() == 0, terminal.received
    assert "sign-in-" not in server.cli("ls").stdout
    subscriptions.lifetime = 3600
    subscriptions.access_tokens.clear()
    subscriptions.grants.clear()

    git(tmp_path, "init", "-q")
    script = services.model.script(Shell(f"cd; env; cat {FILES}"), "All done.")
    done = server.cli("run", name, "--", WITH_PROMPT[name], script.prompt, cwd=tmp_path)
    assert (done.returncode, "All done." in done.stdout) == (0, True), done.stderr
    assert [grant["grant_type"] for grant in subscriptions.grants] == ["refresh_token"]
    assert script.requests[-1].credential in subscriptions.access_tokens
    assert "_refresh" in script.results[0]
    assert not leaked(services, script.results[0])
    assert "the-machines-own" not in script.results[0]
    assert on_machine.read_text() == '{"refresh_token": "the-machines-own"}'


def test_run_offers_the_sign_in_in_the_first_project_only(bed, tmp_path):
    server, services = bed
    show = ("run", "script", "--", "-c", "cat ~/tokens.json")
    first, second = tmp_path / "first", tmp_path / "second"
    first.mkdir()
    second.mkdir()
    assert "deskbox sign-in script" in server.cli(*show, cwd=first).stderr
    for answer, exit_code in (b"n\r", 1), (b"\r", 0):
        with on_terminal(server, *show, cwd=first) as terminal:
            terminal.expect(b"[Y/n]")
            terminal.type(answer)
            assert terminal.wait() == exit_code, terminal.received
    done = server.cli(*show, cwd=second)
    assert json.loads(done.stdout)["refresh_token"].startswith("deskbox_")
    assert not leaked(services, done.stdout + terminal.received.decode())
    assert server.cli("sign-out", "script").returncode == 0
    assert "no sign-in" in server.cli("sign-out", "script").stderr


def test_boxes_share_one_refresh_whose_tokens_outlast_the_server(signed_in, request):
    server, services, *boxes = signed_in
    services.subscriptions.access_tokens.clear()
    services.subscriptions.grants.clear()
    assert use(boxes[0])[0] == 401
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda box: refresh(box, "-d scope=everything"), boxes * 2))
    assert [status for status, _ in replies] == [200] * 4
    assert [sorted(grant) for grant in services.subscriptions.grants] == [["client_id", "grant_type", "refresh_token"]]
    assert not leaked(services, str(replies))
    assert [use(box)[0] for box in boxes] == [200, 200]

    server.stop()
    server.start()
    request.node.parent.addfinalizer((stack := contextlib.ExitStack()).close)
    stack.enter_context(services.running_beside(server))
    ok(boxes[0].post("/start"))
    services.subscriptions.access_tokens.clear()
    services.subscriptions.refusal = {"error": "invalid_grant"}
    status, services.subscriptions.refusal = refresh(boxes[0], client="other")[0], None
    assert (status, prepare(boxes[0])["needs_sign_in"]) == (401, False)
    assert (refresh(boxes[0])[0], use(boxes[0])[0]) == (200, 200)


def test_the_tokens_go_nowhere_but_to_the_listed_urls(signed_in):
    server, services, box, _ = signed_in
    services.requests.clear()
    tokens = tokens_of(box)
    for url in ("-d '' https://api.anthropic.com/api/oauth/claude_cli/create_api_key", f"-d '' {PROFILE}", TOKEN_URL):
        status, body = use(box, url)
        assert (status, "sign_in.urls" in body) == (403, True)
    assert use(box, "https://chatgpt.com/api/oauth/profile")[0] == 401
    exchange = f"-d grant_type=token-exchange -d subject_token={tokens['id_token']}"
    assert ask(box, f"{TOKEN_URL} {exchange} -d refresh_token={tokens['refresh_token']}")[0] == 400
    assert (
        ask(server.default, f"{TOKEN_URL} -d grant_type=refresh_token -d refresh_token={tokens['refresh_token']}")[0]
        == 400
    )
    assert len(services.requests) == 3
    assert not leaked(services, str(services.requests))
    change = {"hosts": ["chatgpt.com"]}
    assert "sign-in" in refused(server.owner.put("/v1/secrets/script-sign-in", json=change), 400, "invalid_request")


def test_a_login_inside_a_box_stays_in_that_box(signed_in):
    server, services, own, other = signed_in
    assert use(other)[0] == 200
    shared = services.requests[-1].credential
    own.output(f"{LOGIN} -H 'Transfer-Encoding: chunked'")
    before = tokens_of(own)
    assert "login of its own" in prepare(own)["notes"][0]
    assert (tokens_of(own), refresh(own)[0]) == (before, 200)
    refused(server.owner.put("/v1/agents/script/sign-in", json={"box": own.id}), 400, "invalid_request")
    refused(server.agent.post("/v1/agents/script/sign-in", json={}), 403, "forbidden")
    prepare(other)
    assert (use(other)[0], services.requests[-1].credential) == (200, shared)


def test_a_sign_in_that_has_ended_is_asked_for_again_and_a_failed_login_changes_nothing(signed_in):
    server, services, box, _ = signed_in
    services.subscriptions.is_down = True
    assert (refresh(box)[0], prepare(box)["needs_sign_in"]) == (502, False)
    services.subscriptions.is_down = False
    for refusal, has_ended in ({"error": "invalid_client"}, False), ({"error": {"code": "refresh_token_reused"}}, True):
        services.subscriptions.refusal = refusal
        status, services.subscriptions.refusal = refresh(box)[0], None
        assert (status, prepare(box)["needs_sign_in"]) == (401, has_ended)

    login = ok(server.owner.post("/v1/agents/script/sign-in", json={}))
    refused(server.owner.put("/v1/agents/script/sign-in", json={"box": login["box"]}), 503, "signed_out")
    refused(server.owner.get(f"/v1/boxes/{login['box']}"), 404, "box_not_found")
    assert use(box)[0] == 200

    services.subscriptions.refresh_tokens.clear()
    services.subscriptions.access_tokens.clear()
    assert (refresh(box)[0], prepare(box)["needs_sign_in"]) == (400, True)
    sign_in(server)
    assert (use(box)[0], prepare(box)["needs_sign_in"]) == (200, False)


def test_signing_out_takes_effect_at_once_and_leaves_the_rest_of_the_file(signed_in):
    server, _, box, _ = signed_in
    box.upload(box.output("echo ~/tokens.json"), json.dumps(tokens_of(box) | {"other": 1}).encode())
    assert use(box)[0] == 200
    assert server.cli("sign-out", "script").returncode == 0
    assert (use(box)[0], refresh(box)[0]) == (401, 400)
    assert prepare(box)["needs_sign_in"]
    assert tokens_of(box) == {"other": 1}
