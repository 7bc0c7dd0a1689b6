"""What snapshots need of the runtime: a guest that has a box's claim mounted."""

import dataclasses
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from ...box_config import BoxConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class MountedClaim:
    """A box's claim, while it is mounted in a pod with a guest."""

    connect: Callable[[], Awaitable[socket.socket]]
    """Opens a new stream to the guest, even if the box is paused."""
    folders: Sequence[str]
    """Where the claim is mounted."""
    capacity: int
    """The claim's size in bytes."""


class ClaimAccess(ABC):
    """Mounts claims for the snapshot store."""

    @abstractmethod
    def mount(self, box: BoxConfig) -> AbstractAsyncContextManager[MountedClaim]:
        """Mounts the box's claim in its pod or, if it is stopped, in a temporary pod that runs nothing of its own."""

    @abstractmethod
    def mount_image(self, box: BoxConfig) -> AbstractAsyncContextManager[MountedClaim]:
        """Starts a temporary pod, whose folders are as a new box of this image has them."""

    @abstractmethod
    async def capacity(self, box: BoxConfig) -> int:
        """Returns the size in bytes of the box's claim, or of the one that it will get."""
