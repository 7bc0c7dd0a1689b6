"""What snapshots need of the runtime: a guest that has a box's claim mounted."""

import dataclasses
import socket
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager

from ...box_config import BoxConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class Visit:
    connect: Callable[[], Awaitable[socket.socket]]
    """A new stream to the guest, also of a paused box."""
    folders: Sequence[str]
    """Where the claim is mounted."""
    capacity: int
    """The claim's size in bytes."""


class Claims(ABC):
    @abstractmethod
    def visit(self, box: BoxConfig) -> AbstractAsyncContextManager[Visit]:
        """The box's own pod. A stopped box has one meanwhile, in which nothing of its own runs."""

    @abstractmethod
    def visit_image(self, box: BoxConfig) -> AbstractAsyncContextManager[Visit]:
        """A passing pod, whose folders are as a new box of this image has them."""

    @abstractmethod
    async def capacity(self, box: BoxConfig) -> int:
        """The size in bytes of its claim, or of the one that it will get."""
