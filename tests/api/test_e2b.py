"""The E2B API's control plane and gateway, through E2B's own SDK."""

# ruff: noqa: F811

import asyncio
import json
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import e2b
import psutil
import pytest
from e2b import AsyncSandbox, Sandbox, SandboxQuery, SandboxState

from ..support.beds import eventually
from ..support.e2b import WHO, box_of, e2b_env, fails, point_at, sandbox, visit  # noqa: F401
from ..support.server import ok

ECHO_HEADERS = """
import http.server
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200); self.end_headers(); self.wfile.write(f"{self.path} {self.headers}".encode())
server = http.server.HTTPServer(("127.0.0.1", 3000), Handler)
print("ready", flush=True)
server.serve_forever()
"""


def left(sandbox):
    return sandbox.get_info().end_at.timestamp() - time.time()


def is_listed(sandbox):
    return sandbox.sandbox_id in [each.sandbox_id for each in Sandbox.list().next_items()]


def new_token(server, **body):
    return ok(server.owner.post("/v1/tokens", json=body))


def serving(server, **options):
    sandbox = Sandbox.create(**options)
    box_of(server, sandbox).start(shlex.join(["python3", "-c", ECHO_HEADERS]))
    return sandbox


def test_a_sandbox_has_its_user_and_settings_until_it_is_killed(e2b_env):
    with Sandbox.create(timeout=120, metadata={"note": "n" * 1000}, envs={"FRUIT": "fig"}) as sandbox:
        assert sandbox.is_running()
        assert sandbox.commands.run(f"{WHO} $FRUIT").stdout == "user user /home/user user 644 0 bash fig\n"
        assert sandbox.commands.run("echo $PATH").stdout.startswith("/home/user/.local/bin:")
        info = sandbox.get_info()
        assert (info.template_id, info.state, info.metadata) == ("base", SandboxState.RUNNING, {"note": "n" * 1000})
        assert info.lifecycle == {"on_timeout": "kill", "auto_resume": False, "paused_retention": None}
        assert 60 < left(sandbox) <= 120
        sandbox.set_timeout(1000)
        assert Sandbox.connect(sandbox.sandbox_id, timeout=10).is_running()
        assert 900 < left(sandbox) <= 1000
        assert left(sandbox.connect(timeout=2000)) > 1900
        events = ok(box_of(e2b_env, sandbox).get("/timeline"))["events"]
        doors = {(event["kind"], event["by"]["door"]) for event in events if event["by"]}
        assert doors == {("box", "e2b"), ("call", "e2b"), ("command", "e2b")}
    assert not sandbox.is_running()
    assert not sandbox.kill()
    with pytest.raises(e2b.exceptions.SandboxNotRunningException):
        sandbox.commands.run("true")
    for call in (
        *(sandbox.connect, sandbox.get_info, sandbox.get_metrics, sandbox.pause, sandbox.fork, sandbox.create_snapshot),
        *(lambda: sandbox.set_timeout(9), lambda: sandbox.set_paused_retention(9), lambda: sandbox.update_network({})),
        lambda: Sandbox.connect(e2b_env.default.id),
    ):
        with pytest.raises(e2b.SandboxNotFoundException):
            call()


def test_lists_are_filtered_and_paged_and_hold_only_sandboxes(e2b_env):
    e2b_env.create(labels={"team": "a&b=c %41"})
    made = [Sandbox.create(metadata={"team": "a&b=c %41"}), Sandbox.create("code-interpreter-v1"), Sandbox.create()]
    first, second, third = (each.sandbox_id for each in made)
    made[2].pause()

    def ids(order=None, **query):
        return [each.sandbox_id for each in Sandbox.list(SandboxQuery(**query), order=order).next_items()]

    assert ids() == [third, second, first]
    assert ids("asc") == [first, second, third]
    assert ids(metadata={"team": "a&b=c %41"}) == [first]
    assert ids(template="code-interpreter-v1") == [second]
    assert ids(state=[SandboxState.PAUSED]) == [third]
    assert ids(state=list(SandboxState), started_after=made[1].get_info().started_at) == [third, second]
    pages, killed = Sandbox.list(limit=2), []
    while pages.has_next:
        killed.append([each.sandbox_id for each in pages.next_items() if Sandbox.kill(each.sandbox_id)])
    assert killed == [[third, second], [first]]
    with fails(400, "nextToken"):
        Sandbox.list(next_token="other").next_items()


