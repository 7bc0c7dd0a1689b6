"""Compressed uploads."""

import gzip

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.compat.e2b.data_plane.envd.bodies import gunzip

pytestmark = pytest.mark.anyio


async def test_gzip_is_unpacked_in_pieces_up_to_a_cap():
    async def body(count):
        yield gzip.compress(bytes(1 << 20)) * count

    sizes = [len(piece) async for piece in gunzip(body(2), 2)]
    assert (sum(sizes), max(sizes)) == (2 << 20, 256 << 10)
    with pytest.raises(DeskboxError, match="over 2 MiB"):
        [piece async for piece in gunzip(body(3), 2)]
