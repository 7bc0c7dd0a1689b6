"""The runtime plug-in interface. A runtime starts, finds and stops guests, and knows nothing of commands or files.

Register a `Runtime` subclass under the entry point group `deskbox.runtimes`, and test it with `deskbox.conformance`.
"""

from ..base.settings import Settings
from ..egress.policy import NetworkPolicy
from ..images.progress import Progress, Report
from ..transport import TlsSocket
from .box_config import BoxConfig, Cover, Mount, Volume
from .interface import Capabilities, Enforcement, Finding, Image, Images, Instance, OldReview, Runtime, Usage
from .snapshots import Difference, DiffQuery, Frozen, SnapshotResult, Snapshots

__all__ = [
    "BoxConfig",
    "Capabilities",
    "Cover",
    "DiffQuery",
    "Difference",
    "Enforcement",
    "Finding",
    "Frozen",
    "Image",
    "Images",
    "Instance",
    "Mount",
    "NetworkPolicy",
    "OldReview",
    "Progress",
    "Report",
    "Runtime",
    "Settings",
    "SnapshotResult",
    "Snapshots",
    "TlsSocket",
    "Usage",
    "Volume",
]