def test_a_pause_keeps_memory_or_only_files_and_sets_the_timeout_aside(e2b_env, sandbox):
    box = box_of(e2b_env, sandbox)
    box.start("echo kept > ~/file; echo ready; sleep 600")
    assert sandbox.pause(strict=True)
    assert not sandbox.beta_pause()
    assert not sandbox.is_running()
    assert (sandbox.get_info().state, box_of(e2b_env, sandbox).info["expires_at"]) == (SandboxState.PAUSED, None)
    with pytest.raises(e2b.SandboxNotFoundException):
        sandbox.set_timeout(5)
    assert 20 < left(sandbox.connect(timeout=50)) <= 50
    assert box.succeeds("pgrep -x sleep")
    sandbox.pause()
    assert not box_of(e2b_env, sandbox.connect(on_resume="reboot")).succeeds("pgrep -x sleep")
    assert sandbox.pause(mode="filesystem")
    assert (sandbox.is_running(), box.state) == (False, "stopped")
    assert box_of(e2b_env, sandbox.connect()).output("cat ~/file") == "kept"
    sandbox.set_paused_retention(3600)
    sandbox.pause()
    assert sandbox.get_info().lifecycle["paused_retention"] == 3600
    assert box_of(e2b_env, sandbox).info["expires_at"] > time.time() + 3000
    sandbox.set_paused_retention(None)
    assert box_of(e2b_env, sandbox).info["expires_at"] is None


def test_a_timeout_that_is_set_during_a_pause_does_not_end_the_paused_sandbox(e2b_env, sandbox):
    box = box_of(e2b_env, sandbox)
    box.start("trap 'cd /dev/shm; touch go; while test -e go; do :; done; exit' TERM; echo up; sleep 600 & wait")
    (guest,) = psutil.Process(box.outer_pid).children()
    inside = Path(f"/proc/{guest.pid}/root/dev/shm")
    with ThreadPoolExecutor(2) as threads:
        pausing = threads.submit(sandbox.pause, mode="filesystem")
        eventually((inside / "go").exists)
        setting = threads.submit(sandbox.set_timeout, 60)
        eventually(lambda: "deskbox_open_requests 3" in e2b_env.owner.get("/metrics").text)
        (inside / "go").unlink()
    assert (pausing.result(), isinstance(setting.exception(), e2b.NotFoundException), ok(box.get())["expires_at"]) == (
        True,
        True,
        None,
    )


def test_a_stream_that_is_open_does_not_resume_its_sandbox(e2b_env):
    for _ in range(3):
        sandbox = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
        box, chatter = box_of(e2b_env, sandbox), sandbox.commands.run("while :; do echo on; done", background=True)
        with ThreadPoolExecutor(1) as thread:
            heard = []
            thread.submit(chatter.wait, on_stdout=heard.append)
            eventually(lambda heard=heard: len(heard) > 3)
            sandbox.pause()
            states = {box.state for _ in range(20)}
            sandbox.kill()
        assert states == {"paused"}


