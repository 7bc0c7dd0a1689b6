"""The `host` image: the machine's own programs, read-only, with a made-up /etc and the user's toolchains."""

from .image import HostImage

__all__ = ["HostImage"]
