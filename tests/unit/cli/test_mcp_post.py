import threading

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.home import Home, listen_at
from deskbox.cli.mcp.post import NotRunError, post
from deskbox.client.rest import RestClient
from deskbox.guest.shared.mcp_relay import Exchange


@pytest.mark.parametrize("has_read_it", [False, True])
def test_a_request_is_safe_to_send_again_only_if_the_dying_server_had_not_read_it(tmp_path, has_read_it):
    (home := Home(tmp_path / "home")).create()

    def die(listener):
        with listener.accept()[0] as connection:
            connection.recv(1 << 16 if has_read_it else 1)

    with listen_at(home.api_socket) as listener:
        listener.setblocking(True)
        (server := threading.Thread(target=die, args=(listener,))).start()
        with pytest.raises(DeskboxError) as raised:
            list(post(RestClient(home), "/mcp", Exchange({"method": "tools/call", "params": {}})))
        server.join()
    assert isinstance(raised.value, NotRunError) != has_read_it
