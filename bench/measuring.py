"""Timing, memory, and a client that adds as little as it can."""

import dataclasses
import http.client
import json
import math
import statistics
import threading
import time
from urllib.parse import urlsplit

import psutil


@dataclasses.dataclass(frozen=True)
class Figure:
    measure: str
    ours: str
    baseline: str
    result: str
    target: str = ""
    met: bool = True


class Timing(float):
    """The median of some times, in seconds."""

    def __new__(cls, times):
        timing = super().__new__(cls, statistics.median(times))
        timing.p99 = sorted(times)[math.ceil(0.99 * len(times)) - 1]
        return timing


def medians(rounds, *actions):
    """Returns the median seconds of each action. They take turns, so that noise falls on all.

    An action may return a clean-up function, which is not timed.
    """
    times = [[] for _ in actions]
    for _ in range(rounds + 1):
        for action, taken in zip(actions, times, strict=True):
            start = time.perf_counter()
            clean_up = action()
            taken.append(time.perf_counter() - start)
            if clean_up:
                clean_up()
    return [Timing(taken[1:]) for taken in times]


def milliseconds(seconds):
    def number(value):
        return f"{value * 1000:.{2 if value < 0.01 else 0}f}"

    return f"{number(seconds)} ms" + (f" ({number(seconds.p99)})" if isinstance(seconds, Timing) else "")


def at_most(measure, ours, baseline, limit=None):
    ratio, target = ours / baseline, f"at most {limit}x" if limit else ""
    return Figure(
        measure, milliseconds(ours), milliseconds(baseline), f"{ratio:.2f}x", target, not limit or ratio <= limit
    )


def faster(measure, ours, baseline, factor):
    ratio = baseline / ours
    return Figure(
        measure,
        milliseconds(ours),
        milliseconds(baseline),
        f"{ratio:.1f}x faster",
        f"{factor}x faster",
        ratio >= factor,
    )


def memory_growth_mb(pid, work):
    """Returns the peak rise of a process's resident memory during `work`, sampled every 2 ms."""
    process, done = psutil.Process(pid), threading.Event()
    samples = [process.memory_info().rss]

    def sample():
        while not done.wait(0.002):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return (max(samples) - samples[0]) / 1e6


class Http:
    """One TCP connection, kept alive, with a token on every request."""

    def __init__(self, url, token):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc)
        self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}

    def send(self, method, path, body=None, headers=None):
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        self._connection.request(method, path, data, self._headers | (headers or {}))
        response = self._connection.getresponse()
        assert response.status < 300, response.read()
        return response

    def call(self, method, path, body=None, headers=None):
        text = self.send(method, path, body, headers).read()
        return json.loads(text.partition(b"data: ")[2] if text.startswith(b"event:") else text or "null")


class Mcp:
    def __init__(self, url, token, revision):
        self._http, self._calls = Http(url, token), 0
        self._headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": revision}
        self._meta = {}
        if revision >= "2026":
            names = "io.modelcontextprotocol/"
            self._meta = {"_meta": {f"{names}protocolVersion": revision, f"{names}clientCapabilities": {}}}
            self._headers["Mcp-Method"] = "tools/call"
            return
        params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
        response = self._http.send(
            "POST", "/mcp", {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params}, self._headers
        )
        response.read()
        self._headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        self._http.call("POST", "/mcp", {"jsonrpc": "2.0", "method": "notifications/initialized"}, self._headers)

    def call(self, name, **arguments):
        self._calls += 1
        params = {"name": name, "arguments": arguments, **self._meta}
        request = {"jsonrpc": "2.0", "id": self._calls, "method": "tools/call", "params": params}
        return self._http.call("POST", "/mcp", request, self._headers | {"Mcp-Name": name})["result"]
