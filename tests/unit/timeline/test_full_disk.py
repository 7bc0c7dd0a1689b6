"""The timeline on a full disk."""

from pathlib import Path

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.metrics import Metrics
from deskbox.base.settings import Settings
from deskbox.state.clock import Clock
from deskbox.state.database import BoxRecord
from deskbox.state.spec import BoxSpec
from deskbox.timeline.recorder import Timeline
from deskbox.timeline.store import Window

pytestmark = pytest.mark.anyio


async def test_noting_never_fails_and_events_wait_for_room_or_are_counted(tmp_path):
    def new_timeline():
        return Timeline(Settings(home=tmp_path), Clock(), Metrics(), (), str)

    timeline = new_timeline()
    record = BoxRecord(id="b", name="b", runtime="", spec=BoxSpec(), image="", made_by="owner", created_at=0)
    await timeline.open()
    await timeline.query(lambda store: store._all("PRAGMA max_page_count = 1"))
    for _ in range(6000):
        timeline.record(record, None, "connection", host="x" * 100)
    await timeline.flush()
    assert timeline.unwritten("b") == {"connection": 1000}
    await timeline.query(lambda store: store._all("PRAGMA max_page_count = 1000"))
    await timeline.flush()
    timeline.record(record, None, "connection", host="\ud800" * 9999, port=float("nan"), reason=Path("p"))
    await timeline.flush()
    (event,), _ = await timeline.query(lambda store: store.read("b", Window(limit=1), None))
    (tally,) = await timeline.query(lambda store: store.tallies("b", None))
    await timeline.query(lambda store: store._all("PRAGMA user_version = 2"))
    await timeline.close()
    assert event["facts"] == {"host": "?" * 2000 + "…", "port": "nan", "reason": "p"}
    assert (tally["kept"], tally["dropped"]) == (5001, 1000)
    with pytest.raises(DeskboxError, match="newer Deskbox"):
        await new_timeline().open()
