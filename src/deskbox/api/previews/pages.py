"""The few pages that Deskbox itself serves on a preview's origin."""

import base64
import hashlib
import html

from starlette.responses import HTMLResponse, Response

from ...base.errors import DeskboxError
from ..http.errors import error_response

LINK_PATH = b"/.deskbox/"
"""The path before a link's key. Without a key, it reports whether the browser has kept the cookie."""

_STYLE = """
:root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
body { display: grid; place-content: center; min-height: 90vh; margin: 0 1.5rem }
main { max-width: 34rem } h1 { font-size: 1.25rem } small { opacity: .6 }
"""
# After a redirect the request would still count as coming from wherever the link was. This one comes from the origin.
# A frame can have the cookie and still be denied storage, without which VS Code stays blank.
_SCRIPT = """
const path = location.pathname.replace(/^\\/\\.deskbox\\/[^/]*\\/?/, "/");
fetch("/.deskbox/", { cache: "no-store" }).then((answer) => {
  if (!answer.ok || !window.localStorage) throw new Error();
  location.replace(location.origin + path + location.search + location.hash);
}).catch(() => { document.querySelector("main").hidden = false; });
"""


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


_POLICY = f"default-src 'none'; connect-src 'self'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}"
_HEADERS = {"Cache-Control": "no-store", "Referrer-Policy": "origin", "X-Content-Type-Options": "nosniff"}


def _page(title: str, body: str, status: int, policy: str = "") -> Response:
    text = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{_STYLE}</style>{body}"
    )
    return HTMLResponse(text, status, {**_HEADERS, "Content-Security-Policy": _POLICY + policy})


def bootstrap_page() -> Response:
    """Returns the page that checks that the browser kept the cookie, and then opens the preview."""
    body = (
        "<main hidden><h1>This needs cookies and storage</h1><p>Your browser does not allow them here. "
        '<a href="" target="_blank">Open it in a new tab</a>, or allow cookies for this address.</main>'
        f"<script>{_SCRIPT}</script>"
    )
    return _page("Opening", body, 200)


def confirmation_page(url: str) -> Response:
    """Returns the page that asks a person to confirm a link from another site."""
    body = (
        "<main><h1>Another site sent you to this preview</h1>"
        f'<p>If you expected that, continue to <a href="{html.escape(url)}">{html.escape(url[:200])}</a>.</main>'
    )
    return _page("Continue?", body, 403, "; frame-ancestors 'none'")


def error_page(error: DeskboxError, accept: bytes) -> Response:
    """Returns an error as a page for a browser, and as JSON for any other client."""
    if b"text/html" in accept:
        body = f"<main><h1>This preview cannot be shown</h1><p>{html.escape(error.message)}"
        return _page("No preview", f"{body}<p><small>Deskbox: {error.code}</small></main>", error.status)
    response = error_response(error)
    response.headers.update(_HEADERS)
    return response
