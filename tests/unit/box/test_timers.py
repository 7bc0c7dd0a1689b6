import types

import pytest

from deskbox.box.timers import Timers, suspension_fields

from ..records import box_record

IDLE_AFTER_10 = box_record(spec={"idle_timeout_seconds": 10})


class FakeClock:
    def __init__(self):
        self.time, self.scheduled = 1000, []

    def now(self):
        return self.time

    def call_at(self, when, callback):
        self.scheduled.append(when)
        return types.SimpleNamespace(cancel=lambda: self.scheduled.remove(when))


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def timers(clock):
    return Timers(clock, lambda: None)


@pytest.mark.parametrize(("expires_at", "expired"), [(None, False), (1000.001, False), (1000, True)])
def test_a_box_expires_exactly_at_its_deadline(timers, expires_at, expired):
    assert timers.has_expired(box_record(expires_at=expires_at)) is expired


def test_idle_time_counts_from_the_end_of_the_last_use_and_only_while_running(timers, clock):
    with timers.in_use():
        clock.time = 1100
        assert timers.active_uses == 1
    clock.time = 1109
    assert not timers.is_idle(IDLE_AFTER_10, "running")
    clock.time = 1110
    assert [timers.is_idle(IDLE_AFTER_10, state) for state in ("running", "paused")] == [True, False]


@pytest.mark.parametrize(
    ("state", "deleting", "scheduled"),
    [("running", False, [1010]), ("stopped", False, [1050]), ("gone", False, []), ("running", True, [])],
)
def test_the_earliest_deadline_that_applies_is_scheduled(timers, clock, state, deleting, scheduled):
    timers.schedule(box_record(spec={"idle_timeout_seconds": 10}, expires_at=1050, deleting=deleting), state)
    assert clock.scheduled == scheduled


def test_scheduling_again_replaces_the_timer(timers, clock):
    for expires_at in (1050, 1070):
        timers.schedule(box_record(expires_at=expires_at), "running")
    assert clock.scheduled == [1070]


def test_a_busy_box_is_checked_at_most_once_a_second(timers, clock):
    timers.mark_busy()
    timers.schedule(box_record(spec={"idle_timeout_seconds": 0.01}), "running")
    assert clock.scheduled == [1001]


@pytest.mark.parametrize(("lifetime", "expires_at"), [(None, None), (5, 1300), (900, 1900)])
def test_a_resumed_box_gets_its_lifetime_again_and_at_least_five_minutes(timers, lifetime, expires_at):
    suspended = box_record(spec={"lifetime_seconds": lifetime}, suspended_at=1, expires_at=2)
    assert timers.resume_fields(suspended) == {"suspended_at": None, "expires_at": expires_at}


def test_resuming_a_box_that_was_not_suspended_keeps_its_deadline(timers):
    assert timers.resume_fields(box_record(spec={"lifetime_seconds": 900}, expires_at=1001)) == {}


def test_a_suspended_box_expires_only_if_it_has_a_retention():
    assert [suspension_fields(1000, retention)["expires_at"] for retention in (None, 60)] == [None, 1060]
