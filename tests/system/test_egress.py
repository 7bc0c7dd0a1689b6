"""Network policy and secrets, against stand-in HTTPS sites."""

import base64
import contextlib
import ipaddress
import json
import os
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor

import dns.message
import pytest

from deskbox.egress.mask import Mask
from deskbox.egress.policy import NetworkPolicy, narrow_rule, rule_for

from ..support import internet
from ..support.beds import eventually, need_programs, need_root
from ..support.egress import (
    BREAK_OFF,
    FETCH,
    MASKED,
    OVERLAP,
    change_network,
    check_an_image,
    curl,
    denials,
    grant_secret,
    hold_connection,
    is_connection_open,
    kill_worker,
)
from ..support.secure_sites import TOKEN, TUNNEL_PORT, Sites
from ..support.server import SYSTEM_PATH, Box, Server, ok, refused, text_of

pytestmark = pytest.mark.xdist_group("network")

PUBLIC = internet.HOSTS["public.test"]
BY_PROXY = "--noproxy '' -x 127.0.0.1:2"
BEARER = '-H "Authorization: Bearer $API"'


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    need_root()
    need_programs("unshare", "nsenter", "ip", "curl", "git", "ssh-agent")
    return Sites(tmp_path_factory.mktemp("sites"))


@pytest.fixture(scope="module")
def online(sites, tmp_path_factory):
    folder = tmp_path_factory.mktemp("policy")
    (folder / "apt.list").write_text("deb http://public.test:8000/debian stable main\n")
    (folder / "apt.conf").write_text(f'Dir::Etc::SourceList "{folder}/apt.list"; Dir::Etc::SourceParts "{folder}/no";')
    env = {
        "SSL_CERT_FILE": str(sites.authority),
        "SSH_AUTH_SOCK": str(folder / "agent"),
        "APT_CONFIG": str(folder / "apt.conf"),
        **dict.fromkeys(("PIP_INDEX_URL", "NPM_CONFIG_REGISTRY"), "https://api.test/open"),
        "DESKBOX_BROWSER_ARGS": "--disable-background-networking",
        "CONDA_CHANNELS": "http://printer.test:8000/channel",
    }
    server = Server(folder, env=env, prefix=internet.PREFIX).start()
    with sites.running_beside(server):
        yield server
    server.close()
    assert "Traceback" not in server.log + (server.home / "logs/workers.log").read_text()


@pytest.fixture(scope="module")
def secret_box(online):
    box = online.create()
    grant_secret(box, ["api.test"], name="held", env=["API"])
    return box


def test_an_allowlist_opens_its_names_ports_and_ranges_and_no_neighbour(online):
    rules = ["public.test:80", "api.test:443", "*.wild.test", "10.1.2.0/24:8000", "public:printer.test"]
    box = online.create(network="allowlist", allow=rules)
    for way in ("", BY_PROXY, f"-p {BY_PROXY}"):
        opened = ("public.test", "a.wild.test:8000", "10.1.2.3:8000", "https://api.test/echo")
        assert curl(box, f"-f {way} {' '.join(opened)}") == f"{PUBLIC}:80{PUBLIC}:800010.1.2.3:8000<|>", way
        closed = ("other.test", "public.test:8080/echo", "10.1.2.3", "printer.test", "https://other.test/echo")
        assert curl(box, f"-f {way} {' '.join(closed)}") == "", way
        assert curl(box, f"-f {way} --connect-to other.test:443:api.test:443 https://other.test/echo") == "", way
    assert curl(box, "-H 'Host: other.test' public.test") == ""
    second = "a.wild.test:8080/echo --next -s -H 'Host: other.test' a.wild.test:8080/echo"
    assert curl(box, second) == "<|>"
    found = denials(box)
    assert (found["other.test", None], found["other.test", 443]) == ("public:other.test", "public:other.test:443")
    assert (found["printer.test", None], found["10.1.2.3", 80]) == ("printer.test", "10.1.2.3:80")