def test_at_its_timeout_a_sandbox_is_killed_or_paused(e2b_env):
    killed = Sandbox.create(timeout=1)
    retained = Sandbox.create(timeout=1, lifecycle={"on_timeout": "pause", "paused_retention": 1})
    stopped = Sandbox.create(timeout=1, lifecycle={"on_timeout": {"action": "pause", "mode": "filesystem"}})
    waking = serving(e2b_env, lifecycle={"on_timeout": "pause", "auto_resume": True})
    for wake in (waking.is_running, lambda: visit(e2b_env, waking).is_success):
        waking.set_timeout(0)
        eventually(lambda: waking.get_info().state == SandboxState.PAUSED)
        assert wake()
        assert left(waking) > 200
    eventually(lambda: not is_listed(killed) and not is_listed(retained))
    events = ok(e2b_env.owner.get(f"/v1/boxes/{retained.sandbox_id}/timeline"))["events"]
    assert sorted(event["facts"]["action"] for event in events) == ["create", "delete", "pause", "start"]
    assert (stopped.get_info().state, box_of(e2b_env, stopped).state) == (SandboxState.PAUSED, "stopped")


def test_forks_and_snapshots_carry_the_files(e2b_env):
    source = Sandbox.create(metadata={"run": "7"}, envs={"FRUIT": "fig"})
    box_of(e2b_env, source).output("echo one > ~/file")
    forks = source.fork(count=2, timeout=40)
    assert [box_of(e2b_env, each).output("echo $USER $FRUIT $(cat ~/file)") for each in forks] == ["user fig one"] * 2
    assert all(each.is_running() and left(each) <= 40 and each.get_info().metadata == {"run": "7"} for each in forks)
    older = source.create_snapshot("stage")
    box_of(e2b_env, forks[0]).output("echo two > ~/file")
    newer = forks[0].create_snapshot("stage", mode="filesystem")
    assert box_of(e2b_env, Sandbox.create(older.snapshot_id)).output("echo $USER $(cat ~/file)") == "user one"
    assert box_of(e2b_env, Sandbox.create("stage")).output("cat ~/file") == "two"
    assert source.list_snapshots().next_items() == [older]
    pages = Sandbox.list_snapshots(name="stage", limit=1)
    assert (pages.next_items(), pages.next_items(), pages.has_next) == ([newer], [older], False)
    assert (e2b.Template.exists("stage"), e2b.Template.exists("base")) == (True, True)
    source.create_snapshot("stage")
    assert [Sandbox.delete_snapshot(name) for name in (older.snapshot_id, "stage", "stage")] == [True, True, False]
    with fails(400, "would hide the snapshot"):
        source.create_snapshot("python")
    checkpoint = ok(e2b_env.agent.post(f"{e2b_env.create().path}/snapshots", json={}))["id"]
    assert (Sandbox.list_snapshots().next_items(), Sandbox.delete_snapshot(checkpoint)) == ([], False)
    ok(e2b_env.owner.delete(f"/v1/snapshots/{checkpoint}"))
    assert not e2b.Template.exists("stage")
    with pytest.raises(e2b.TemplateException, match="is a template"):
        Sandbox.delete_snapshot("python")


def test_any_template_of_the_owners_works_and_keeps_the_user_it_was_made_for(e2b_env):
    template = {"env": {"FRUIT": "fig"}, "start": ["echo $FRUIT $USER > /started"]}
    ok(e2b_env.owner.put("/v1/templates/service", json=template))
    try:
        box = box_of(e2b_env, Sandbox.create("service"))
    finally:
        ok(e2b_env.owner.delete("/v1/templates/service"))
    assert eventually(lambda: box.run("cat /started")["stdout"]) == "fig root\n"
    assert box.output("stat -c %U /home/user") == "user"


def test_an_agent_can_tighten_the_network_and_only_the_owner_loosens_it(e2b_env, sandbox):
    def policy(sandbox):
        info = box_of(e2b_env, sandbox).info
        return info["network"], len(info["allow"])

    only = {"allow_out": ["api.example.test"], "deny_out": [e2b.ALL_TRAFFIC]}
    assert policy(Sandbox.create(allow_internet_access=False)) == ("none", 0)
    assert policy(Sandbox.create(network=only)) == ("allowlist", 1)
    sandbox.update_network({"allow_out": ["10.0.0.0/8"]})
    assert (policy(sandbox), sandbox.get_info().allow_internet_access) == (("public", 0), True)
    sandbox.update_network(only)
    shown = sandbox.get_info().network
    assert (shown["allow_out"], shown["deny_out"]) == (only["allow_out"], only["deny_out"])
    sandbox.update_network(only)
    with fails(403, "Only the owner"):
        sandbox.update_network({})
    sandbox.update_network({}, api_key=e2b_env.owner_token)
    assert policy(sandbox) == ("public", 0)


