"""Opening one of the server's WebSockets."""

from collections.abc import Mapping
from urllib.parse import urlencode

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ..base.errors import DeskboxError
from .rest import RestClient, error_from_response


async def open_websocket(client: RestClient, path: str, query: Mapping[str, object]) -> ClientConnection:
    url = f"ws{(client.remote_url or 'http://localhost').removeprefix('http')}{path}?{urlencode(query)}"
    headers = client.headers()
    try:
        if client.remote_url:
            return await connect(url, additional_headers=headers, max_size=None, proxy=None)
        return await connect(
            url, additional_headers=headers, max_size=None, sock=client.connect_unix_socket(), compression=None
        )
    except InvalidStatus as error:
        raise error_from_response(error.response.status_code, bytes(error.response.body)) from None
    except (OSError, WebSocketException) as error:
        raise DeskboxError("server_unavailable", f"Cannot open a WebSocket to the server: {error}.") from None
