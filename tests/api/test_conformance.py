"""The runtime contract on the runtimes that need no image."""

from deskbox.conformance import RuntimeContract


class TestNamespaces(RuntimeContract):
    runtime = "namespaces"


class TestHost(RuntimeContract):
    runtime = "host"
