"""A lease that is renewed just as it expires."""

import asyncio

import pytest

from deskbox import DeskboxError
from deskbox.base.home import Home
from deskbox.base.settings import Settings
from deskbox.conformance.harness import OWNER
from deskbox.manager.manager import BoxManager
from deskbox.state.clock import Clock
from deskbox.state.spec import BoxSpec


class ManualClock(Clock):
    """A clock whose timers fire only when the test calls `ring`."""

    def __init__(self):
        self.time, self.alarms = 0, []

    def now(self):
        return self.time

    def call_at(self, when, callback):
        self.alarms.append((when, callback))
        return asyncio.Future()

    async def ring(self, box):
        due, self.alarms = self.alarms, []
        for _, callback in due:
            callback()
        await box.settled(timeout=0.01)


@pytest.mark.anyio
@pytest.mark.parametrize(("renewed_at", "accepted"), [(9.999, True), (10, False)])
async def test_a_renewal_that_races_expiry_either_holds_or_is_refused(tmp_path, renewed_at, accepted):
    clock, settings = ManualClock(), Settings(home=tmp_path / "state", root=tmp_path / "root", runtime="host")
    Home(settings.home).create()
    await (boxes := BoxManager(settings, clock)).open()
    try:
        box = await boxes.create(OWNER, BoxSpec(name="brief", lifetime_seconds=10))
        clock.time = renewed_at
        if accepted:
            await boxes.renew(OWNER, "brief", 20)
            clock.time = 15
            await clock.ring(box)
            await boxes.close()
            await (boxes := BoxManager(settings, clock)).open()
            clock.time, box = 20, boxes.get(OWNER, "brief")
            await clock.ring(box)
            assert box.state == "running"
            clock.time = 30
            await clock.ring(box)
        else:
            with pytest.raises(DeskboxError, match="deleted"):
                await boxes.renew(OWNER, "brief", 20)
        assert box.state == "gone"
    finally:
        await boxes.begin_shutdown(keep_running=False)
        await boxes.close()
