"""A package mirror with a token in its URL works in a box, which never gets the token."""

import pytest

from ..support import internet
from ..support.beds import need_programs, need_root
from ..support.egress import curl
from ..support.secure_sites import PATH_TOKEN, Sites
from ..support.server import Server

pytestmark = pytest.mark.xdist_group("mirrors")

ALIAS = "http://127.0.0.1:2/mirror/api.test/1"


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    need_root()
    need_programs("unshare", "nsenter", "ip", "curl", "git", "npm")
    return Sites(tmp_path_factory.mktemp("sites"))


@pytest.fixture(scope="module")
def online(sites, tmp_path_factory):
    env = {
        "SSL_CERT_FILE": str(sites.authority),
        "PIP_INDEX_URL": f"https://api.test/{PATH_TOKEN}/team/python/simple/",
        "NPM_CONFIG_REGISTRY": f"https://api.test/{PATH_TOKEN}/team/npm/",
        "GOPROXY": f"http://public.test:8080/{PATH_TOKEN}/team/npm,direct",
    }
    server = Server(tmp_path_factory.mktemp("mirrors"), env=env, prefix=internet.PREFIX).start()
    with sites.running_beside(server):
        yield server
    server.close()
    logs = server.log + "".join(path.read_text() for path in (server.home / "logs").glob("*.log"))
    assert ("Traceback" in logs, PATH_TOKEN in logs) == (False, False)


def test_pip_and_npm_use_the_mirror_and_nothing_in_the_box_has_its_token(online):
    box = online.default
    assert box.output("python3 -m pip install -q --target /tmp/lib thing && python3 /tmp/lib/thing.py") == "installed"
    assert box.output("npm view thing dist.tarball --no-update-notifier") == f"{ALIAS}/npm/thing.tgz"
    assert "/mirror/public.test/2/npm/thing.tgz" in curl(box, "${GOPROXY%,direct}/thing")
    assert box.run(f"env | grep {PATH_TOKEN}; grep -rl {PATH_TOKEN} /etc /root /tmp/lib")["stdout"] == ""


@pytest.mark.parametrize("path", ["python/simple/thing/", "files/a.whl", "missing", "npm/thing"])
def test_no_reply_of_the_mirror_has_the_token(online, path):
    reply = curl(online.default, f"-i {ALIAS}/{path} | tr -d '\\0'")
    assert (reply.startswith("HTTP/1.1 "), PATH_TOKEN in reply) == (True, False)


def test_the_token_serves_only_downloads_from_the_mirror_in_a_box_that_may_reach_it(online, sites):
    asked, page = len(sites.requests("request")), f"{ALIAS}/npm/thing"
    for words in (f"-X POST {page}", f"-X TRACE {page}", f"--path-as-is {ALIAS}/../x", f"{ALIAS}/%2e%2e/x"):
        assert "may only download" in curl(online.default, words)
    assert "not on the box's allowlist" in curl(online.create(network="allowlist", allow=["other.test"]), page)
    assert len(sites.requests("request")) == asked
    assert "tarball" in curl(online.create(network="allowlist", allow=["api.test"]), page)