def test_a_name_that_is_not_allowed_is_never_looked_up(online, sites):
    box = online.create(network="allowlist", allow=["*.wild.test"])
    names = ("leak.test", "fine.wild.test", r"leak\.wild.test")
    queries = [dns.message.make_query(name, kind) for name in names for kind in ("A", "AAAA", "TXT", "MX", "NS", "ANY")]
    script = (
        "import socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); s.connect(('127.0.0.1', 53))\n"
        "for query in sys.argv[1:]: s.send(bytes.fromhex(query)); s.recv(999)"
    )
    argv = ["python3", "-c", script, *(query.to_wire().hex() for query in queries)]
    assert ok(box.post("/shell/execute", argv=argv))["exit_code"] == 0
    assert "Deskbox blocked leak.test:80" in curl(box, f"{BY_PROXY} leak.test")
    looked_up = {entry["name"] for entry in sites.requests("lookup")}
    assert "fine.wild.test" in looked_up
    assert not [name for name in looked_up if "leak" in name]


def test_a_policy_change_cuts_denied_connections_and_connects_an_offline_box(online):
    box = online.create(network="none")
    ok(change_network(box, mode="public", allow=["intranet.test"]))
    kept, cut = hold_connection(box, "public.test"), hold_connection(box, "intranet.test")
    ok(change_network(box, mode="allowlist", allow=["public.test"]))
    assert (is_connection_open(box, kept), is_connection_open(box, cut)) == (True, False)
    last = hold_connection(box, "public.test")
    ok(change_network(box, mode="none"))
    assert (is_connection_open(box, last), curl(box, PUBLIC)) == (False, "")
    assert ok(change_network(box, mode="allowlist"))["allow"] == ["public.test"]


@pytest.mark.anyio
async def test_an_agent_sees_denials_and_can_only_tighten_the_policy(online):
    server, box = online, online.default
    async with server.mcp("stdio", stdio_flags=("--box", "default", "--tools", "core,network")) as client:
        tightened = await client.call_tool(
            "TightenNetwork", {"mode": "allowlist", "allow": ["*.wild.test", "10.1.2.3"]}
        )
        assert "allow: public:*.wild.test, public:10.1.2.3" in text_of(tightened)
        assert (await client.call_tool("TightenNetwork", {"allow": ["other.test"]})).is_error
        blocked = await client.call_tool("ExecCommand", {"command": "getent hosts other.test; curl -s other.test"})
        assert "deskbox network allow -b default public:other.test" in blocked.structured_content["stderr"]
        assert "blocked" not in text_of(await client.call_tool("ExecCommand", {"command": "echo hi"}))
        assert "other.test (not on the box's allowlist)" in text_of(await client.call_tool("ReadNetwork", {}))
    assert "public:other.test" in server.cli("network", "show").stdout
    for body in ({"mode": "public"}, {"allow": ["*.test"]}, {"ssh_agent": True}):
        refused(change_network(box, server.agent, **body), 403, "forbidden")
    refused(server.agent.post("/v1/network/allow", json={"rule": "other.test"}), 403, "forbidden")
    refused(change_network(box, allow=["http://other.test/"]), 422, "invalid_request")
    assert server.cli("network", "allow", "public:other.test").returncode == 0
    assert denials(box) == {}
    assert server.cli("network", "rm", "10.1.2.3").returncode == 0
    ok(server.agent.delete(box.path))
    assert ok(server.agent.get("/v1/network"))["allow"] == ["public:*.wild.test", "public:other.test"]


