"""The runtime plug-in interface. A runtime starts, finds and stops guests, and knows nothing of commands or files.

Register a `Runtime` subclass under the entry point group `deskbox.runtimes`, and test it with `deskbox.conformance`.
"""

from ..base.settings import Settings
from ..egress.policy import NetworkPolicy
from ..images.progress import Progress, Report
from ..transport import Secured
from .images import Image, Images
from .interface import BoxConfig, Capabilities, Enforcement, Finding, Instance, Mount, Runtime, Usage, Volume
from .snapshots import Difference, Frozen, Proposal, Question, Reviews, Snapshots, Taken

__all__ = [
    "BoxConfig",
    "Capabilities",
    "Difference",
    "Enforcement",
    "Finding",
    "Frozen",
    "Image",
    "Images",
    "Instance",
    "Mount",
    "NetworkPolicy",
    "Progress",
    "Proposal",
    "Question",
    "Report",
    "Reviews",
    "Runtime",
    "Secured",
    "Settings",
    "Snapshots",
    "Taken",
    "Usage",
    "Volume",
]
