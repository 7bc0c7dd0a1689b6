"""Fixtures for the tests that need a virtual machine."""

import pytest

from ..support import vm


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    """One emulated machine for the group "vm", since a boot and the first run of each program are slow."""
    machine = vm.Machine(tmp_path_factory.mktemp("vm"))
    try:
        assert machine.output("stat -fc %T /sys/fs/cgroup; ls /sys/class/net").split() == ["cgroup2fs", "lo"]
        yield machine
    finally:
        machine.close()
