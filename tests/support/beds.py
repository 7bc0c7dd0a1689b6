"""Prerequisite checks, polling and network isolation for tests."""

import ctypes
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

DEADLINE = 60

_CLONE_NEWNET = 0x40000000


def need(condition, reason):
    """Skips the test if a prerequisite is missing. In CI it fails the test instead."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def need_root():
    need(os.geteuid() == 0, "root")


def need_programs(*names):
    for name in names:
        need(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), f"the program {name}")


def eventually(condition):
    """Polls until `condition()` is truthy and returns its value. Use it only where there is no event to wait on."""
    began = asked = time.monotonic()
    while not (outcome := condition()):
        now = time.monotonic()
        assert now < began + DEADLINE, "it never happened"
        # A long wait, or a costly question, would otherwise take the CPU from the very thing that is waited for.
        time.sleep(min(0.2, max(0.02, (now - began) / 10, 2 * (now - asked))))
        asked = time.monotonic()
    return outcome


def run_in_new_netns(work):
    """Calls `work` in a thread inside a new, loopback-only network namespace, which its child processes inherit."""

    def enter_and_work():
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNET) == 0
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        return work()

    need_root()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(enter_and_work).result()
