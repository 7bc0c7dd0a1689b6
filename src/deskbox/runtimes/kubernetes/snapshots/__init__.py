"""Snapshots of a box's claim. Its guest reads and writes the files, and DESKBOX_HOME keeps them."""

from .claim_access import ClaimAccess, MountedClaim
from .store import ClaimSnapshots

__all__ = ["ClaimAccess", "ClaimSnapshots", "MountedClaim"]
