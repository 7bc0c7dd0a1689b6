"""The server's Prometheus metrics. No label holds an unbounded value, such as a box's name or a path."""

import contextlib
import dataclasses
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, InfoMetricFamily, Metric
from prometheus_client.registry import Collector

from .errors import DeskboxError
from .settings import Settings
from .version import __version__

_LATENCY_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 60, 300)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        if sys.platform == "linux":
            prometheus.ProcessCollector(registry=registry)

        def counter(name: str, description: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"deskbox_{name}", description, labels, registry=registry)

        def seconds(name: str, description: str, *labels: str) -> prometheus.Histogram:
            return prometheus.Histogram(
                f"deskbox_{name}_seconds", description, labels, registry=registry, buckets=_LATENCY_BUCKETS
            )

        self.requests = counter("http_requests", "Requests, once their answer begins.", "method", "route", "status")
        self.request_seconds = seconds("http_request", "The time until an answer begins.", "route")
        self.open_requests = prometheus.Gauge("deskbox_open_requests", "Requests and sockets.", registry=registry)
        self.tool_calls = counter("tool_calls", "MCP calls, by `ok` or their error's code.", "tool", "outcome")
        self.events = counter("events", "Timeline events, such as commands and connections.", "kind", "action")
        self._creates = counter("box_creates", "Admitted creates, by `ok` or their error's code.", "runtime", "outcome")
        self._create_seconds = seconds("box_create", "From admission until a box is ready.", "runtime")

    @contextlib.contextmanager
    def creating(self, runtime: str) -> Iterator[None]:
        started_at, outcome = time.monotonic(), "caller_left"
        try:
            yield
            outcome = "ok"
            self._create_seconds.labels(runtime).observe(time.monotonic() - started_at)
        except Exception as error:
            outcome = error.code if isinstance(error, DeskboxError) else "internal"
            raise
        finally:
            self._creates.labels(runtime, outcome).inc()


@dataclasses.dataclass(eq=False)
class Gauges(Collector):
    """The gauges that are read at each scrape. They come from memory: no box is queried."""

    settings: Settings
    box_states: Callable[[], Iterable[tuple[str, str]]]
    """Yields the runtime and the state of each box."""
    waiting_creates: Callable[[], int]
    spare_boxes: Callable[[], int]

    def collect(self) -> Iterator[Metric]:
        settings = self.settings
        counts = Counter({(settings.runtime, state): 0 for state in ("running", "paused", "stopped")})
        counts.update(self.box_states())
        boxes = GaugeMetricFamily("deskbox_boxes", "Boxes, the default one included.", labels=("runtime", "state"))
        for labels, count in counts.items():
            boxes.add_metric(labels, count)
        yield boxes
        yield GaugeMetricFamily("deskbox_max_boxes", "DESKBOX_MAX_BOXES.", settings.max_boxes)
        yield GaugeMetricFamily("deskbox_waiting_creates", "Creates that wait for capacity.", self.waiting_creates())
        yield GaugeMetricFamily("deskbox_spare_boxes", "Boxes that are ready in the warm pool.", self.spare_boxes())
        yield InfoMetricFamily("deskbox", "This server.", {"version": __version__, "runtime": settings.runtime})