def test_unsupported_features_are_refused_by_name(e2b_env, sandbox):
    networks = (
        *({"deny_out": ["192.0.2.1"]}, {"dns_servers": ["192.0.2.1"]}, {"egress_proxy": {"address": "proxy.test:1"}}),
        *({"rules": {"a.test": [{}]}}, {"https_ports": [1]}, {"mask_request_host": "a"}),
        {"expose_localhost_ports": False},
    )
    for options in (
        *({"network": network} for network in networks),
        *({"mcp": {"duckduckgo": {}}}, {"volume_mounts": {"/data": "data"}}),
        {"iam": {"tokens": {"a": {"audience": "b", "token_type": "JWT-SVID"}}}},
    ):
        with fails(400, "does not support"):
            Sandbox.create(**options)
    for call in (
        lambda: sandbox.create_snapshot(mode="full"),
        lambda: sandbox.update_network({"dns_servers": ["192.0.2.1"]}),
        lambda: sandbox.connect(on_resume={"memory_mb": 512}).pause() and sandbox.connect(on_resume={"memory_mb": 512}),
        lambda: e2b.Template.build(e2b.Template().from_base_image(), "mine"),
        lambda: e2b.Volume.create("data"),
        lambda: e2b.Secret.create("name", "value"),
    ):
        with pytest.raises(Exception, match="400: Deskbox does not support"):
            call()
    sandbox.connect()
    with fails(404, "no template 'absent'"):
        Sandbox.create("absent")
    for options in ({"timeout": -1}, {"envs": {"A=B": "c"}}, {"metadata": {"deskbox.e2b.traffic": "x"}}):
        with fails(400, "(timeout|envVars|metadata)"):
            Sandbox.create(**options)
    unknown = e2b_env.agent.post("/v2/sandboxes", json={"templateID": "base", "readOnly": True})
    assert (unknown.status_code, unknown.headers["should-retry"]) == (400, "false")
    assert "readOnly" in unknown.json()["message"]
    assert e2b_env.agent.post("/sandboxes", content=b"{").json()["code"] == 400
    with pytest.raises(e2b.FileNotFoundException):
        sandbox.get_mcp_token()
    assert sandbox.get_mcp_url() == f"https://{sandbox.get_host(50005)}/mcp"
    assert len(Sandbox.list().next_items()) == 1


def test_an_agent_gets_nothing_here_that_it_would_be_refused_elsewhere(e2b_env, sandbox):
    with pytest.raises(e2b.AuthenticationException, match="deskbox connect e2b"):
        Sandbox.create(api_key="e2b_00ff")
    with fails(403, "memory_mb"):
        Sandbox.create(memory_mb=1 << 29)
    owners = Sandbox.create(timeout=60, api_key=e2b_env.owner_token)
    with pytest.raises(e2b.SandboxNotFoundException):
        Sandbox.connect(owners.sandbox_id)
    ok(e2b_env.owner.patch(box_of(e2b_env, owners).path, json={"shared": True}))
    owners = Sandbox.connect(owners.sandbox_id)
    for call in (owners.pause, lambda: owners.set_timeout(999), lambda: owners.set_paused_retention(9)):
        with fails(403, "Only the owner"):
            call()
    assert left(owners) <= 60
    for_one = new_token(e2b_env, box=sandbox.sandbox_id)["token"]
    narrow = Sandbox.connect(sandbox.sandbox_id, api_key=for_one)
    assert narrow.is_running()
    assert [each.sandbox_id for each in Sandbox.list(api_key=for_one).next_items()] == [sandbox.sandbox_id]
    for call in (narrow.kill, narrow.fork, lambda: Sandbox.create(api_key=for_one)):
        with fails(403, "for one box"):
            call()
    box = box_of(e2b_env, sandbox)
    ok(box.post("/control/take"))
    with fails(403, "has taken control"):
        sandbox.pause()
    waking = Sandbox.create(lifecycle={"on_timeout": "pause", "auto_resume": True})
    ok(box_of(e2b_env, waking).post("/pause"))
    assert not waking.is_running()
    with fails(403, "the owner paused"):
        waking.connect()
    capped = new_token(e2b_env, quota={"boxes": 1})["token"]
    Sandbox.create(api_key=capped)
    with pytest.raises(e2b.RateLimitException, match="quota"):
        Sandbox.create(api_key=capped, retries=0)
    assert e2b_env.client(capped).post("/sandboxes", json={"templateID": "base"}).headers["should-retry"] == "true"