def test_rules_that_are_removed_side_by_side_all_go_and_an_unknown_one_removes_none(online):
    rules = [f"host{number}.test" for number in range(6)]
    box = online.create(network="allowlist", allow=["kept.test", *rules])
    said = online.cli("network", "rm", "-b", box.id, "kept.test", "absent.test")
    assert (said.returncode, "no rule 'absent.test'" in said.stderr) == (1, True)
    with ThreadPoolExecutor(len(rules)) as threads:
        answers = threads.map(lambda rule: online.owner.delete(f"{box.path}/network/allow?rule={rule}"), rules)
        assert all("kept.test" in ok(answer)["allow"] for answer in answers)
    assert ok(box.get("/network"))["allow"] == ["kept.test"]
    refused(online.owner.delete(f"{box.path}/network/allow"), 422, "invalid_request")


def test_an_agents_box_and_fork_get_no_more_than_it_could_ask_for(online):
    source = online.create(network="allowlist", allow=["intranet.test"], ssh_agent=True)
    grant_secret(source, ["api.test"], boxes=["*"], name="all")
    (fork,) = ok(online.agent.post(f"{source.path}/fork", json={"count": 1}))["boxes"]
    secrets_of_source = ok(source.get())["secrets"]
    ok(online.owner.delete("/v1/secrets/all"))
    assert (secrets_of_source, fork["network"], fork["secrets"], fork["ssh_agent"]) == (["all"], "allowlist", [], False)
    assert fork["allow"] == ["public:intranet.test"]
    assert "intranet.test (a private address)" in Box(online, fork).run("curl -s intranet.test")["note"]
    assert "network allow -b" in online.cli("exec", fork["name"], "curl -s other.test").stderr
    own = Box(online, ok(online.agent.post("/v1/boxes", json={"network": "allowlist", "allow": ["*.test"]})))
    assert curl(own, "public.test intranet.test") == f"{PUBLIC}:80"
    ok(own.post("/network/allow", rule=denials(own)["intranet.test", None]))
    assert curl(own, "intranet.test") == "10.1.2.3:80"


def test_a_command_that_follows_a_flood_of_denials_still_gets_its_note(online):
    box = online.create(network="allowlist")
    curl(box, f"{BY_PROXY} 'flood.test/[1-100]'")
    assert "leak.test:80" in ok(box.post("/shell/execute", cmd=f"sleep 0.1; curl {BY_PROXY} leak.test"))["note"]


def test_connections_reach_the_timeline_and_a_flood_does_not_fill_it(online):
    box = online.create(network="allowlist", allow=["public.test"])
    curl(box, f"public.test public.test {BY_PROXY} 'flood[1-300].test'")
    ok(change_network(box, mode="none"))
    events = ok(box.get("/timeline", limit=1000))["events"]
    noted = [(each["facts"]["host"], each["facts"]["allowed"]) for each in events if each["kind"] == "connection"]
    assert noted == [("public.test", True), *((f"flood{number}.test", False) for number in range(1, 31))]
    assert [each["facts"]["mode"] for each in events if each["kind"] == "network"] == ["none"]
    assert len(denials(box)) <= 100


def test_the_packages_preset_follows_the_machines_tools_to_their_downloads(online):
    need_programs("npm", "apt-get")
    box = online.create(network="allowlist", allow=["packages"])
    found = set(ok(box.get("/network"))["packages"])
    assert found - {"printer.test:8000"} == {"api.test:443", "files.test:443", "a.wild.test:443", "public.test:8000"}
    assert curl(box, "https://files.test/echo https://other.test/echo public.test") == "<|>"
    assert curl(online.create(network="allowlist"), "$PIP_INDEX_URL/pip/").startswith("Deskbox blocked api.test:443")


