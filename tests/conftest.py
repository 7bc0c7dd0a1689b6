"""Fixtures shared by every tier, and the hooks that distribute tests among xdist workers."""

import collections
import shutil
import signal

import pytest
from hypothesis import settings

from .support import openmessage, runtimes
from .support.beds import need, need_programs, need_root
from .support.engines import Engine
from .support.kubernetes.cluster import shared_or_new_cluster
from .support.seeds import Seeds
from .support.server import Server, ok

SLOWEST_GROUPS = ["kubernetes", "deploy", "vm", "docker", "desktop", "ordinary user"]
# Their daemons use the CPU even when idle, so they do not wait for the end of the run.
BUSY_BEDS = ("kubernetes", "vm")

pytest.register_assert_rewrite("tests.support.old_release")

settings.register_profile("seeded", derandomize=True, max_examples=200, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    # A shell ignores Ctrl-C for its background jobs, and the programs that the tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "kubernetes: in the group of that name, which `make test-kubernetes` runs")
    config.addinivalue_line("markers", "xdist_group: tests that share a worker; declared for runs without xdist too")


def pytest_itemcollected(item):
    if any(group.args[0] == "kubernetes" for group in item.iter_markers("xdist_group")):
        item.add_marker("kubernetes")
    if not item.get_closest_marker("xdist_group") and (owner := _shared_fixture_group(item)):
        item.add_marker(pytest.mark.xdist_group(owner))


def _shared_fixture_group(item):
    """Returns an xdist group for a test with class or module fixtures, so that only one worker sets them up."""
    fixtures = getattr(item, "_fixtureinfo", None)
    scopes = {found[-1].scope for found in fixtures.name2fixturedefs.values()} if fixtures else set()
    if "class" in scopes and item.cls:
        return item.cls.__name__
    return f"{item.path.parent.name}/{item.path.stem}" if "module" in scopes else None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Orders the slowest groups first and ungrouped tests last, so that the workers finish together."""

    def rank(item):
        group = _group(item)
        if group in SLOWEST_GROUPS:
            return SLOWEST_GROUPS.index(group)
        return len(SLOWEST_GROUPS) if group else len(SLOWEST_GROUPS) + 1

    items.sort(key=rank)


def _group(item):
    marker = item.get_closest_marker("xdist_group")
    return marker and marker.args[0]


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item, nextitem):
    """Ends the session's fixtures after the last test of a busy bed. pytest has no scope for a group of modules."""
    if nextitem and _group(item) in BUSY_BEDS and _group(nextitem) != _group(item):
        item.session._setupstate.teardown_exact(None)


def pytest_terminal_summary(terminalreporter):
    """Prints each tier's time. Workers run several tiers at once, so it is the sum of its tests' times."""
    seconds, tests = collections.Counter(), collections.defaultdict(set)
    for reports in terminalreporter.stats.values():
        for report in reports:
            if isinstance(report, pytest.TestReport):
                tier = report.nodeid.removeprefix("tests/").partition("/")[0]
                seconds[tier] += report.duration
                tests[tier].add(report.nodeid)
    if seconds:
        terminalreporter.section("time in each tier, summed over the workers")
    for tier, total in seconds.most_common():
        terminalreporter.line(f"{tier:<10}{len(tests[tier]):>5} tests{total:>7.0f} s")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def seeded_homes(tmp_path_factory):
    """Each worker's first server builds what a new home needs, and the later ones start with a copy."""
    Server.seeds = Seeds(tmp_path_factory.getbasetemp() / "seeds")


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server for each worker. It has no warm pool, which would carry state between tests; `new_server` has one."""
    canaries = {"CANARY": "pear", "SOME_API_TOKEN": "plum"}
    server = Server(tmp_path_factory.mktemp("shared"), "--spare-boxes=0", env=canaries).start()
    yield server
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def server(shared_server):
    """The shared server, with an empty workspace and only the default box. It is cleaned up after the test."""
    yield shared_server
    for box in ok(shared_server.owner.get("/v1/boxes"))["boxes"]:
        if box["name"] != "default" or box["state"] != "stopped":
            ok(shared_server.owner.delete(f"/v1/boxes/{box['id']}", params={"discard": True}))
    shutil.rmtree(shared_server.workspace)
    shared_server.workspace.mkdir()


@pytest.fixture
def box(server):
    """A new shared box on `server`. Its other settings are the defaults."""
    return server.create()


@pytest.fixture
def new_server(tmp_path):
    """A factory for servers of the test's own. It takes `Server`'s flags and options; call `start()` on the result."""
    made = []

    def make(*flags, **options):
        made.append(Server(tmp_path / f"s{len(made)}", *flags, **options))
        return made[-1]

    yield make
    for server in made:
        server.close()


@pytest.fixture
def cgroups(server):
    """Skips the test unless the server can enforce limits with cgroups."""
    need("memory_mb" in server.create().info["enforced"], "a cgroup that the server may divide up")


@pytest.fixture(scope="module")
def shared_phone():
    with openmessage.stand_in() as phone:
        yield phone


@pytest.fixture
def phone(shared_phone):
    """The stand-in OpenMessage API, reset for this test."""
    shared_phone.reset()
    return shared_phone


@pytest.fixture(scope="session")
def engine():
    """A private Docker daemon with no network access."""
    need_root()
    need_programs("dockerd", "docker")
    with Engine("--bridge=none", "--iptables=false") as running:
        yield running


@pytest.fixture(scope="session")
def cluster():
    """A one-node Kubernetes cluster. Put its tests in the xdist group "kubernetes", so that a run starts only one."""
    with shared_or_new_cluster() as running:
        yield running


@pytest.fixture
def namespace(cluster):
    """A new Kubernetes namespace in `cluster`."""
    with cluster.namespace() as fresh:
        yield fresh


@pytest.fixture(
    scope="session",
    params=[
        pytest.param("namespaces", marks=pytest.mark.xdist_group("images")),
        pytest.param("docker", marks=pytest.mark.xdist_group("docker")),
    ],
)
def shared_image_server(request, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("images"), env=runtimes.environment(request.param, request)).start()
    yield runtimes.load_images(server, "debian:test")
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def image_server(shared_image_server):
    """A server on each runtime that has images. Its default image is BusyBox, and it has Debian."""
    yield shared_image_server
    runtimes.delete_boxes(shared_image_server)
