"""An egress worker that outlives its server is reused only by a server with the same code."""

import socket

import pytest

from deskbox.base.home import Home
from deskbox.egress import worker_client
from deskbox.egress.policy import NetworkPolicy


@pytest.mark.anyio
@pytest.mark.parametrize(("next_digest", "is_reused"), [("same", True), ("other", False)])
async def test_a_worker_with_other_code_is_replaced(tmp_path, monkeypatch, next_digest, is_reused):
    home = Home(tmp_path / "home")
    home.create()

    async def has_box(digest, *fds):
        monkeypatch.setattr(worker_client, "code_digest", lambda: digest)
        client = worker_client.EgressClient(home, {}, print)
        client.start()
        try:
            return await client.configure("key", "id", "box", NetworkPolicy("none"), ["proxy"], fds)
        finally:
            await client.close()

    stream, guest = socket.socketpair()
    with stream, guest:
        assert await has_box("same", stream.fileno())
        assert await has_box(next_digest) == is_reused
