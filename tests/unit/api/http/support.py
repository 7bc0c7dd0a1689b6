"""Calling ASGI middleware without a server."""


def http_scope(path="/v1/boxes", *, server=("127.0.0.1", 8080), client=("127.0.0.1", 5000), **headers):
    """Returns a GET's scope. A header's name is written with underscores, and Host defaults to localhost."""
    headers = {"host": "localhost:8080", **headers}
    return {
        "type": "http",
        "method": "GET",
        "scheme": "http",
        "path": path,
        "server": server,
        "client": client,
        "headers": [(name.replace("_", "-").encode(), value.encode()) for name, value in headers.items()],
    }


async def accept_all(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})


async def status_of(app, scope):
    sent = []

    async def send(message):
        sent.append(message)

    await app(scope, None, send)
    return sent[0]["status"]