def test_each_token_opens_one_sandbox_for_one_use_and_ends_with_its_api_key(e2b_env, sandbox):
    key = new_token(e2b_env)
    mine, http = Sandbox.create(api_key=key["token"]), e2b_env.client(None)
    access = {"X-Access-Token": mine.connection_config.sandbox_headers["X-Access-Token"]}
    traffic = {"E2B-Traffic-Access-Token": mine.traffic_access_token}

    def status(headers, path="/health", port=49983, of=mine, method="GET"):
        route = {"E2b-Sandbox-Id": of.sandbox_id, "E2b-Sandbox-Port": str(port)}
        return http.request(method, path, headers=route | headers).status_code

    assert (status(access), status({}), status(access, of=sandbox), status(traffic)) == (204, 401, 401, 401)
    assert status({"X-Access-Token": mine.traffic_access_token}) == status({"X-API-Key": key["token"]}) == 401
    assert status(traffic, "/contexts", 49999) != 401
    assert status(traffic, "/execute", 49999, method="POST") == 401
    assert status(access, port=3000) == 400
    assert visit(e2b_env, mine, 49983, "/health", **access).status_code == 204
    assert visit(e2b_env, mine, 49983, "/v1/boxes", Authorization=f"Bearer {key['token']}").status_code == 401
    for foreign in ({"Host": "rebound.test"}, {"Origin": "http://other.test"}):
        assert status(access | foreign) == e2b_env.agent.get("/v2/sandboxes", headers=foreign).status_code == 403
    assert e2b_env.agent.post("/v2/sandboxes", content=b" " * (65 << 20)).json()["code"] == 413

    mine.files.write("page.html", "<script>")
    url = mine.download_url("page.html", use_signature_expiration=600)
    page = http.get(url)
    assert (page.text, "sandbox" in page.headers["content-security-policy"]) == ("<script>", True)
    altered = (url.replace("page", "other"), f"{url}&username=root", f"{url}&path=page.html", f"{url}0")
    for other in (*altered, mine.upload_url("page.html"), mine.download_url("page.html", use_signature_expiration=-9)):
        assert http.get(other).status_code == 401, other

    command = mine.commands.run("sleep 600", background=True, timeout=0)
    ok(e2b_env.owner.delete(f"/v1/tokens/{key['id']}"))
    with pytest.raises(e2b.SandboxException):
        command.wait()
    assert http.get(url).status_code == status(traffic, "/contexts", 49999) == 401
    with pytest.raises(e2b.AuthenticationException):
        mine.is_running()
    assert Sandbox.connect(mine.sandbox_id, api_key=e2b_env.owner_token).is_running()


