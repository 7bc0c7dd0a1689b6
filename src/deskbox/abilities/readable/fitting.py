"""Cutting a command's output to a model's budget. The text is what is measured, and the cuts are exact byte offsets."""

from collections.abc import Callable, Sequence

from ..budget import Budget
from ..shell.output import Excerpt, Page, ToText, without_partial_start
from ..terminal.emulator.transcript import complete_length


def fit_excerpts(streams: Sequence[Excerpt], budget: Budget, to_text: ToText) -> list[Excerpt]:
    """Returns the streams cut to their heads and tails, so that together they fit."""
    texts = [to_text(stream.head + stream.tail) for stream in streams]
    return [
        stream if share.fits(text) else _cut(stream, share.half(), to_text)
        for stream, text, share in zip(streams, texts, budget.shared_by(texts), strict=True)
    ]


def fit_pages(pages: Sequence[Page], budget: Budget, to_text: ToText, *, is_growing: bool = False) -> list[Page]:
    """Returns the pages shortened, so that together they fit. If more is to come, none ends in an escape sequence."""
    fitted, texts = [], [to_text(page.data) for page in pages]
    for page, text, share in zip(pages, texts, budget.shared_by(texts), strict=True):
        data = page.data if share.fits(text) else _head(page.data, share, to_text)
        if is_growing:
            data = _complete(data) or data
        fitted.append(Page(data, page.next_offset - len(page.data) + len(data), page.skipped))
    return fitted


def without_unfinished_end(stream: Excerpt) -> Excerpt:
    """Leaves a character or an escape sequence that a running command has only begun for the next read."""
    if stream.tail:
        return Excerpt(stream.head, _complete(stream.tail), stream.omitted)
    return stream if stream.omitted else Excerpt(_complete(stream.head))


def _cut(stream: Excerpt, half: Budget, to_text: ToText) -> Excerpt:
    whole = stream.head + stream.tail
    head = _head(stream.head if stream.omitted else whole, half, to_text)
    tail = _tail(stream.tail if stream.omitted else whole[len(head) :], half, to_text)
    return Excerpt(head, tail, len(whole) + stream.omitted - len(head) - len(tail))


def _head(data: bytes, budget: Budget, to_text: ToText) -> bytes:
    head = data[: _longest(len(data), budget.size, lambda size: budget.fits(to_text(_complete(data[:size]))))]
    line_end = head.rfind(b"\n", len(head) * 3 // 4) + 1
    return head[:line_end] if line_end else _complete(head)


def _tail(data: bytes, budget: Budget, to_text: ToText) -> bytes:
    def last(size: int) -> bytes:
        return without_partial_start(data[len(data) - size :])

    tail = last(_longest(len(data), budget.size, lambda size: budget.fits(to_text(last(size)))))
    return tail[tail.find(b"\n", 0, len(tail) // 4) + 1 :]


def _complete(data: bytes) -> bytes:
    return data[: complete_length(data)]


def _longest(limit: int, guess: int, fits: Callable[[int], bool]) -> int:
    """Returns a size up to `limit` that fits, within a hundredth of the largest. Each try may render that much."""
    low, high = 0, min(limit, max(1, guess))
    while fits(high):
        if high == limit:
            return limit
        low, high = high, min(limit, 2 * high)
    while high - low > max(1, high // 100):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
