"""Where no cgroup holds a box's workers, the server does. In process, to have workers that use what they are told."""

import asyncio
import sys
import types

import pytest

from deskbox.base.home import Home
from deskbox.base.tasks import BackgroundTasks
from deskbox.base.workers import Command, RpcClient
from deskbox.box.workers import BoxWorkers

from ..support.beds import DEADLINE

pytestmark = pytest.mark.anyio


@pytest.fixture
async def start(tmp_path):
    Home(tmp_path).create()
    limits = {"memory_mb": 64, "cpus": 0.01}
    defaults, settings = types.SimpleNamespace(effective_limits=lambda _: limits), types.SimpleNamespace(home=tmp_path)
    box = types.SimpleNamespace(name="box", record=None, defaults=defaults, settings=settings, tasks=BackgroundTasks())
    workers, started = BoxWorkers(box, types.SimpleNamespace(worker_cgroups=())), []

    async def start(script):
        rpc = RpcClient()
        started.append((rpc, await workers.start(rpc, Command([sys.executable, "-c", script], {}))))
        return workers, *started[-1]

    yield start
    for rpc, process in started:
        rpc.close()
        workers.stop(process)
    await box.tasks.close()


async def test_the_largest_worker_is_ended_when_they_exceed_the_memory_limit_together(start):
    hold = "import signal; held = b'x' * ({} << 20); signal.pause()"
    _, _, small = await start(hold.format(15))
    _, rpc, _ = await start(hold.format(50))
    assert await asyncio.wait_for(rpc.next_event(), DEADLINE) is None
    assert small.poll() is None


async def test_workers_that_exceed_the_cpu_limit_get_no_more_work(start):
    workers, _, _ = await start("while True: pass")
    async with asyncio.timeout(DEADLINE):
        while True:
            done, waiting = await asyncio.wait([asyncio.ensure_future(workers.turn())], timeout=0.5)
            if not done:
                break
            await asyncio.sleep(0.1)  # the worker is measured once a second
    waiting.pop().cancel()
