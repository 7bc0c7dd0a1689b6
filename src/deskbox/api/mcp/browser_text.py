"""The text of the browser tools' results, in pages that no MCP client cuts short."""

from collections.abc import Iterable, Sequence

from ...abilities.browser import models
from ...abilities.budget import Budget
from ...abilities.text import clip

PAGE_BYTES = 9_500

_PAGE = Budget.of(PAGE_BYTES)
_MAX_LINE_LENGTH = 2000


def format_tab(tab: models.TabInfo) -> str:
    return f"Tab {tab.id}: {tab.title!r} {clip(tab.url, 300)}"


def format_excerpt(excerpt: models.Excerpt, offset: int) -> str:
    lines = excerpt.text.split("\n") if excerpt.text else []
    return _page([*excerpt.news, format_tab(excerpt.tab)], lines, offset, excerpt.total or 0)


def format_value(value: str) -> str:
    if _PAGE.fits(value):
        return value
    return f"{_PAGE.start_of(value)}…\n(The value has {len(value):,} characters. Return a part of it at a time.)"


def format_message(entry: models.ConsoleEntry) -> str:
    place = f" ({entry.location})" if entry.location else ""
    return "\n    ".join([f"{entry.level}: {entry.text}{place}", *entry.stack])


def format_entry(entry: models.RequestEntry) -> str:
    return f"{entry.id} {entry.failure or entry.status or 'pending'} {entry.method} {entry.url}"


def format_log(entries: list[str], look: models.PageQuery) -> str:
    """Shows the newest entries that fit, after skipping the newest `offset`."""
    wanted = _matching(entries, look.find)[::-1][look.offset :]
    shown = wanted[: _count_fitting(wanted, _PAGE)]
    hint = f"({len(wanted) - len(shown)} older ones are left out. Use offset={look.offset + len(shown)}, or find.)"
    return "\n".join([hint] * (len(shown) < len(wanted)) + shown[::-1]) or "(none)"


def format_request(details: models.RequestDetails, look: models.PageQuery) -> str:
    text = [
        *([details.note] if details.note else []),
        *_format_side("Request", details.request_headers, details.request_body),
        *_format_side("Response", details.response_headers, details.response_body),
    ]
    whole_lines = "\n".join(text).split("\n")
    pieces = (
        line[at : at + _MAX_LINE_LENGTH] for line in whole_lines for at in range(0, len(line) or 1, _MAX_LINE_LENGTH)
    )
    lines = _matching(pieces, look.find)
    return _page([clip(format_entry(details), 1000)], lines[look.offset :], look.offset, len(lines))


def _format_side(side: str, headers: list[models.HttpHeader], body: models.HttpBody | None) -> list[str]:
    lines = [f"{side} headers:", *(f"  {header.name}: {header.value}" for header in headers)] if headers else []
    if body and body.encoding == "base64":
        return [*lines, f"{side} body: {body.bytes} bytes that are not text."]
    if body:
        return [*lines, f"{side} body ({body.bytes} bytes{', cut at 1 MiB' * body.truncated}):", body.content]
    return lines


def _matching(lines: Iterable[str], wanted: str | None) -> list[str]:
    return [line for line in lines if (wanted or "").casefold() in line.casefold()]


def _page(head: list[str], lines: list[str], offset: int, total: int) -> str:
    """Shows `head` and what fits of `lines`, which begin at line `offset` of `total`."""
    count = _count_fitting(lines, _PAGE.less("\n".join(head)))
    hint = f"(There are {total} lines. Use ReadBrowser with offset={offset + count}, or with find.)"
    return "\n".join([*head, *(lines[:count] or ["(nothing)"]), *[hint] * (offset + count < total)])


def _count_fitting(lines: Sequence[str], room: Budget) -> int:
    """Counts the lines that fit. The first always does, so that paging goes on."""
    for count, line in enumerate(lines):
        if (room := room.less(f"{line}\n")).is_overdrawn:
            return max(1, count)
    return len(lines)
