"""Reading a page, in amounts that fit a model's context."""

import asyncio
import base64
import contextlib
import json
from pathlib import Path
from typing import Any

from playwright.async_api import Error, Frame

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ...text import clip
from .limits import MAX_FILE_SIZE
from .tab import Tab
from .window import Window

LONGEST_SIDE = 8000
"""Models refuse larger images."""

_LONGEST_LINE = 2000
_LARGEST_VALUE = 16 << 20
_ALL_TEXT = Path(__file__).with_name("text.js").read_text()
_HIDE = "(element, duration) => element.animate({visibility: ['hidden', 'hidden']}, duration)"  # leaves the DOM alone
_FRAME_TIMEOUT = 2


async def snapshot(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    part, timeout = None, args["timeout"] * 1000
    async with contextlib.AsyncExitStack() as undo:
        inner = (frame for frame in tab.page.frames if frame.parent_frame)
        await asyncio.gather(*(_clear_the_way(window, frame, undo, timeout) for frame in inner))
        if args["ref"] or args["selector"]:
            element = await tab.locate(args["ref"], args["selector"])
            part = await element.aria_snapshot(mode="ai", timeout=_sooner(args))
        # Always of the whole page too, as each snapshot replaces the refs of the last.
        whole = await tab.page.aria_snapshot(mode="ai", timeout=timeout)
    lines = (whole if part is None else part).splitlines()
    return _page_of([clip(line, _LONGEST_LINE) for line in _with_ancestors(lines, args["find"])], args), b""


async def text(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    if args["ref"] or args["selector"]:
        whole = str(await (await tab.locate(args["ref"], args["selector"])).evaluate(_ALL_TEXT, timeout=_sooner(args)))
    else:
        whole = "\n".join(map(str, await tab.in_each_frame(lambda frame: frame.evaluate(_ALL_TEXT))))
    wanted = [
        line for line in whole.splitlines() if line.strip() and (args["find"] or "").casefold() in line.casefold()
    ]
    lines = [
        clip(line[at : at + _LONGEST_LINE], _LONGEST_LINE)
        for line in wanted
        for at in range(0, len(line), _LONGEST_LINE)
    ]
    return _page_of(lines, args), b""


async def _clear_the_way(window: Window, frame: Frame, undo: contextlib.AsyncExitStack, timeout: float) -> None:
    """Hides a frame that cannot run a script, since a snapshot waits for every visible frame to run one."""
    with contextlib.suppress(Error, TimeoutError):  # it is gone, or inside a frame that is stuck
        if not frame.url:  # one that is lazy or slow can run none until it is touched
            await (await frame.frame_element()).evaluate("element => void element.contentWindow.document.title")
        try:
            await asyncio.wait_for(frame.evaluate("0"), _FRAME_TIMEOUT)
        except TimeoutError:
            async with asyncio.timeout(_FRAME_TIMEOUT):
                hiding = await (await frame.frame_element()).evaluate_handle(_HIDE, timeout)
            undo.push_async_callback(hiding.evaluate, "animation => animation.cancel()")
            window.tell(f"The frame {clip(frame.url, 200)} does not answer, and is left out.")


def _sooner(args: Fields) -> float:
    """Returns the timeout for an element, in milliseconds.

    It expires before the call's, so that the error names the element.
    """
    return float(min(5000, args["timeout"] * 800))


def _with_ancestors(lines: list[str], wanted: str | None) -> list[str]:
    if not wanted:
        return lines
    kept: list[str] = []
    above: list[tuple[int, str | None]] = []
    for line in lines:
        depth = len(line) - len(line.lstrip())
        above = [*(entry for entry in above if entry[0] < depth), (depth, line)]
        if wanted.casefold() in line.casefold():
            kept += [unshown for _, unshown in above if unshown is not None]
            above = [(level, None) for level, _ in above]
    return kept


def _page_of(lines: list[str], args: Fields) -> Fields:
    end, size = args["offset"], 0
    while end < len(lines) and (size == 0 or size + len(lines[end]) < args["max_chars"]):
        size += len(lines[end]) + 1
        end += 1
    return {
        "text": "\n".join(lines[args["offset"] : end]),
        "total": len(lines),
        "next_offset": end if end < len(lines) else None,
    }


async def screenshot(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    await window.select(tab)
    options: dict[str, Any] = {"format": args["format"], **({"quality": 80} if args["format"] == "jpeg" else {})}
    facts: Fields = {}
    if args["ref"] or args["selector"] or args["full_page"]:
        edges = await _edges(tab, args)
        top = min(args["offset"], max(0, int(edges["height"]) - 1))
        width, height = min(edges["width"], LONGEST_SIDE), min(edges["height"] - top, LONGEST_SIDE)
        area = {"x": edges["x"], "y": edges["y"] + top, "width": max(1, width), "height": max(1, height), "scale": 1}
        options |= {"clip": area, "captureBeyondViewport": edges["overflows"]}
        facts = {
            "total": int(edges["height"]),
            "next_offset": top + LONGEST_SIDE if top + height < edges["height"] else None,
        }
    return facts, _bounded(base64.b64decode((await tab.session.send("Page.captureScreenshot", options))["data"]))


async def _edges(tab: Tab, args: Fields) -> Fields:
    """Returns the bounds of the element or of the whole page, in the page's coordinates."""
    edges: Any = None
    if args["ref"] or args["selector"]:
        element = await tab.locate(args["ref"], args["selector"])
        await element.scroll_into_view_if_needed(timeout=_sooner(args))
        if not (edges := await element.bounding_box()):
            raise DeskboxError("element_not_found", "The element is not visible. Take a new snapshot.")
    metrics = await tab.session.send("Page.getLayoutMetrics")
    view, edges = metrics["cssLayoutViewport"], edges or metrics["cssContentSize"]
    overflows = edges["width"] > view["clientWidth"] or edges["height"] > view["clientHeight"]
    shift = (
        {"x": edges["x"] + view["pageX"], "y": edges["y"] + view["pageY"]} if args["ref"] or args["selector"] else {}
    )
    return {**edges, **shift, "overflows": overflows}


async def pdf(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    return {}, _bounded(await tab.page.pdf(print_background=True))


def _bounded(content: bytes) -> bytes:
    if len(content) > MAX_FILE_SIZE:
        raise DeskboxError(
            "too_large", f"That comes to over {MAX_FILE_SIZE >> 20} MiB. Ask for JPEG, or for less of the page."
        )
    return content


async def evaluate(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    options = {"expression": args["script"], "awaitPromise": True, "returnByValue": True, "userGesture": True}
    answer = await tab.session.send("Runtime.evaluate", options)
    if details := answer.get("exceptionDetails"):
        thrown = details.get("exception", {})
        what = str(thrown.get("description", thrown.get("value", "")))
        prefix = "Uncaught (in promise)" if "in promise" in details["text"] else "Uncaught"
        return {"type": "exception"}, json.dumps(clip(f"{prefix} {what}", 4000)).encode()
    result = answer["result"]
    # NaN and the infinities are null, as in JSON.stringify.
    special = result.get("unserializableValue", "")
    found = special.removesuffix("n") if result["type"] == "bigint" else 0 if special == "-0" else result.get("value")
    value = json.dumps(found, ensure_ascii=False).encode(errors="replace")
    if len(value) > _LARGEST_VALUE:
        raise DeskboxError("too_large", f"The script's value is over {_LARGEST_VALUE >> 20} MiB. Return less.")
    return {"type": result["type"]}, value


READERS = {"snapshot": snapshot, "text": text, "screenshot": screenshot, "pdf": pdf, "evaluate": evaluate}
