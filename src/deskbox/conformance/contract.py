"""The contract that every runtime must meet. A box needs only a POSIX shell and BusyBox's programs."""

import asyncio
import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import pytest

from ..abilities.files import filesystem
from ..abilities.shell import processes
from ..auth.principal import OWNER
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..base.tasks import ignore_progress
from ..box import info, requests
from ..box.audit import Unaudited
from ..guest.shared.requests import SHUTDOWN
from ..manager import forks
from ..snapshots import diff, listing
from ..state.template import Template
from . import covers
from .harness import Harness


def _is_alive(pids: str) -> str:
    return f"for pid in {pids}; do kill -0 $pid 2>/dev/null && exit 0; done; exit 1"


class RuntimeContract:
    runtime: ClassVar[str]
    image: ClassVar[str | None] = None
    settings: ClassVar[dict[str, Any]] = {}
    """Extra fields of `Settings` for the server under test."""
    sees_our_files: ClassVar[bool] = True
    """False if boxes run on another machine, where a mount must be refused."""
    adds_covers: ClassVar[bool] = True
    """False if a box has to restart for a new cover. Its pinned folders may then be mount points."""
    has_a_firewall: ClassVar[bool] = False
    """True if a firewall confines a box, which keeps its address and routes. The image then needs BusyBox's nc."""

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls) -> Path | None:
        """Override this fixture to set up the runtime. It may return an archive, which is imported as `image`."""
        return None

    @pytest.fixture(scope="class")
    @classmethod
    def shared_harness(cls, bed: Path | None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Harness]:
        folder = tmp_path_factory.mktemp("contract")
        root = folder / "default" if cls.sees_our_files else None
        options = {"root": root, "carry_over": False, "shell": "sh", **cls.settings}
        harness = Harness(Settings(home=folder / "home", runtime=cls.runtime, **options), cls.image)
        if bed:
            harness.do(harness.do(harness.boxes.images.images_of(None)).load(bed, cls.image, ignore_progress))
        yield harness
        harness.close()

    @pytest.fixture
    def harness(self, shared_harness: Harness) -> Iterator[Harness]:
        yield shared_harness
        shared_harness.delete_all()

    def refuses_unless_declared(self, harness: Harness, declared: bool, **spec: Any) -> bool:
        """Checks that the spec is refused if its capability is not declared. Returns whether it was refused."""
        if not declared:
            with pytest.raises(DeskboxError) as refusal:
                harness.create(**spec)
            assert refusal.value.code == "unsupported"
        return not declared

    def test_a_command_gives_exact_bytes_and_its_exit_code(self, harness: Harness) -> None:
        data = bytes(range(256)) * 2000
        result = harness.run(harness.create(), "cat; printf oops >&2; exit 3", stdin=data)
        assert ([stream.head for stream in result.streams], result.process.exit_code) == ([data, b"oops"], 3)

    def test_commands_start_in_a_writable_workspace_with_the_boxs_variables(self, harness: Harness) -> None:
        box = harness.create(env={"COLOUR": "teal"})
        assert harness.output(box, 'touch here && echo "$PWD $COLOUR"') == f"{harness.scope(box).workspace} teal"

    def test_nothing_of_the_servers_or_the_guests_environment_reaches_a_command(
        self, harness: Harness, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv("CANARY", "pear")
        harness.restart()
        names = {line.partition("=")[0] for line in harness.output(harness.create(), "env").splitlines()}
        assert {"HOME", "PATH"} <= names
        assert not names & {"CANARY", "PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH"}

    def test_a_command_inherits_no_descriptor_but_its_three(self, harness: Harness) -> None:
        script = 'for fd in 3 4 5 6 7 8 9; do (: <&$fd || : >&$fd) 2>/dev/null && echo "$fd is open"; done; true'
        assert harness.output(harness.create(), script) == ""

    def test_a_timeout_ends_every_descendant_and_keeps_the_output(self, harness: Harness) -> None:
        box = harness.create()
        process = harness.start(box, "(env -i sleep 600 & echo $!); sleep 600 & echo $!; wait", timeout=2)
        reading = harness.finish(box, process)
        pids = reading.chunks[0].data.decode().split()
        assert (reading.process.timed_out, len(pids)) == (True, 2)
        assert not harness.succeeds(box, _is_alive(" ".join(pids)))

    def test_a_large_file_goes_in_and_out_whole(self, harness: Harness) -> None:
        scope, data = harness.scope(harness.create()), os.urandom(9 << 20)
        harness.do(filesystem.write(scope, "deep/large.bin", data, parents=True))

        async def read_back() -> bytes:
            return b"".join([chunk async for chunk in filesystem.read(scope, "deep/large.bin")])

        assert harness.do(read_back()) == data

    def test_stopping_keeps_the_files_and_lets_programs_save_their_work(self, harness: Harness) -> None:
        box = harness.create()
        harness.start(box, "trap 'echo saved > work; exit' TERM; echo up; while :; do sleep 1; done")
        harness.do(box.stop())
        assert box.state == "stopped"
        harness.do(box.start())
        assert harness.output(box, "cat work") == "saved"

    def test_a_box_and_its_commands_outlive_the_server(self, harness: Harness) -> None:
        before = harness.create()
        process = harness.start(before, "echo one; read word; echo $word; exit 7", keep_stdin_open=True)
        harness.restart()
        box = harness.boxes.get(OWNER, before.name)
        harness.do(processes.write(box, process.id, b"two\n", close=True))
        reading = harness.finish(box, process)
        assert (reading.chunks[0].data, reading.process.exit_code) == (b"one\ntwo\n", 7)

    def test_a_stopped_box_is_not_found_running(self, harness: Harness) -> None:
        box = harness.create()
        harness.do(box.stop())
        harness.restart()
        assert harness.boxes.get(OWNER, box.name).state == "stopped"

    def test_a_lost_connection_can_be_made_again(self, harness: Harness) -> None:
        box = harness.create()
        process = harness.start(box, "echo up; exec sleep 600")
        harness.do(box.link()).close()
        assert harness.succeeds(box, _is_alive(str(process.pid)))

    def test_the_end_of_a_guest_is_noticed(self, harness: Harness) -> None:
        box = harness.create()

        async def end_the_guest() -> None:
            with contextlib.suppress(DeskboxError):  # a relay can end with the guest, before it passes the answer on
                await requests.call(box, SHUTDOWN(grace=0), requests.Reply, audit=Unaudited("it stands for a crash"))
            await box.settled(timeout=60)

        harness.do(end_the_guest())
        assert (box.state, bool(box.record.stop_reason)) == ("stopped", True)

    def test_a_paused_box_does_nothing_until_it_is_resumed(self, harness: Harness) -> None:
        box = harness.create()
        if not harness.capabilities.pause:
            with pytest.raises(DeskboxError, match="cannot pause"):
                harness.do(box.set_paused(True))
            return
        harness.start(box, "echo up; while :; do :; done")
        harness.do(box.set_paused(True))
        harness.restart()
        box = harness.boxes.get(OWNER, box.name)
        assert box.state == "paused"
        assert box.instance is not None
        spent = harness.do(box.instance.usage()).cpu_seconds
        harness.do(asyncio.sleep(0.3))  # there is no event to wait for when nothing should happen
        assert harness.do(box.instance.usage()).cpu_seconds == pytest.approx(spent, abs=0.03)
        harness.do(box.set_paused(False))
        assert harness.output(box, "echo awake") == "awake"

    def test_deleting_leaves_nothing_even_of_a_paused_box_with_locked_folders(self, harness: Harness) -> None:
        box = harness.create()
        harness.output(box, "mkdir -p a/b; touch a/b/c; chown -R 5:5 a 2>/dev/null; chmod 0 a/b a")
        if harness.capabilities.pause:
            harness.do(box.set_paused(True))
        instance = box.instance
        assert instance is not None
        harness.do(box.delete())
        harness.do(instance.wait())
        assert not (harness.settings.home / "boxes" / box.record.id).exists()

    def test_usage_follows_what_the_box_does(self, harness: Harness) -> None:
        box = harness.create()
        before = harness.do(info.inspect(box)).usage
        harness.start(box, "head -c 5000000 /dev/urandom > data; sync data; " + "sleep 600 & " * 20 + "echo up; wait")
        after = harness.do(info.inspect(box)).usage
        assert before is not None
        assert after is not None
        assert after.processes > 20 > before.processes
        assert after.disk_bytes >= before.disk_bytes + 4_000_000
        assert after.memory_bytes > 0

    def test_a_mounted_workspace_is_shared_and_keeps_its_owner(self, harness: Harness, tmp_path: Path) -> None:
        (tmp_path / "given").write_text("in")
        spec = {"mounts": [{"source": str(tmp_path)}], "workspace": str(tmp_path)}
        if not self.refuses_unless_declared(harness, self.sees_our_files, **spec):
            assert harness.output(harness.create(**spec), "cat given; echo out > made") == "in"
            assert (tmp_path / "made").stat().st_uid == tmp_path.stat().st_uid

    def test_a_box_that_starts_with_other_settings_keeps_its_files(self, harness: Harness) -> None:
        box, before = harness.create(), harness.settings
        harness.output(box, "echo kept > work")
        harness.do(box.stop())
        limit = 999 if "processes" in harness.capabilities.limits else None
        harness.restart(dataclasses.replace(before, processes=limit))
        try:
            box = harness.boxes.get(OWNER, box.name)
            harness.do(box.start())
            assert harness.output(box, "cat work") == "kept"
        finally:
            harness.restart(before)

    def test_a_volume_outlives_its_box_and_goes_when_it_is_deleted(self, harness: Harness) -> None:
        spec = {"volumes": [{"name": "kept", "target": "/kept"}]}
        if self.refuses_unless_declared(harness, harness.capabilities.volumes, **spec):
            return
        for expected in ("", "1"):
            box = harness.create(**spec)
            assert harness.output(box, "cat /kept/count 2>/dev/null; echo 1 > /kept/count") == expected
            harness.do(box.delete())
        harness.do(harness.boxes.volumes.delete(OWNER, "kept"))
        assert harness.output(harness.create(**spec), "ls /kept") == ""

    def test_set_up_runs_once_and_each_box_gets_a_copy_of_its_files(self, harness: Harness) -> None:
        template = Template(image=self.image, setup=["od -An -N8 -tx8 /dev/urandom > made", "touch gone", "rm gone"])
        harness.do(harness.boxes.templates.put(OWNER, "ready", template))
        images = harness.do(harness.boxes.runtime(self.runtime)).images
        if not self.refuses_unless_declared(harness, images is not None and not images.pull_only, template="ready"):
            first = harness.output(harness.create(template="ready"), "ls; cat made; echo changed > made")
            assert harness.output(harness.create(template="ready"), "ls; cat made") == first
            assert first.split()[0] == "made"
            assert len(first.split()) == 2

    def test_a_snapshot_can_be_compared_forked_and_gone_back_to(self, harness: Harness) -> None:
        if harness.do(harness.boxes.runtime(self.runtime)).snapshots is None:
            with pytest.raises(DeskboxError, match="has no snapshots"):
                harness.do(harness.boxes.snapshots.take(OWNER, harness.create()))
            return
        box, snapshots = harness.create(network="none"), harness.boxes.snapshots
        harness.output(box, "echo old | tee edited gone > same; touch -t 200001010000 edited")
        snapshot = harness.do(snapshots.take(OWNER, box))
        harness.output(box, "echo new | tee edited > added; touch -t 200001010000 edited same; rm gone")
        query = listing.Query(under=[box.workspace], with_patch=True)
        found = harness.do(diff.diff(snapshots, OWNER, box, snapshot.id, query)).changes
        changes = [(os.path.basename(each.path), each.change) for each in found]
        assert changes == [("added", "added"), ("edited", "modified"), ("gone", "deleted")]
        assert (found[1].patch or "").endswith("-old\n+new\n")
        (fork,), _ = harness.do(forks.fork(harness.boxes, OWNER, box, 1, None, None))
        harness.do(snapshots.roll_back(OWNER, box, snapshot.id, keep=False))
        harness.do(snapshots.delete(OWNER, snapshot.id))
        assert harness.output(box, "echo * $(cat edited)") == "edited gone same old"
        assert harness.output(fork, "echo * $(cat edited)") == "added edited same new"

    def test_a_read_only_mount_cannot_be_changed(self, harness: Harness, tmp_path: Path) -> None:
        (tmp_path / "given").write_text("in")
        spec = {"mounts": [{"source": str(tmp_path), "target": "/data", "read_only": True}]}
        if not self.refuses_unless_declared(harness, harness.capabilities.isolated and self.sees_our_files, **spec):
            script = "mount -o remount,rw /data; echo out > /data/given; touch /data/made; cat /data/given"
            assert harness.output(harness.create(**spec), script) == "in"
            assert os.listdir(tmp_path) == ["given"]

    def test_covers_replace_paths_in_a_mount_and_come_back(
        self, harness: Harness, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        if harness.capabilities.review and self.sees_our_files:
            covers.check(harness, tmp_path, monkeypatch, is_live=self.adds_covers)

    def test_a_box_is_as_isolated_as_its_runtime_says(self, harness: Harness, tmp_path: Path) -> None:
        (tmp_path / "canary").touch()
        sees_the_machine = f"test -e {tmp_path}/canary -o -e {harness.settings.home}"
        assert harness.succeeds(harness.create(), sees_the_machine) != harness.capabilities.isolated

    def test_boxes_have_workspaces_of_their_own(self, harness: Harness) -> None:
        first, second = harness.create(), harness.create()
        harness.output(first, "touch mine")
        assert harness.output(second, "ls") == ""

    def test_a_box_with_no_network_has_only_its_loopback(self, harness: Harness) -> None:
        if self.refuses_unless_declared(harness, "none" in harness.capabilities.networks, network="none"):
            return
        box = harness.create(network="none")
        if not self.has_a_firewall:
            assert harness.output(box, "tail -n +2 /proc/net/route") == ""
            return
        other = harness.create()
        harness.start(other, "echo up; nc -ll -p 8000 -e echo hello")
        call = f"nc -w 1 {harness.output(other, 'hostname -i').split()[0]} 8000"
        assert harness.output(other, f"until {call}; do :; done") == "hello"
        assert not harness.succeeds(box, call)

    def test_running_out_of_memory_kills_the_command_and_not_the_guest(self, harness: Harness) -> None:
        limits = {"memory_mb": 64}
        if not self.refuses_unless_declared(harness, "memory_mb" in harness.capabilities.limits, limits=limits):
            box = harness.create(limits=limits)
            process = harness.run(box, "dd if=/dev/zero of=/dev/null bs=300M count=1").process
            assert (process.exit_code != 0, process.out_of_memory) == (True, True)
            assert not harness.run(box, "exit 1").process.out_of_memory

    def test_the_process_limit_holds(self, harness: Harness) -> None:
        limits = {"processes": 20}
        if not self.refuses_unless_declared(harness, "processes" in harness.capabilities.limits, limits=limits):
            script = "for n in $(seq 40); do sleep 600 & echo started; done"
            started = harness.run(harness.create(limits=limits), script, timeout=20).streams[0].head.count(b"started")
            assert 10 <= started < 20

    def test_the_cpu_limit_holds(self, harness: Harness) -> None:
        limits = {"cpus": 0.2}
        if not self.refuses_unless_declared(harness, "cpus" in harness.capabilities.limits, limits=limits):
            box = harness.create(limits=limits)
            assert box.instance is not None
            before = harness.do(box.instance.usage()).cpu_seconds
            process = harness.run(box, "while :; do :; done", timeout=2).process
            assert process.ended_at is not None
            spent = harness.do(box.instance.usage()).cpu_seconds - before
            assert spent < 0.2 * (process.ended_at - process.started_at) + 0.25

    def test_the_disk_limit_holds(self, harness: Harness) -> None:
        limits = {"disk_mb": 32}
        if self.refuses_unless_declared(harness, "disk_mb" in harness.capabilities.limits, limits=limits):
            return
        box, script = harness.create(limits=limits), "head -c 60000000 /dev/zero > large && sync large"
        if info.describe(box).enforced["disk_mb"] == "hard":
            assert not harness.succeeds(box, script)
        else:
            with pytest.raises(DeskboxError, match="over its disk_mb"):
                harness.run(box, f"{script}; sleep 600")
            harness.do(box.start())
        assert harness.output(box, "rm large; echo room > small; cat small") == "room"
