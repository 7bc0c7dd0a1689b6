"""What becomes of a box whose client stays away, on a clock that the tests move."""

import asyncio

import pytest

from deskbox import DeskboxError
from deskbox.base.home import Home
from deskbox.base.settings import Settings
from deskbox.conformance.harness import OWNER
from deskbox.manager import leases
from deskbox.manager.containers import set_containers
from deskbox.manager.manager import BoxManager
from deskbox.state.clock import Clock
from deskbox.state.spec import BoxSpec

from ..support.beds import DEADLINE

pytestmark = pytest.mark.anyio

LEASED = BoxSpec(name="leased", lease_seconds=0.01)


class Bed(Clock):
    """A manager with room for one box, and its clock."""

    def __init__(self, folder):
        self.settings = Settings(home=folder / "state", root=folder / "root", runtime="host", max_boxes=1)
        self.time = 1
        Home(self.settings.home).create()

    def now(self):
        return self.time

    async def open(self):
        self.boxes = BoxManager(self.settings, self)
        await self.boxes.open()

    async def close(self):
        await self.boxes.begin_shutdown(keep_running=False)
        await self.boxes.close()

    async def paused_box(self):
        box = await self.boxes.create(OWNER, LEASED)
        await until(lambda: box.record.lapsed_at)
        await self.skip(1, box, "paused")
        return box

    async def skip(self, seconds, box, state):
        self.time += seconds
        await until(lambda: box.state == state)
        await box.wait_until_stable()


async def until(condition):
    async with asyncio.timeout(DEADLINE):
        while not condition():
            await asyncio.sleep(0.01)


@pytest.fixture
async def bed(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_MIN_CHECK_INTERVAL", 0.01)
    await (bed := Bed(tmp_path)).open()
    yield bed
    await bed.close()


async def test_a_box_is_paused_then_stopped_and_a_restart_does_not_put_off_its_deletion(bed):
    box = await bed.paused_box()
    await bed.skip(bed.settings.lease_pause_seconds, box, "stopped")
    assert bed.boxes.leases.renew(OWNER, box)
    await bed.skip(0, box, "running")

    await until(lambda: box.record.lapsed_at)
    await bed.close()
    await bed.open()
    await bed.skip(bed.settings.lease_retention_seconds, bed.boxes.get(OWNER, "leased"), "gone")


async def test_a_renewal_does_not_undo_a_pause_that_was_asked_for(bed):
    box = await bed.paused_box()
    await bed.boxes.change_state(OWNER, "leased", "pause")
    await bed.boxes.leases.drop(OWNER, box)
    assert (box.state, box.record.lapsed_at) == ("paused", None)


async def test_an_abandoned_box_gives_its_slot_to_a_create_after_some_minutes(bed):
    box = await bed.paused_box()
    with pytest.raises(DeskboxError, match="There can be 1 boxes"):
        await bed.boxes.create(OWNER, BoxSpec())
    waiting = asyncio.create_task(bed.boxes.create(OWNER, BoxSpec(), wait=DEADLINE))
    await until(lambda: bed.boxes.capacity.waiting)
    await bed.skip(300, box, "gone")
    assert (await waiting).state == "running"


async def test_a_box_that_its_lease_paused_is_not_refused_an_option_for_being_paused(bed):
    box = await bed.paused_box()
    with pytest.raises(DeskboxError, match="namespaces"):  # this runtime has no containers
        await set_containers(OWNER, box, True)
    assert box.state == "running"
