"""What tests need of the machine."""

import os
import shutil
import time

import pytest

DEADLINE = 60


def need(condition, reason):
    """A user's machine may lack a test bed. CI may not."""
    if not condition:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {reason}")


def need_root():
    need(os.geteuid() == 0, "root")


def need_programs(*names):
    for name in names:
        need(shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin"), f"the program {name}")


def eventually(condition):
    """For what has no event to wait on."""
    deadline = time.monotonic() + DEADLINE
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return outcome
