"""A sandbox's own tokens. They are signed, not stored, so they survive a restart and expire with the API key."""

import base64
import collections
import hashlib
import hmac
from urllib.parse import parse_qsl

from ...api.previews.keys import Keys, Purpose
from ...auth.principal import OWNER, TOKENLESS, Principal
from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager.manager import BoxManager
from .sandboxes import labels

TRAFFIC_TOKEN = b"e2b-traffic-access-token"
_OPERATIONS = {"GET": "read", "HEAD": "read", "POST": "write"}


class Credentials:
    def __init__(self, boxes: BoxManager) -> None:
        self._boxes, self._keys = boxes, Keys(boxes)

    def issue(self, principal: Principal, box: Box, purpose: Purpose) -> str:
        return self._keys.for_box(box.record.id, principal.token_id, purpose)

    def holder(self, token: str, box: Box, purpose: Purpose) -> Principal | None:
        """Returns the principal that a sandbox token was issued to, narrowed to that box, or None if it is invalid."""
        token_id = self._keys.token_id_in(token, box.record.id, purpose)
        principal = self._boxes.tokens.principal_of(token_id) if token_id else None
        return principal.narrowed_to(box.record.id) if principal and principal.may_use(box.record) else None

    def signer(self, method: str, query: bytes, only: Box | None) -> Principal:
        """Returns the principal that signed a URL."""
        # The URL names neither its sandbox nor its token, so every candidate is tried.
        pairs = parse_qsl(query.decode(errors="replace"), keep_blank_values=True)
        parameters = dict(pairs)
        expiration = parameters.get("signature_expiration")
        prefix = f"{parameters.get('path', '')}:{_OPERATIONS.get(method)}:{parameters.get('username', '')}:"
        suffix, signature = "" if expiration is None else f":{expiration}", parameters.get("signature", "").encode()
        by_box = collections.defaultdict[str | None, list[str]](list, {None: [TOKENLESS.token_id]})
        for info in self._boxes.tokens.list(OWNER):
            by_box[info.box_id].append(info.id)
        # With a name twice, or a colon in the user, the signed text could be read as other values.
        has_repeats, has_colon = len(parameters) < len(pairs), ":" in parameters.get("username", "")
        is_unambiguous = method in _OPERATIONS and not (has_repeats or has_colon)
        for box in filter(labels.is_sandbox, [only] if only else self._boxes.list(OWNER)) if is_unambiguous else ():
            for token_id in (*by_box[None], *by_box[box.record.id]):
                token = self._keys.for_box(box.record.id, token_id, "access")
                digest = base64.b64encode(hashlib.sha256(f"{prefix}{token}{suffix}".encode()).digest())
                is_match = hmac.compare_digest(b"v1_" + digest.rstrip(b"="), signature)
                if is_match and (principal := self.holder(token, box, "access")):
                    self._require_unexpired(expiration)
                    return principal
        raise DeskboxError("unauthorized", "This URL's signature fits no sandbox. Use it unchanged, or make another.")

    def _require_unexpired(self, expiration: str | None) -> None:
        if expiration is not None and not (expiration.isdecimal() and float(expiration) >= self._boxes.clock.now()):
            raise DeskboxError("unauthorized", "This URL's signature is already expired. Make another.")
