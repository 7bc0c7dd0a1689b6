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

_MAX_IMAGE_SIDE = 8000  # models refuse larger images

_MAX_LINE_LENGTH = 2000
_MAX_VALUE_SIZE = 16 << 20
_ALL_TEXT = Path(__file__).with_name("text.js").read_text()
_HIDE = "(element, duration) => element.animate({visibility: ['hidden', 'hidden']}, duration)"  # leaves the DOM alone
_FRAME_TIMEOUT = 2


async def snapshot(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    if await tab.shown_pdf():
        return await text(window, tab, args)
    part, timeout = None, args["timeout"] * 1000
    async with contextlib.AsyncExitStack() as cleanup:
        inner = (frame for frame in tab.page.frames if frame.parent_frame)
        await asyncio.gather(*(_hide_if_stuck(window, frame, cleanup, timeout) for frame in inner))
        if args["ref"] or args["selector"]:
            element = await tab.locate(args["ref"], args["selector"])
            part = await element.aria_snapshot(mode="ai", timeout=_element_timeout(args))
        # Always of the whole page too, as each snapshot replaces the refs of the last.
        full = await tab.page.aria_snapshot(mode="ai", timeout=timeout)
    lines = (full if part is None else part).splitlines()
    return _page_of([clip(line, _MAX_LINE_LENGTH) for line in _with_ancestors(lines, args["find"])], args), b""


async def text(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    if document := await tab.shown_pdf():
        full = await document.text(timeout=args["timeout"] * 0.8)
    elif args["ref"] or args["selector"]:
        element = await tab.locate(args["ref"], args["selector"])
        full = str(await element.evaluate(_ALL_TEXT, timeout=_element_timeout(args)))
    else:
        full = "\n".join(map(str, await tab.in_each_frame(lambda frame: frame.evaluate(_ALL_TEXT))))
    wanted = [line for line in full.splitlines() if line.strip() and (args["find"] or "").casefold() in line.casefold()]
    if document and document.caveat:
        wanted.append(f"({document.caveat})")
    pieces = (line[at : at + _MAX_LINE_LENGTH] for line in wanted for at in range(0, len(line), _MAX_LINE_LENGTH))
    return _page_of([clip(piece, _MAX_LINE_LENGTH) for piece in pieces], args), b""


async def _hide_if_stuck(window: Window, frame: Frame, cleanup: contextlib.AsyncExitStack, timeout: float) -> None:
    """Hides a frame that cannot run a script, since a snapshot waits for every visible frame to run one."""
    with contextlib.suppress(Error, TimeoutError):  # it is gone, or inside a frame that is stuck
        if not frame.url:  # one that is lazy or slow can run none until it is touched
            await (await frame.frame_element()).evaluate("element => void element.contentWindow.document.title")
        try:
            await asyncio.wait_for(frame.evaluate("0"), _FRAME_TIMEOUT)
        except TimeoutError:
            async with asyncio.timeout(_FRAME_TIMEOUT):
                hiding = await (await frame.frame_element()).evaluate_handle(_HIDE, timeout)
            cleanup.push_async_callback(hiding.evaluate, "animation => animation.cancel()")
            window.add_notice(f"The frame {clip(frame.url, 200)} does not answer, and is left out.")


def _element_timeout(args: Fields) -> float:
    """Returns an element's timeout in milliseconds. It is shorter than the call's, so the error names the element."""
    return float(min(5000, args["timeout"] * 800))


def _with_ancestors(lines: list[str], wanted: str | None) -> list[str]:
    if not wanted:
        return lines
    matches: list[str] = []
    above: list[tuple[int, str | None]] = []
    for line in lines:
        depth = len(line) - len(line.lstrip())
        above = [*(entry for entry in above if entry[0] < depth), (depth, line)]
        if wanted.casefold() in line.casefold():
            matches += [unshown for _, unshown in above if unshown is not None]
            above = [(level, None) for level, _ in above]
    return matches


def _page_of(lines: list[str], args: Fields) -> Fields:
    end, size = args["offset"], 0
    while end < len(lines) and (size == 0 or size + len(lines[end]) < args["max_chars"]):
        size += len(lines[end]) + 1
        end += 1
    page = "\n".join(lines[args["offset"] : end])
    return {"text": page, "total": len(lines), "next_offset": end if end < len(lines) else None}


async def screenshot(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    await window.select(tab)
    options: dict[str, Any] = {"format": args["format"], **({"quality": 80} if args["format"] == "jpeg" else {})}
    fields: Fields = {}
    scale = {"scale": 1 / tab.pixel_ratio}  # so that a point in the image is the point to click
    if args["ref"] or args["selector"] or args["full_page"]:
        bounds = await _bounds(tab, args)
        top = min(args["offset"], max(0, int(bounds["height"]) - 1))
        width, height = min(bounds["width"], _MAX_IMAGE_SIDE), min(bounds["height"] - top, _MAX_IMAGE_SIDE)
        area = {"x": bounds["x"], "y": bounds["y"] + top, "width": max(1, width), "height": max(1, height)}
        options |= {"clip": area | scale, "captureBeyondViewport": bounds["overflows"]}
        has_more = top + height < bounds["height"]
        fields = {"total": int(bounds["height"]), "next_offset": top + _MAX_IMAGE_SIDE if has_more else None}
    elif tab.pixel_ratio != 1:
        view = (await tab.session.send("Page.getLayoutMetrics"))["cssVisualViewport"]
        area = {"x": view["pageX"], "y": view["pageY"], "width": view["clientWidth"], "height": view["clientHeight"]}
        options["clip"] = area | scale
    return fields, _check_size(base64.b64decode((await tab.session.send("Page.captureScreenshot", options))["data"]))


async def _bounds(tab: Tab, args: Fields) -> Fields:
    """Returns the bounds of the element or of the whole page, in the page's coordinates."""
    bounds: Any = None
    if args["ref"] or args["selector"]:
        element = await tab.locate(args["ref"], args["selector"])
        await element.scroll_into_view_if_needed(timeout=_element_timeout(args))
        if not (bounds := await element.bounding_box()):
            raise DeskboxError("element_not_found", "The element is not visible. Take a new snapshot.")
    metrics = await tab.session.send("Page.getLayoutMetrics")
    view, bounds = metrics["cssLayoutViewport"], bounds or metrics["cssContentSize"]
    overflows = bounds["width"] > view["clientWidth"] or bounds["height"] > view["clientHeight"]
    if args["ref"] or args["selector"]:
        bounds |= {"x": bounds["x"] + view["pageX"], "y": bounds["y"] + view["pageY"]}
    return {**bounds, "overflows": overflows}


async def pdf(window: Window, tab: Tab, args: Fields) -> tuple[Fields, bytes]:
    if document := await tab.shown_pdf():
        return {}, await document.content()
    return {}, _check_size(await tab.page.pdf(print_background=True))


def _check_size(content: bytes) -> bytes:
    if len(content) > MAX_FILE_SIZE:
        message = f"That comes to over {MAX_FILE_SIZE >> 20} MiB. Ask for JPEG, or for less of the page."
        raise DeskboxError("too_large", message)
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
    if len(value) > _MAX_VALUE_SIZE:
        raise DeskboxError("too_large", f"The script's value is over {_MAX_VALUE_SIZE >> 20} MiB. Return less.")
    return {"type": result["type"]}, value


READERS = {"snapshot": snapshot, "text": text, "screenshot": screenshot, "pdf": pdf, "evaluate": evaluate}
