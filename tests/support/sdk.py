"""Runs one test body against both variants of the SDK, blocking and async."""

import contextlib
import inspect
import subprocess
import sys

import pytest

import deskbox

from .beds import DEADLINE

VARIANTS = ("blocking", "async")


class AsyncAdapter:
    """Wraps an object of the blocking SDK so that it works with `await`, `async with` and `async for`."""

    def __init__(self, inner):
        self._inner = inner

    def __getattr__(self, name):
        return _adapt(getattr(self._inner, name))

    def __call__(self, *args, **options):
        return AsyncAdapter(self._inner(*args, **options))

    def __await__(self):
        yield from ()
        return _adapt(self._inner)

    async def __aenter__(self):
        return _adapt(self._inner.__enter__())

    async def __aexit__(self, *outcome):
        return self._inner.__exit__(*outcome)

    async def __aiter__(self):
        for item in self._inner:
            yield item


def _adapt(value):
    if isinstance(value, list):
        return [_adapt(item) for item in value]
    is_ours = type(value).__module__.startswith("deskbox.client.sync")
    is_method = inspect.ismethod(value) and type(value.__self__).__module__.startswith("deskbox.client.sync")
    return AsyncAdapter(value) if is_ours or is_method or inspect.isgenerator(value) else value


@contextlib.asynccontextmanager
async def client_of(variant, *args, **options):
    made = (
        deskbox.AsyncClient(*args, **options) if variant == "async" else AsyncAdapter(deskbox.Client(*args, **options))
    )
    async with made as client:
        yield client


def start_script(server, source, *args, env=None):
    """Starts a Python script with the server's environment, and pipes for stdin, stdout and stderr."""
    argv = [sys.executable, "-u", *(["-c", source] if isinstance(source, str) else [source]), *map(str, args)]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(argv, env=server.env | (env or {}), cwd=server.workspace, text=True, **pipes)


def run_script(server, source, *args, env=None):
    with start_script(server, source, *args, env=env) as script:
        try:
            out, err = script.communicate(timeout=2 * DEADLINE)
        finally:
            script.kill()
    assert (script.returncode, err) == (0, ""), out + err
    return out


@pytest.fixture(params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture
async def client(server, variant):
    """An SDK client. The blocking variant connects by the home's Unix socket, and the async one by URL."""
    way = {"home": server.home, "start_server": False} if variant == "blocking" else {"url": server.url}
    async with client_of(variant, token=server.owner_token, **way) as made:
        yield made


@pytest.fixture
async def box(client):
    async with await client.boxes.create(env={"COLOUR": "teal"}) as made:
        yield made
