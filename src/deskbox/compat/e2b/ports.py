"""The host names that the SDK's `get_host` returns, and who may reach a sandbox's programs through them."""

from urllib.parse import urlsplit

from starlette.types import Scope

from ...abilities.browser import chromium
from ...api.http.forwarded import PROXY_HEADERS, UNPREFIXED, external_url
from ...api.http.guard import is_loopback
from ...api.previews.headers import COOKIE_PREFIX
from ...api.previews.keys import Target
from ...auth.principal import OWNER, Principal
from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager.manager import BoxManager
from .credentials import TRAFFIC_TOKEN, Credentials
from .data_plane.gateway import BY_NAME, ENVD, INTERPRETER, TARGET
from .sandboxes import labels, lifecycle

# With no domain at all, the SDK would send a program's requests to E2B's cloud.
_NO_DOMAIN = "set-deskbox-preview-domain.invalid"


class Ports:
    """The previews' `PortPolicy` for sandboxes."""

    credential_header = TRAFFIC_TOKEN

    def __init__(self, boxes: BoxManager, credentials: Credentials) -> None:
        self._boxes, self._credentials = boxes, credentials

    def domain(self, scope: Scope) -> str:
        """Returns the domain that follows `PORT-ID.` in host names, as this request's client sees it."""
        base = urlsplit(external_url(scope, self._boxes.settings))
        name = self._boxes.settings.preview_domain or (is_loopback(base.hostname or "") and "localhost")
        return f"{name}:{base.port}" if name and base.port else name or _NO_DOMAIN

    async def make_public(self, principal: Principal, box: Box) -> None:
        """Makes a sandbox's ports public. Like a shared link, that ends when the principal's token does."""
        label = {labels.TRAFFIC: self._credentials.issue(principal, box, "public")}
        await box.amend({"labels": box.record.spec.labels | label})

    def made_public_by(self, box: Box) -> Principal | None:
        """Returns the principal that made a sandbox's ports public, or None if they are not public."""
        return self._credentials.holder(box.record.spec.labels.get(labels.TRAFFIC, ""), box, "public")

    def intercepts(self, target: Target, scope: Scope) -> bool:
        if target.port not in (ENVD, INTERPRETER) or not self._sandbox(target):
            return False
        scope.update({TARGET: target, BY_NAME: True, UNPREFIXED: True})
        return True

    async def authorize(self, target: Target, scope: Scope) -> str | None:
        # VS Code and the browser's debugging port are as good as a shell, so they stay the previews' to guard.
        if not (target.port.isdecimal() and (box := self._sandbox(target))):
            return None
        headers = dict(scope["headers"])
        token_id = self._authorizing_token(box, scope, headers)
        if token_id is None and COOKIE_PREFIX not in headers.get(b"cookie", b""):
            raise DeskboxError(
                "forbidden",
                "This sandbox's ports are private. Send its traffic_access_token as E2B-Traffic-Access-Token, "
                "or create it with allow_public_traffic.",
            )
        if token_id is not None and (box.state == "running" or box.resumes_on_use):
            browser = await chromium.SERVICE.find(box)
            return None if browser and browser.facts["port"] == target.port else token_id
        return token_id

    def _authorizing_token(self, box: Box, scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        token = headers.get(TRAFFIC_TOKEN, b"").decode("latin-1")
        if principal := self._credentials.holder(token, box, "traffic") or self.made_public_by(box):
            return principal.token_id
        if labels.TRAFFIC in box.record.spec.labels or not self._is_local(scope, headers):
            return None
        creator = self._boxes.tokens.principal_of(box.record.token_id or "")
        return creator.token_id if creator else None

    def _sandbox(self, target: Target) -> Box | None:
        try:
            return lifecycle.get(self._boxes, OWNER, target.box_id)
        except DeskboxError:
            return None

    def _is_local(self, scope: Scope, headers: dict[bytes, bytes]) -> bool:
        """Returns whether a request comes straight from the host."""
        # A local proxy forwards others' requests, and may not say so.
        settings = self._boxes.settings
        is_proxied = settings.public_url or settings.trusted_proxies or not PROXY_HEADERS.isdisjoint(headers)
        is_local_name = headers[b"host"].lower().partition(b":")[0].endswith(b".localhost")
        return not is_proxied and is_local_name and bool(scope["client"]) and is_loopback(scope["client"][0])
