"""The server's box limit, each token's quota, and the queue for both."""

import asyncio
import types

import pytest

from deskbox.auth.principal import OWNER, Principal
from deskbox.base.errors import DeskboxError
from deskbox.base.settings import Settings
from deskbox.base.tasks import BackgroundTasks
from deskbox.box.config import Defaults
from deskbox.manager.capacity import Capacity, Quota, Quotas
from deskbox.manager.registry import BoxRegistry
from deskbox.state.database import Store

from ..records import box_record

pytestmark = pytest.mark.anyio

ALICE, BOB = Principal("agent", "agent"), Principal("agent", "bob")


@pytest.fixture
async def store(tmp_path):
    store = Store(tmp_path / "state.db")
    await store.open()
    yield store
    await store.close()


class Site:
    """A server's capacity, with records in place of boxes."""

    def __init__(self, home, store, **settings):
        settings = Settings(home=home, root=home.parent / "work", runtime="host", **settings)
        self.boxes, self.tasks = BoxRegistry(), BackgroundTasks()
        self.capacity = Capacity(self.boxes, Quotas(settings, store), Defaults(settings), self.tasks)
        self.add(OWNER, "default")

    def add(self, principal, name, **limits):
        return self.boxes.add(types.SimpleNamespace(name=name, record=request(principal, name, **limits)))

    def delete(self, box):
        self.boxes.remove(box)
        self.capacity.wake_waiters()

    async def queue(self, principal, name):
        async def create():
            await self.capacity.wait_for(principal, request(principal, name), 60)
            return self.add(principal, name)

        task = asyncio.create_task(create())
        await asyncio.sleep(0)
        return task

    def error_code(self, principal, count=1, **limits):
        try:
            self.capacity.require(principal, request(principal, "new", **limits), count)
        except DeskboxError as error:
            return error.code
        return None


def request(principal, name, **limits):
    return box_record(name, {"limits": limits}, token_id=principal.token_id)


async def test_the_default_box_does_not_count_towards_the_limit(tmp_path, store):
    site = Site(tmp_path, store, max_boxes=2)
    assert [site.error_code(OWNER, count) for count in (2, 3)] == [None, "too_many_boxes"]


async def test_a_quota_counts_only_its_own_tokens_boxes(tmp_path, store):
    site = Site(tmp_path, store, quota_boxes=1)
    site.add(ALICE, "first")
    assert [site.error_code(each) for each in (ALICE, BOB, OWNER)] == ["quota_exceeded", None, None]


async def test_fractions_of_a_cpu_add_up_exactly(tmp_path, store):
    site = Site(tmp_path, store, quota_cpus=0.3)
    site.add(ALICE, "first", cpus=0.1)
    site.add(ALICE, "second", cpus=0.1)
    assert [site.error_code(ALICE, cpus=cpus) for cpus in (0.1, 0.11)] == [None, "quota_exceeded"]


async def test_a_box_needs_a_limit_for_whatever_its_quota_limits(tmp_path, store):
    with pytest.raises(DeskboxError, match=r"needs limits\.cpus"):
        Site(tmp_path, store, quota_cpus=1).capacity.require(ALICE, request(ALICE, "new"))


async def test_waiters_are_served_in_order_and_a_newcomer_cannot_take_their_slot(tmp_path, store):
    site = Site(tmp_path, store, max_boxes=1)
    occupant = site.add(OWNER, "occupant")
    first, second = await site.queue(ALICE, "first"), await site.queue(BOB, "second")
    site.delete(occupant)
    assert site.error_code(OWNER) == "too_many_boxes"
    box = await first
    assert site.capacity.waiting == 1
    site.delete(box)
    assert (await second).name == "second"


async def test_a_token_at_its_quota_does_not_block_the_queue(tmp_path, store):
    site = Site(tmp_path, store, quota_boxes=1)
    site.add(ALICE, "occupant")
    blocked = await site.queue(ALICE, "blocked")
    await (await site.queue(BOB, "other"))
    assert site.capacity.describe(ALICE).waiting == 1
    await site.capacity.set_quota(OWNER, ALICE, Quota(boxes=2))
    assert (await blocked).name == "blocked"


async def test_the_slot_of_a_cancelled_waiter_goes_to_the_next(tmp_path, store):
    site = Site(tmp_path, store, max_boxes=1)
    occupant = site.add(OWNER, "occupant")
    first, second = await site.queue(ALICE, "first"), await site.queue(BOB, "second")
    site.delete(occupant)
    first.cancel()
    assert (await asyncio.wait_for(second, 5)).name == "second"


async def test_a_box_that_can_never_fit_is_refused_without_waiting(tmp_path, store):
    with pytest.raises(DeskboxError, match="Ask for less"):
        await Site(tmp_path, store, quota_cpus=1).capacity.wait_for(ALICE, request(ALICE, "large", cpus=2), 1)


async def test_a_tokens_quota_overrides_the_default_field_by_field_and_is_stored(store):
    settings = Settings(quota_boxes=3, quota_memory_mb=512, quota_cpus=2)
    await Quotas(settings, store).put(ALICE, Quota(boxes=5, cpus=0))
    quotas = Quotas(settings, store)
    await quotas.load()
    assert quotas.of(ALICE) == {"boxes": 5, "memory_mb": 512}
    assert quotas.of(OWNER) == {}


async def test_the_quota_of_a_token_that_is_gone_is_dropped(store):
    quotas = Quotas(Settings(), store)
    await quotas.put(BOB, Quota(boxes=5))
    await quotas.load()
    assert quotas.of(BOB) == {}


@pytest.mark.parametrize(("caller", "holder", "code"), [(ALICE, ALICE, "forbidden"), (OWNER, OWNER, "invalid_request")])
async def test_only_the_owner_sets_a_quota_and_only_for_an_agent(tmp_path, store, caller, holder, code):
    with pytest.raises(DeskboxError) as raised:
        await Site(tmp_path, store).capacity.set_quota(caller, holder, Quota(boxes=1))
    assert raised.value.code == code