def test_ports_are_open_to_this_machine_to_all_or_to_the_traffic_token(e2b_env):
    key, afar = new_token(e2b_env), {"X_Forwarded_For": "192.0.2.1"}
    usual = serving(e2b_env, api_key=key["token"])
    private = serving(e2b_env, network={"allow_public_traffic": False})
    public = serving(e2b_env, network={"allow_public_traffic": True}, api_key=key["token"])
    assert usual.get_host(3000) == f"3000-{usual.sandbox_id}.localhost:{e2b_env.url.rpartition(':')[2]}"
    assert [visit(e2b_env, each).status_code for each in (usual, private, public)] == [200, 403, 200]
    assert [visit(e2b_env, each, **afar).status_code for each in (usual, private, public)] == [403, 403, 200]
    assert [each.get_info().network["allow_public_traffic"] for each in (usual, public)] == [False, True]
    page = visit(e2b_env, private, E2B_Traffic_Access_Token=private.traffic_access_token, **afar)
    assert page.text.startswith("/page ")
    assert private.traffic_access_token not in page.text
    assert visit(e2b_env, private, E2B_Traffic_Access_Token=usual.traffic_access_token).status_code == 403
    assert visit(e2b_env, public, "vscode").status_code == 401
    assert visit(e2b_env, public, 3001).status_code == 502
    assert visit(e2b_env, public.fork()[0], **afar).status_code == 502
    ok(e2b_env.owner.delete(f"/v1/tokens/{key['id']}"))
    assert [visit(e2b_env, each).status_code for each in (usual, public)] == [403, 403]


@pytest.mark.anyio
async def test_the_async_sdk_has_it_all_and_a_repeated_request_is_done_once(e2b_env):
    twins = await asyncio.gather(*(AsyncSandbox.create(idempotency_key="job-1") for _ in range(3)))
    assert len({each.sandbox_id for each in twins}) == 1
    with fails(409, "Idempotency-Key"):
        await AsyncSandbox.create(idempotency_key="job-1", timeout=9)
    async with twins[0] as sandbox:
        await sandbox.set_timeout(900)
        await sandbox.set_paused_retention(3600)
        await sandbox.update_network({"allow_internet_access": False})
        assert (await sandbox.get_info()).allow_internet_access is False
        assert len(await sandbox.get_metrics()) == 1
        assert (await sandbox.pause(), await sandbox.beta_pause(), await sandbox.is_running()) == (True, False, False)
        assert await (await AsyncSandbox.connect(sandbox.sandbox_id)).is_running()
        forks = [(await sandbox.fork(api_headers={"Idempotency-Key": "fork-1"}))[0] for _ in range(2)]
        assert forks[0].sandbox_id == forks[1].sandbox_id
        assert len(await AsyncSandbox.list().next_items()) == 2
        snapshot, again = [await sandbox.create_snapshot(api_headers={"Idempotency-Key": "snap-1"}) for _ in range(2)]
        assert await sandbox.list_snapshots().next_items() == [snapshot] == [again]
        assert await AsyncSandbox.delete_snapshot(snapshot.snapshot_id)
    assert not await sandbox.kill()
    with pytest.raises(e2b.SandboxNotFoundException):
        await sandbox.get_info()


def test_older_sdks_routes_and_form_of_key_are_served(e2b_env):
    exports = e2b_env.cli("connect", "e2b").stdout
    variables = dict(word.split("=") for word in shlex.split(exports) if word != "export")
    assert variables == json.loads(e2b_env.cli("connect", "e2b", "--json").stdout)
    assert variables["E2B_API_URL"] == variables["E2B_SANDBOX_URL"] == e2b_env.url
    assert bytes.fromhex(variables["E2B_API_KEY"].removeprefix("e2b_")).decode() == e2b_env.agent_token
    http = e2b_env.client(None)
    http.headers["X-API-Key"] = variables["E2B_API_KEY"]
    # As e2b 2.45.1 sends it.
    body = {"templateID": "base", "timeout": 300, "secure": True, "allow_internet_access": True, "autoPause": False}
    made = http.post("/sandboxes", json=body)
    path = f"/sandboxes/{made.json()['sandboxID']}"
    calls = (f"{path}/connect", {"timeout": 300}), (f"{path}/pause", {}), (f"{path}/connect", {"timeout": 300})
    assert [made.status_code, *(http.post(url, json=body).status_code for url, body in calls)] == [201, 200, 204, 201]
