"""Browser actions that report their outcome as a flat JSON object with a `status`."""

from typing import Any

from ....abilities.browser.models import Action, Outcome
from ....abilities.browser.session import Browser
from ....auth.principal import Principal
from ....base.errors import DeskboxError

DEFAULT_TIMEOUT = 30

_DIALOG_HINT = "A dialog blocks the page. Navigate to dismiss it, or answer it with POST /v1/browser/act."


async def navigate(browser: Browser, principal: Principal, url: str, tab: str | None = None) -> dict[str, Any]:
    """Loads a page. A failed load is not an error: the result has `errorText`."""
    outcome = await browser.act(principal, Action(action="navigate", url=url, tab=tab), first_match=True)
    details = {"errorText": outcome.load_error, "http_status": outcome.http_status, "news": outcome.news}
    return {"url": url, **_status(outcome), **{name: value for name, value in details.items() if value}}


async def act_on_first_match(browser: Browser, principal: Principal, action: Action) -> dict[str, Any]:
    """Acts on the first element that matches. The status is `ok` or `not_found`."""
    return _status(await _act_if_found(browser, principal, action))


def _status(outcome: Outcome | None) -> dict[str, Any]:
    if outcome and outcome.dialog:
        return {"status": "ok", "dialog": outcome.dialog.model_dump(), "hint": _DIALOG_HINT}
    return {"status": "ok" if outcome else "not_found"}


async def _act_if_found(browser: Browser, principal: Principal, action: Action) -> Outcome | None:
    try:
        return await browser.act(principal, action, first_match=True)
    except DeskboxError as error:
        if error.code != "element_not_found" or action.ref:
            raise
        return None


async def type_into(
    browser: Browser, principal: Principal, selector: str, text: str, tab: str | None = None
) -> dict[str, Any]:
    outcome = await _act_if_found(browser, principal, Action(action="type", selector=selector, text=text, tab=tab))
    return {"selector": selector, **_status(outcome), "chars_typed": len(text) - outcome.keys_unsent if outcome else 0}


async def evaluate(
    browser: Browser, principal: Principal, script: str, tab: str | None = None, timeout: float = DEFAULT_TIMEOUT
) -> dict[str, Any]:
    evaluated = await browser.evaluate(principal, script, tab, timeout)
    status = "error" if evaluated.type == "exception" else "ok"
    return {"result": evaluated.result, "type": evaluated.type, "status": status}
