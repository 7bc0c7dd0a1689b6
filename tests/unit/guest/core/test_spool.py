import random

import pytest

from deskbox.guest.core.spool import IN_MEMORY, Log, Spool

KIB = 1 << 10
OUTPUT = random.Random(1).randbytes(200 * KIB)


@pytest.fixture
def new_log(tmp_path):
    logs = []

    def make(cap=None, **sizes):
        spool = Spool(str(tmp_path), lambda: False, cap)
        logs.append(Log(spool, **sizes))
        return logs[-1], spool

    yield make
    for log in logs:
        log.discard()


def write(log, data):
    for start in range(0, len(data), 7000):
        log.append(data[start : start + 7000])


def test_a_short_log_needs_no_file(new_log):
    log, spool = new_log()
    write(log, OUTPUT[:IN_MEMORY])
    assert log.read(10, 20) == (10, OUTPUT[10:30])
    assert (log.takes_space, spool.used) == (False, 0)


def test_a_long_log_keeps_its_head_and_tail_in_an_unlinked_file(new_log, tmp_path):
    log, spool = new_log(head=20 * KIB, tail=50 * KIB)
    write(log, OUTPUT)
    assert log.read(0, len(OUTPUT)) == (0, OUTPUT[: 20 * KIB])
    assert log.read(20 * KIB, len(OUTPUT)) == (150 * KIB, OUTPUT[150 * KIB :])
    assert (spool.used, list(tmp_path.iterdir())) == (70 * KIB, [])
    log.discard()
    assert spool.used == 0


def test_a_full_spool_still_keeps_the_end_of_a_log(new_log):
    log, _ = new_log(cap=30 * KIB)
    write(log, OUTPUT)
    assert log.read(100 * KIB, len(OUTPUT)) == (len(OUTPUT) - IN_MEMORY, OUTPUT[-IN_MEMORY:])


def test_a_full_spool_loses_nothing_that_a_reader_waits_for(new_log):
    log, _ = new_log(cap=30 * KIB)
    log.reader_at = 0
    write(log, OUTPUT)
    _, stored = log.read(0, len(OUTPUT))
    assert stored + log.read(len(stored), len(OUTPUT))[1] == OUTPUT


def test_an_old_log_is_evicted_for_a_new_one(tmp_path):
    spool = Spool(str(tmp_path), lambda: old.takes_space and not old.discard(), 250 * KIB)
    old, new = Log(spool), Log(spool)
    write(old, OUTPUT)
    write(new, OUTPUT)
    assert (old.takes_space, new.read(0, len(OUTPUT))) == (False, (0, OUTPUT))
    new.discard()
