"""What is recorded about a service while the box runs: its supervisor's lock, and its last state."""

from __future__ import annotations

import os

from ...core.paths import read_small
from ...shared.locations import SERVICE_STATES


class State:
    def __init__(self, active: str = "inactive", supervisor: int = 0, main_pid: int = 0, problem: str = "") -> None:
        self.active = active
        """systemd's word: `activating`, `active`, `deactivating`, `inactive` or `failed`."""
        self.supervisor, self.main_pid, self.problem = supervisor, main_pid, problem

    def save(self, name: str) -> None:
        with open(path(name, "draft"), "wb") as file:
            file.write(os.fsencode(f"{self.active} {self.supervisor} {self.main_pid} {self.problem}"))
        os.replace(path(name, "draft"), path(name, "state"))


def path(name: str, kind: str) -> str:
    return f"{SERVICE_STATES}/{name}.{kind}"


def take_lock(name: str) -> int | None:
    """Makes this process the service's supervisor, unless it has one. Closing the descriptor gives that up."""
    os.makedirs(SERVICE_STATES, 0o755, exist_ok=True)
    lock = os.open(path(name, "lock"), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        os.lockf(lock, os.F_TLOCK, 0)
    except OSError:
        os.close(lock)
        return None
    return lock


def read(name: str) -> State:
    """Returns the service's state. Its own supervisor must not call this, which would release its lock."""
    was_supervised = _is_supervised(name)
    fields = os.fsdecode(read_small(path(name, "state"))).split(" ", 3)
    state = State(fields[0], int(fields[1]), int(fields[2]), fields[3]) if fields[3:] else State()
    if state.supervisor and not (was_supervised or _is_supervised(name)):
        return State("failed", problem="its supervisor was killed")
    return state


def _is_supervised(name: str) -> bool:
    try:
        lock = os.open(path(name, "lock"), os.O_RDWR)
    except FileNotFoundError:
        return False
    try:
        os.lockf(lock, os.F_TEST, 0)
    except OSError:
        return True
    finally:
        os.close(lock)
    return False
