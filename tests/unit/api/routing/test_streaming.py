"""Streams of JSON lines, and how they report errors."""

import asyncio
import json

import pytest

from deskbox.api.routing.streaming import json_events, json_line
from deskbox.base.errors import DeskboxError


async def lines_then_error(count):
    for number in range(count):
        yield json_line({"number": number})
    raise DeskboxError("timeout", "Too slow.")


def test_an_error_before_the_first_line_is_raised():
    with pytest.raises(DeskboxError, match="Too slow"):
        asyncio.run(json_events(lines_then_error(0)))


def test_a_later_error_is_the_last_line():
    async def read():
        response = await json_events(lines_then_error(2))
        return [json.loads(line) async for line in response.body_iterator]

    error = {"type": "error", "code": "timeout", "detail": "Too slow."}
    assert asyncio.run(read()) == [{"number": 0}, {"number": 1}, error]
