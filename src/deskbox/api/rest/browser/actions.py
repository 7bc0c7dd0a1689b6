"""Agent Sandbox's calls, in the shapes and words that its REST routes and its MCP tools share."""

from typing import Any

from ....abilities.browser.models import Action, Outcome
from ....abilities.browser.session import Browser
from ....auth.principal import Principal
from ....base.errors import DeskboxError

TIMEOUT = 30


async def navigate(browser: Browser, principal: Principal, url: str, tab: str | None = None) -> dict[str, Any]:
    """As there, a load that fails is no error. Here the answer says that it did."""
    outcome = await browser.act(principal, Action(action="navigate", url=url, tab=tab))
    more = {"errorText": outcome.load_error, "http_status": outcome.http_status, "news": outcome.news}
    return {"status": "ok", "url": url, **{name: value for name, value in more.items() if value}}


async def on_first_match(browser: Browser, principal: Principal, action: Action) -> str:
    """`ok` or `not_found`."""
    return "ok" if await _outcome(browser, principal, action) else "not_found"


async def _outcome(browser: Browser, principal: Principal, action: Action) -> Outcome | None:
    try:
        return await browser.act(principal, action, first_match=True)
    except DeskboxError as error:
        if error.code != "element_not_found" or action.ref:
            raise
        return None


async def type_into(
    browser: Browser, principal: Principal, selector: str, text: str, tab: str | None = None
) -> dict[str, Any]:
    outcome = await _outcome(browser, principal, Action(action="type", selector=selector, text=text, tab=tab))
    status, typed = ("ok", len(text) - outcome.keys_unsent) if outcome else ("not_found", 0)
    return {"selector": selector, "status": status, "chars_typed": typed}


async def evaluate(
    browser: Browser, principal: Principal, script: str, tab: str | None = None, timeout: float = TIMEOUT
) -> dict[str, Any]:
    found = await browser.evaluate(principal, script, tab, timeout)
    return {"result": found.result, "type": found.type, "status": "error" if found.type == "exception" else "ok"}
