"""The runtime plug-in interface. A runtime starts, finds and stops guests, and knows nothing of commands or files.

Register a `Runtime` subclass under the entry point group `deskbox.runtimes`, and test it with `deskbox.conformance`.
"""

from ..network.policy import NetworkPolicy
from ..settings import Settings
from .interface import BoxConfig, Capabilities, Enforcement, Finding, Instance, Mount, Runtime, Usage

__all__ = [
    "BoxConfig",
    "Capabilities",
    "Enforcement",
    "Finding",
    "Instance",
    "Mount",
    "NetworkPolicy",
    "Runtime",
    "Settings",
    "Usage",
]
