"""Exponential back-off, for whatever a runtime retries."""

import random
from collections.abc import Iterator


def backoff(initial: float, maximum: float) -> Iterator[float]:
    """Yields delays in seconds that double up to `maximum`. Jitter keeps callers that failed together apart."""
    delay = initial
    while True:
        yield delay * random.uniform(0.75, 1.25)
        delay = min(2 * delay, maximum)
