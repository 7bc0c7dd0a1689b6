"""The names that `get_host` gives out, and who may reach a sandbox's programs by them."""

from urllib.parse import urlsplit

from starlette.types import Scope

from ...abilities.browser import chromium
from ...api.http.forwarded import PROXY_HEADERS, UNPREFIXED, external_url
from ...api.http.guard import is_loopback
from ...api.previews.headers import COOKIE
from ...api.previews.keys import Target
from ...auth.principal import OWNER, Principal
from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager.manager import Boxes
from .credentials import TRAFFIC_TOKEN, Credentials
from .data_plane.gateway import BY_NAME, ENVD, INTERPRETER, TARGET
from .sandboxes import labels, lifecycle

# With no domain at all, the SDK would send a program's requests to E2B's cloud.
_NO_DOMAIN = "set-deskbox-preview-domain.invalid"


class Ports:
    """The previews' `PortPolicy` for sandboxes."""

    credential_header = TRAFFIC_TOKEN

    def __init__(self, boxes: Boxes, credentials: Credentials) -> None:
        self._boxes, self._credentials = boxes, credentials

    def domain(self, scope: Scope) -> str:
        """What follows `PORT-ID.`, for whoever made this request."""
        base = urlsplit(external_url(scope, self._boxes.settings))
        name = self._boxes.settings.preview_domain or (is_loopback(base.hostname or "") and "localhost")
        return f"{name}:{base.port}" if name and base.port else name or _NO_DOMAIN

    async def open_to_all(self, principal: Principal, box: Box) -> None:
        """Like a shared link, it ends with the token that asked for it."""
        word = {labels.TRAFFIC: self._credentials.make(principal, box, "public")}
        await box.amend({"labels": box.record.spec.labels | word})

    def opener(self, box: Box) -> Principal | None:
        return self._credentials.holder(box.record.spec.labels.get(labels.TRAFFIC, ""), box, "public")

    def takes(self, target: Target, scope: Scope) -> bool:
        if target.port not in (ENVD, INTERPRETER) or not self._sandbox(target):
            return False
        scope.update({TARGET: target, BY_NAME: True, UNPREFIXED: True})
        return True

    async def admits(self, target: Target, scope: Scope) -> str | None:
        # VS Code and the browser's debugging port are as good as a shell, so they stay the previews' to guard.
        if not (target.port.isdecimal() and (box := self._sandbox(target))):
            return None
        headers = dict(scope["headers"])
        token_id = self._token_that_admits(box, scope, headers)
        if token_id is None and COOKIE not in headers.get(b"cookie", b""):
            raise DeskboxError(
                "forbidden",
                "This sandbox's ports are private. Send its traffic_access_token as E2B-Traffic-Access-Token, "
                "or create it with allow_public_traffic.",
            )
        if token_id is not None and (box.state == "running" or box.resumes_on_use):
            browser = await chromium.SERVICE.find(box)
            return None if browser and browser.facts["port"] == target.port else token_id
        return token_id

    def _token_that_admits(self, box: Box, scope: Scope, headers: dict[bytes, bytes]) -> str | None:
        token = headers.get(TRAFFIC_TOKEN, b"").decode("latin-1")
        if principal := self._credentials.holder(token, box, "traffic") or self.opener(box):
            return principal.token_id
        if labels.TRAFFIC in box.record.spec.labels or not self._is_from_this_machine(scope, headers):
            return None
        maker = self._boxes.tokens.principal_of(box.record.token_id or "")
        return maker.token_id if maker else None

    def _sandbox(self, target: Target) -> Box | None:
        try:
            return lifecycle.get(self._boxes, OWNER, target.box_id)
        except DeskboxError:
            return None

    def _is_from_this_machine(self, scope: Scope, headers: dict[bytes, bytes]) -> bool:
        """A proxy on this machine speaks for others, and need not say so."""
        settings = self._boxes.settings
        is_fronted = settings.public_url or settings.trusted_proxies or not PROXY_HEADERS.isdisjoint(headers)
        is_local_name = headers[b"host"].lower().partition(b":")[0].endswith(b".localhost")
        return not is_fronted and is_local_name and bool(scope["client"]) and is_loopback(scope["client"][0])
