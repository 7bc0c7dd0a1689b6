"""The runtime contract on the runtimes that need no image."""

import pytest

from deskbox.conformance import RuntimeContract

from ..support.spawner import running_spawner


class TestNamespaces(RuntimeContract):
    runtime = "namespaces"


class TestHost(RuntimeContract):
    runtime = "host"


class TestHostWithSpawner(RuntimeContract):
    runtime = "host"

    @pytest.fixture(scope="class")
    @classmethod
    def bed(cls, tmp_path_factory):
        with running_spawner(tmp_path_factory.mktemp("spawner")) as socket_path:
            cls.settings = {"host_spawner": socket_path}
            yield None