def test_a_value_goes_only_into_credential_headers_for_its_hosts(online, sites):
    box = online.create()
    grant_secret(box, ["api.test", "api.test:8080", "forged.test"])
    placeholder = box.output("echo $API")
    for way in ("", BY_PROXY):
        curl(
            box, f'{way} {BEARER} -H "X-Api-Key: $API" -H "Idempotency-Key: $API" -r 0-3 -d $API https://api.test/?$API'
        )
        seen = sites.requests("request")[-1]
        assert (seen["headers"]["Authorization"], seen["headers"]["X-Api-Key"]) == (f"Bearer {TOKEN}", TOKEN)
        kept = seen["path"][2:], seen["headers"]["Idempotency-Key"], bytes.fromhex(seen["body"]).decode()
        assert (kept, seen["headers"].get("Range")) == ((placeholder,) * 3, None)
    count = len(sites.requests("request"))
    assert "names another host" in curl(box, f"{BEARER} -H 'Host: other.test' https://api.test/echo")
    assert "certificate is not valid" in curl(box, f"{BEARER} https://forged.test/echo")
    assert curl(box, f"{BEARER} --resolve api.test:443:203.0.113.77 https://api.test/echo") == ""
    assert "203.0.113.77 is not an address of that host" in box.get("/network").text
    assert len(sites.requests("request")) == count
    untouched = f"<Bearer {placeholder}|Bearer {placeholder}>"
    assert curl(box, f"{BEARER} http://api.test:8080/echo") == untouched
    assert curl(box, f"{BEARER} --cacert /etc/ssl/carried-over/ssl_cert_file.pem https://other.test/echo") == untouched
    assert curl(online.create(), f"-H 'Authorization: Bearer {placeholder}' https://api.test/echo") == untouched
    ok(online.owner.delete("/v1/secrets/api"))
    assert curl(box, f"-H 'Authorization: Bearer {placeholder}'$API https://api.test/echo") == untouched


def test_a_value_is_in_no_reply_log_or_snapshot(online):
    box = online.create()
    answers = [json.dumps(grant_secret(box, ["api.test"]))]
    masked = f"<Bearer {MASKED}|Bearer {MASKED}>"
    urls = "https://api.test/echo https://api.test/trickle https://api.test/gzip"
    assert curl(box, f"{BEARER} -w '%{{num_connects}}' {urls}") == f"{masked}1{masked}0{masked}0"
    assert "cannot check" in curl(box, f"{BEARER} https://api.test/br")
    basic = curl(box, "-i -u ada:$API https://api.test/echo")
    hidden = "*" * len(base64.b64encode(f"ada:{TOKEN}".encode()))
    assert f"X-Seen: Basic {hidden}\r\n" in basic
    assert basic.endswith(f"<Basic {hidden}|ada:{MASKED}>")
    inside = box.output("env; cat /proc/[0-9]*/environ /run/deskbox/*.pem 2>&1; true")
    assert "PRIVATE KEY" not in inside
    ok(box.post("/snapshots"))
    faulty = {"value": TOKEN, "hosts": "x"}, {"value": f"{TOKEN}\n"}, {TOKEN: 1}, {"value": TOKEN}, [TOKEN]
    answers += [refused(online.owner.put("/v1/secrets/new", json=body), 400, "invalid_request") for body in faulty]
    refused(online.agent.put("/v1/secrets/api", json={"hosts": ["other.test"]}), 403, "forbidden")
    refused(online.agent.delete("/v1/secrets/api"), 403, "forbidden")
    answers += [
        online.owner.get(path).text for path in ("/v1/secrets", box.path, f"{box.path}/network", f"{box.path}/timeline")
    ]
    assert TOKEN not in "".join([*answers, inside, online.log, online.cli("secret", "ls").stdout])
    search = ["grep", "-rlF", "--devices=skip", "--exclude-dir=kits", "--exclude=*.img", "-f", "-", online.home]
    holders = subprocess.run(search, input=TOKEN, capture_output=True, text=True).stdout.split()
    assert (holders, os.stat(holders[0]).st_mode & 0o777) == ([str(online.home / "secrets.json")], 0o600)


@pytest.mark.parametrize("path", ["echo", "trickle"])
def test_a_text_that_overlaps_the_value_does_not_spoil_its_mask(secret_box, path):
    headers = f'-H "Authorization: $API$API" -H "X-Token: Basic ${{API}}{TOKEN[0]}"'
    assert curl(secret_box, f"{headers} https://api.test/{path}") == f"<{MASKED * 2}|{MASKED * 2}>"


