import asyncio

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.tasks import BackgroundTasks, CancellableWait, SharedJobs

pytestmark = pytest.mark.anyio


async def fail(error):
    raise error


@pytest.mark.parametrize(
    ("error", "quiet", "levels"),
    [
        (DeskboxError("disk_full", "Full."), False, ["WARNING"]),
        (DeskboxError("disk_full", "Full."), True, ["DEBUG"]),
        (DeskboxError("box_not_found", "Gone."), False, ["DEBUG"]),
        (KeyError("bug"), True, ["ERROR"]),
    ],
)
async def test_a_failure_is_logged_by_how_much_it_matters(caplog, error, quiet, levels):
    caplog.set_level("DEBUG", "deskbox")
    await asyncio.wait([BackgroundTasks().spawn(fail(error), quiet=quiet)])
    assert [record.levelname for record in caplog.records] == levels


async def test_shutdown_cancels_long_tasks_first_and_the_rest_on_close():
    tasks = BackgroundTasks()
    long, short = (tasks.spawn(asyncio.Event().wait(), is_long=is_long) for is_long in (True, False))
    await asyncio.sleep(0)
    tasks.begin_shutdown()
    assert (long.cancelling(), short.cancelling()) == (1, 0)
    with pytest.raises(DeskboxError, match="shutting down"):
        tasks.require_open()
    await tasks.close()
    assert short.cancelled()


async def test_shielded_work_finishes_after_its_caller_is_cancelled():
    started, release, finished = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def work():
        started.set()
        await release.wait()
        finished.set()

    caller = asyncio.create_task(BackgroundTasks().run_shielded(work()))
    await started.wait()
    caller.cancel()
    await asyncio.wait([caller])
    release.set()
    assert await asyncio.wait_for(finished.wait(), 5)


async def test_a_shared_job_runs_once_and_outlives_the_caller_that_started_it():
    jobs, release, reports = SharedJobs(BackgroundTasks()), asyncio.Event(), []

    async def work(report):
        await release.wait()
        report("half")
        return "done"

    first, second = (asyncio.create_task(jobs.join("key", work, reports.append)) for _ in range(2))
    await asyncio.sleep(0)
    first.cancel()
    await asyncio.wait([first])
    release.set()
    assert (await second, reports) == ("done", ["half"])


async def test_a_cancelled_wait_raises_the_given_error():
    wait = CancellableWait()
    waiter = asyncio.create_task(wait.wait(asyncio.Event().wait(), LookupError("deleted")))
    await asyncio.sleep(0)
    with wait.cancelling(), pytest.raises(LookupError, match="deleted"):
        await asyncio.wait_for(waiter, 5)
    assert not wait.is_cancelled
