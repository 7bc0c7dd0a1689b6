"""Following a long job of the server's."""

from collections.abc import Iterable
from typing import Any

from ..client.rest import RestClient, connection_lost_error
from . import output


def follow_job(
    client: RestClient, path: str, body: object = None, *, stream: Iterable[bytes] | None = None, **query: object
) -> Any:
    """Posts a long job, shows its progress, and returns its result."""
    with (
        output.job_progress() as on_progress,
        client.open("POST", path, body, query=query, stream=stream, accept="application/x-ndjson") as response,
    ):
        for event in client.events(response):
            match event.get("type"):
                case "result":
                    return event["result"]
                case "progress":
                    on_progress(event)
    raise connection_lost_error()