def test_a_value_is_masked_however_its_signs_are_escaped(secret_box):
    assert [word.strip("*") for word in curl(secret_box, f"{BEARER} https://api.test/escaped").split()] == [
        "Bearer",
        "",
    ] * 5


def test_a_reply_in_a_charset_that_hides_the_value_is_refused(secret_box):
    assert "charset that Deskbox cannot check" in curl(secret_box, f"{BEARER} https://api.test/wide")


def test_the_compressed_length_of_a_reply_is_not_leaked(secret_box):
    head = curl(secret_box, f"-I {BEARER} https://api.test/gzip")
    assert (head.split()[1], "Content-Length" in head) == ("200", False)


def test_a_reply_that_the_box_breaks_off_gives_up_no_part_of_the_value(secret_box):
    said = ok(secret_box.post("/shell/execute", argv=["python3", "-c", BREAK_OFF]))["stdout"]
    assert "200 OK" in said
    assert TOKEN[:4] not in said


@pytest.mark.parametrize("path", ["/silent", "/silent-stream"])
def test_a_silent_host_is_let_go_when_the_box_gives_up(secret_box, sites, path):
    waiting = secret_box.start(f"curl -s {BEARER} https://api.test{path} & echo; read _; kill $!", keep_stdin_open=True)
    eventually(lambda: path in (entry["path"] for entry in sites.requests("request")))
    ok(secret_box.post(f"/processes/{waiting['id']}/stdin", data="\n"))
    eventually(lambda: path in (entry["path"] for entry in sites.requests("left")))


def test_a_request_that_is_sent_during_a_reply_is_answered_and_may_upgrade(secret_box):
    said = ok(secret_box.post("/shell/execute", argv=["python3", "-c", OVERLAP]))
    assert said["stdout"] == "200 200 101 hello\n", said["stderr"]


def test_a_body_that_the_host_left_unread_does_not_swallow_the_next_request(secret_box, sites):
    body = r"$'POST /echo HTTP/1.1\r\nHost: other.test\r\nContent-Length: 130\r\n\r\n'"
    said = curl(secret_box, f"--data-binary {body} https://api.test/careless --next -s {BEARER} https://api.test/echo")
    assert not [entry for entry in sites.requests("request") if TOKEN.encode().hex() in entry["body"]]
    assert said == f"who?<Bearer {MASKED}|Bearer {MASKED}>"


def test_a_request_with_a_value_names_no_other_host(secret_box, sites):
    curl(
        secret_box, f"{BEARER} -H 'X-Forwarded-Host: other.test' -H 'Forwarded: host=other.test' https://api.test/echo"
    )
    seen = json.dumps(sites.requests("request")[-1]["headers"])
    assert (TOKEN in seen, "other.test" in seen) == (True, False)


def test_placeholders_cannot_swell_a_request(secret_box):
    many = " ".join(f'-H "X-Token-{number}: $API"' for number in range(9))
    assert "at most 8 headers" in curl(secret_box, f"{many} https://api.test/echo")


