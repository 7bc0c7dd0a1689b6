"""Turning Playwright's errors into messages that name the next step."""

import re

from playwright.async_api import Error
from playwright.async_api import TimeoutError as PageTimeoutError

from ....base.errors import DeskboxError
from ....base.rpc import Fields
from ...text import clip
from .tab import Tab

ENDLESS_SCRIPT = "A script of the page never yielded, and was stopped. Try again."

_OBSTACLE = re.compile(
    r"element is (?:not \w+|outside of the viewport)|<.* intercepts pointer events|did not find some options"
)


async def explain(error: Exception, tab: Tab | None, args: Fields) -> DeskboxError:
    text = error.message if isinstance(error, Error) else ""
    if tab and tab.page.is_closed():
        return DeskboxError("tab_not_found", f"Tab {tab.id} closed meanwhile. List the tabs, or navigate again.")
    if not isinstance(error, TimeoutError | PageTimeoutError):
        reason = clip(text.partition("Call log:")[0].partition(": ")[2].strip() or text or repr(error), 1200)
        return DeskboxError("browser_failed", f"The browser could not do it: {reason}")
    if tab and tab.is_awaiting_response:
        return DeskboxError("timeout", "The tab is waiting for a site to answer. Wait longer, or navigate elsewhere.")
    if tab and await tab.stop_endless_script():
        return DeskboxError("timeout", ENDLESS_SCRIPT)
    within = f"{args['timeout']:g} s"
    if args.get("action") == "wait":
        return DeskboxError("timeout", f"That did not happen in {within}. Look at the page, or wait longer.")
    if obstacles := _OBSTACLE.findall(text):
        message = f"The element could not be used in {within}: {clip(obstacles[-1], 400)}. Look at the page again."
        return DeskboxError("browser_failed", message)
    if "waiting for locator" in text and "resolved to" not in text:
        message = f"No such element appeared in {within}. Take a snapshot, and use a ref."
        return DeskboxError("element_not_found", message)
    return DeskboxError("timeout", f"The page did not finish that in {within}. Look at it before you try again.")
