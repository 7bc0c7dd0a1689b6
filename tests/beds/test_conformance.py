"""The runtime contract on the runtimes that use images: namespaces, Docker, Podman and Kubernetes."""

import subprocess

import pytest

from deskbox.auth.principal import OWNER
from deskbox.base.errors import DeskboxError
from deskbox.conformance import RuntimeContract
from deskbox.snapshots import diff, listing
from deskbox.state.spec import BoxSpec

from ..support import roots
from ..support.beds import need_programs, need_root
from ..support.engines import KIT_IMAGE, CurrentDocker, Engine
from ..support.podman import Podman
from ..support.remote_engine import over_tls


class TestNamespacesWithDebian(RuntimeContract):
    runtime, image = "namespaces", "debian:test"

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls):
        return roots.debian()


class TestNamespacesWithBusyBox(RuntimeContract):
    runtime, image = "namespaces", "busybox:test"

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls):
        return roots.busybox()


@pytest.mark.xdist_group("docker")
class TestDockerWithDebian(RuntimeContract):
    runtime, image = "docker", "debian:test"

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls, engine):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in engine.env.items():
                patch.setenv(name, value)
            yield roots.debian()


@pytest.mark.xdist_group("remote")
class TestRemoteDockerWithBusyBox(RuntimeContract):
    """A current engine, over TLS alone: it sees none of our files, and the guest is made from an image's Python."""

    runtime, image, settings, sees_our_files = "docker", "busybox:test", {"kit_image": KIT_IMAGE}, False

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls, tmp_path_factory):
        need_root()
        need_programs("dockerd")
        with (
            CurrentDocker(
                "--bridge=none", "--iptables=false", hidden_paths=[tmp_path_factory.getbasetemp(), *Engine.OUR_CODE]
            ) as engine,
            over_tls(engine, tmp_path_factory.mktemp("tls")) as variables,
            pytest.MonkeyPatch.context() as patch,
        ):
            engine.add_image(KIT_IMAGE, roots.debian("python3"))
            for name, value in (engine.env | variables).items():
                patch.setenv(name, value)
            yield roots.busybox()


@pytest.mark.xdist_group("podman")
class TestPodmanWithBusyBox(RuntimeContract):
    runtime, image = "docker", "busybox:test"

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls):
        need_root()
        need_programs("podman", "runc")
        with Podman() as engine, pytest.MonkeyPatch.context() as patch:
            for name, value in engine.env.items():
                patch.setenv(name, value)
            yield roots.busybox()

    def test_an_agent_does_not_pull_with_the_login_that_podman_falls_back_on(self, harness):
        images = harness.do(harness.boxes.images.images_of(None))
        with pytest.raises(DeskboxError, match="DESKBOX_AGENT_IMAGES"):
            harness.do(images.pull("127.0.0.1:1/team/private:1", print, anonymous=True))

    def test_the_state_stays_hidden_inside_a_mount(self, harness):
        home = harness.boxes.settings.home
        box = harness.create(network="none", mounts=[{"source": str(home.parent), "target": "/all"}])
        assert harness.output(box, f"ls -A /all/{home.name}") == ""

    def test_a_snapshot_travels_as_a_file_and_leaves_nothing_behind(self, harness, tmp_path):
        def contents():
            listings = (["images", "-aq"], ["ps", "-aq"])
            return {line for each in listings for line in subprocess.check_output(["docker", *each]).split()}

        box, before, snapshots = harness.create(network="none"), contents(), harness.boxes.snapshots
        harness.output(box, "echo kept > file")
        harness.do(snapshots.export(OWNER, harness.do(snapshots.take(OWNER, box)).id, tmp_path / "out"))
        back = harness.do(snapshots.import_archive(tmp_path / "out", None, "docker"))
        again = harness.do(harness.boxes.create(OWNER, BoxSpec(snapshot=back.id, network="none")))
        harness.output(again, "touch new")
        found = harness.do(diff.diff(snapshots, OWNER, again, None, listing.Query()))
        assert [change.path for change in found.changes] == ["/workspace/new"]
        for snapshot in list(snapshots.all):
            harness.do(snapshots.delete(OWNER, snapshot))
        assert harness.output(again, "cat file") == "kept"
        harness.delete_all()
        assert contents() <= before


@pytest.mark.xdist_group("kubernetes")
class TestKubernetesWithBusyBox(RuntimeContract):
    """From outside the cluster, with a kubeconfig alone. test_kubernetes.py has the check of NetworkPolicy."""

    runtime, image, sees_our_files, has_a_firewall = "kubernetes", "busybox:test", False, True
    settings = {"kit_image": KIT_IMAGE, "image": image, "kube_allow_open_network": True, "kube_cpu_request": 0}
    settings |= {"kube_warm_pool": ((None, 2),), "kube_memory_request_mb": 16}

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls, cluster):
        cluster.load_images(KIT_IMAGE)
        baseline = {"pod-security.kubernetes.io/enforce": "baseline"}
        with cluster.namespace(enforced=True, labels=baseline) as namespace, pytest.MonkeyPatch.context() as patch:
            patch.setenv("KUBECONFIG", str(namespace.kubeconfig))
            yield None