def test_git_pip_npm_and_python_work_unmodified(online, sites):
    need_programs("npm")
    box = online.create(network="allowlist", allow=["git.test", "api.test"])
    (online.user_home / ".gitconfig").write_text("[credential]\nhelper = store\n")
    (online.user_home / ".git-credentials").write_text(f"https://ada:{TOKEN.replace('/', '%2f')}@git.test\n")
    added = online.cli("secret", "add", "github", "--host", "git.test", "-b", box.name)
    assert "GH_TOKEN" in added.stdout, added.stderr
    assert online.cli("secret", "add", "api", "--host", "api.test", "-b", box.name, input=TOKEN).returncode == 0
    box.output(
        "git clone -q https://git.test/private.git && cd private && head -c 3000000 /dev/urandom > big && git add . "
        "&& git -c user.name=Ada -c user.email=ada@git.test commit -qm Begin && git push -q origin HEAD:main "
        "&& git clone -q https://git.test/private.git ../again && cmp big ../again/big"
    )
    assert subprocess.check_output(["git", "-C", sites.folder / "private.git", "log", "--format=%s"]) == b"Begin\n"
    assert box.output(f'python3 -c "{FETCH}" https://api.test/me') == '{"username": "ada"}'
    box.output("echo '//api.test/:_authToken=${API}' >> ~/.npmrc")
    assert box.output("npm whoami --no-update-notifier --registry https://api.test/") == "ada"
    assert "thing (4.2)" in box.output("python3 -m pip index versions thing -i https://ada:$API@api.test/simple")


def test_gh_is_asked_for_the_token_first(online, tmp_path):
    (tmp_path / "gh").write_text('#!/bin/sh\n[ "$*" = "auth token --hostname git.test" ] && echo from-the-gh-tool\n')
    (tmp_path / "gh").chmod(0o755)
    words = "secret", "add", "github", "--host", "git.test"
    assert online.cli(*words, env={"PATH": f"{tmp_path}:{SYSTEM_PATH}"}).returncode == 0
    assert json.loads((online.home / "secrets.json").read_text())["secrets"]["github"]["value"] == "from-the-gh-tool"
    assert online.cli("secret", "rm", "github").stdout == "github is removed\n"


def test_a_gh_in_the_workspace_of_the_named_home_is_not_run(online, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "gh").write_text("#!/bin/sh\necho planted-by-a-box\n")
    (workspace / "gh").chmod(0o755)
    (online.home / "config.toml").write_text(f'root = "{workspace}"\n')
    env = {"PATH": f"{workspace}:{SYSTEM_PATH}", "HOME": str(tmp_path), "DESKBOX_HOME": str(tmp_path / "another")}
    done = online.cli("secret", "add", "github", "--host", "git.test", "--home", online.home, env=env)
    (online.home / "config.toml").unlink()
    assert "Neither gh nor git has a token" in done.stderr


def test_the_default_box_keeps_its_rules_if_the_server_dies_while_making_it_again(new_server):
    server = new_server().start()
    ok(change_network(server.default, mode="none"))
    with contextlib.closing(sqlite3.connect(server.home / "state.db", isolation_level=None)) as database:
        database.execute(
            "CREATE TRIGGER lost BEFORE INSERT ON boxes WHEN new.id NOT IN (SELECT id FROM boxes) "
            "BEGIN SELECT raise(IGNORE); END"
        )
        ok(server.agent.delete("/v1/boxes/default"))
        server.stop(signal.SIGKILL)
        database.execute("DROP TRIGGER lost")
    assert ok(server.start().owner.get("/v1/network"))["mode"] == "none"


def test_a_forwarded_ssh_agent_signs_and_cannot_be_changed(online, tmp_path):
    env, box = online.env, online.create()
    with subprocess.Popen(["ssh-agent", "-D", "-a", env["SSH_AUTH_SOCK"]], stdout=subprocess.DEVNULL) as agent:
        try:
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "ada", "-f", tmp_path / "key"], check=True
            )
            eventually(lambda: not subprocess.run(["ssh-add", "-q", tmp_path / "key"], env=env).returncode)
            assert not box.succeeds("ssh-add -L")
            assert online.cli("network", "ssh-agent", "on", "-b", box.name).returncode == 0
            assert not box.succeeds("ssh-add -D")
            place = box.output("ssh-add -L > key.pub && ssh-add -T key.pub && echo $SSH_AUTH_SOCK")
            ok(change_network(box, mode="none"))
            assert not box.succeeds("ssh-add -L")
            ok(change_network(box, mode="public"))
            assert box.succeeds("ssh-add -L")
            ok(change_network(box, online.agent, ssh_agent=False))
            assert not box.succeeds(f"SSH_AUTH_SOCK={place} ssh-add -L")
        finally:
            agent.terminate()


