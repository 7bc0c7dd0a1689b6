"""Drives the dashboard in a real Chromium."""

import contextlib
import shlex
import shutil

from playwright.sync_api import expect, sync_playwright

from .beds import DEADLINE, need_programs
from .server import QUIET_CHROMIUM, ok

PHONE = {"viewport": {"width": 390, "height": 780}, "is_mobile": True, "has_touch": True}
_WATCH_POLICY = "addEventListener('securitypolicyviolation', e => window === top && violated(e.violatedDirective))"


@contextlib.contextmanager
def chromium():
    need_programs("chromium")
    expect.set_options(timeout=DEADLINE * 500)
    with sync_playwright() as playwright:
        flags = shlex.split(" ".join(QUIET_CHROMIUM))
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


class Person:
    """A dashboard user with a browser profile. `faults` collects CSP violations and uncaught errors."""

    def __init__(self, browser, server, **options):
        self.server, self.faults = server, []
        self.context = browser.new_context(**options)
        self.context.set_default_timeout(DEADLINE * 500)
        self.context.expose_function("violated", lambda directive: self.faults.append(directive))
        self.context.add_init_script(_WATCH_POLICY)
        self.page = self.context.new_page()
        self.page.on("pageerror", self._record)

    def _record(self, error):
        if f"{self.server.url}/assets/" in (error.stack or ""):  # VS Code's own are not ours
            self.faults.append(error.stack)

    def sign_in(self, view="/"):
        self.page.goto(ok(self.server.owner.post("/v1/sessions/links", json={"view": view}))["url"])
        expect(self.page.locator("aside .dot").first).to_be_attached()
        return self.page

    def go(self, view):
        self.page.goto(f"{self.server.url}/#{view}")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def confirm(self, name):
        self.page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()

    @property
    def terminal(self):
        return self.page.locator(".xterm-rows")

    @property
    def token(self):
        return self.page.evaluate("JSON.parse(Object.values(localStorage).find(v => v.includes('token'))).token")