def test_rules_and_secrets_hold_behind_a_proxy_and_outlive_the_worker_and_the_server(online, sites, new_server):
    env = {"SSL_CERT_FILE": str(sites.authority), "HTTPS_PROXY": f"http://me:pw@127.0.0.1:{TUNNEL_PORT}"}
    env |= {name: online.env[name] for name in ("APT_CONFIG", "NPM_CONFIG_REGISTRY", "CONDA_CHANNELS")}
    env |= {"PIP_INDEX_URL": "https://files.test/", "HTTP_PROXY": env["HTTPS_PROXY"]}
    server = new_server("--network", "allowlist", env=env, prefix=internet.PREFIX).start()
    box = server.default
    ok(change_network(box, allow=["far.test", "api.test", "packages"]))
    grant_secret(box, ["far.test", "api.test"])

    def works():
        answers = curl(box, f"{BEARER} https://far.test/me https://other.test/echo https://unknown.test/echo")
        return answers == curl(box, f"{BEARER} --noproxy '*' https://api.test/me") == '{"username": "ada"}'

    with sites.running_beside(server):
        assert works()
        tunnels = {(each["target"], each["login"]) for each in sites.requests("tunnel")}
        assert tunnels == {("far.test:443", "Basic bWU6cHc="), ("api.test:443", "Basic bWU6cHc=")}
        quoted = curl(box, "http://far.test/ --next -s -X TRACE http://far.test/")
        assert quoted.replace("*", "") == "<Basic |Basic%20>" * 2
        curl(server.create(network="public"), "--request-target http://intranet.test%2f.test/ http://far.test/")
        assert not [each for each in sites.requests("request") if "intranet" in each["path"]]
        kill_worker(server)
        eventually(works)
        pid = box.outer_pid
        server.stop(signal.SIGKILL)
        server.start()
        assert (works(), box.outer_pid, curl(box, "https://files.test/echo")) == (True, pid, "<|>")
    server.stop()
    server.flags = "--network", "none"
    assert ok(server.start().owner.get("/v1/network"))["mode"] == "none"


def test_an_image_gets_rules_and_secrets(online):
    check_an_image(online)


# These addresses are only ever given to the policy's functions. Nothing connects to them.
def test_no_list_agent_or_click_opens_a_metadata_address():
    policy = NetworkPolicy("allowlist", ("0.0.0.0/0", "named.test", "public:169.254.169.254", "packages"))
    reason = policy.denial_reason(ipaddress.ip_address("169.254.169.254"), 80, ["named.test"])
    assert (reason, rule_for("named.test", 80, reason)) == ("a link-local or metadata address", None)
    assert narrow_rule("169.254.169.254", "allowlist", "allowlist", ["0.0.0.0/0"]) is None
    assert narrow_rule("10.1.0.0/16:22", "allowlist", "allowlist", ["0.0.0.0/0"]) == "10.1.0.0/16:22"
    assert narrow_rule("a.test", "allowlist", "allowlist", ["a.test:443", "*.a.test"]) is None


def test_reply_buffering_leaks_nothing_about_the_secret():
    sent = [len(Mask([], [b"secret-value"]).feed(b"x" * 20 + guess)) for guess in (b"secr", b"wron", b"sec\n")]
    assert sent == [13, 13, 24]


def test_the_browser_of_a_box_with_a_secret_opens_its_host(online, sites):
    need_programs("chromium")
    box = online.create(network="allowlist", allow=["api.test"])
    grant_secret(box, ["api.test"])
    ok(box.post("/browser/navigate", url="https://api.test/open/pip/"))
    assert any("Chrome" in entry["headers"].get("User-Agent", "") for entry in sites.requests("request"))
    ok(box.request("DELETE"))
