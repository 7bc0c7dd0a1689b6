"""A sandbox's own tokens. They are signed and not stored, so they outlast a restart and end with the API key."""

import base64
import collections
import hashlib
import hmac
from urllib.parse import parse_qsl

from ...api.previews.keys import Keys, Use
from ...auth.principal import OWNER, TOKENLESS, Principal
from ...base.errors import DeskboxError
from ...box.box import Box
from ...manager.manager import Boxes
from .sandboxes import labels

TRAFFIC_TOKEN = b"e2b-traffic-access-token"
_OPERATIONS = {"GET": "read", "HEAD": "read", "POST": "write"}


class Credentials:
    def __init__(self, boxes: Boxes) -> None:
        self._boxes, self._keys = boxes, Keys(boxes)

    def make(self, principal: Principal, box: Box, use: Use) -> str:
        return self._keys.for_box(box.record.id, principal.token_id, use)

    def holder(self, token: str, box: Box, use: Use) -> Principal | None:
        """Whoever it was given to, for that box alone."""
        token_id = self._keys.token_behind(token, box.record.id, use)
        principal = self._boxes.tokens.principal_of(token_id) if token_id else None
        return principal.narrowed_to(box.record.id) if principal and principal.may_use(box.record) else None

    def signer(self, method: str, query: bytes, only: Box | None) -> Principal:
        """A signed URL names neither its sandbox nor its token, so each that could have made it is tried."""
        pairs = parse_qsl(query.decode(errors="replace"), keep_blank_values=True)
        given = dict(pairs)
        until = given.get("signature_expiration")
        before = f"{given.get('path', '')}:{_OPERATIONS.get(method)}:{given.get('username', '')}:"
        after, signature = "" if until is None else f":{until}", given.get("signature", "").encode()
        by_box = collections.defaultdict[str | None, list[str]](list, {None: [TOKENLESS.token_id]})
        for info in self._boxes.tokens.list(OWNER):
            by_box[info.box_id].append(info.id)
        # With a name twice, or a colon in the user, the signed text could be read as other values.
        is_plain = len(given) == len(pairs) and ":" not in given.get("username", "") and method in _OPERATIONS
        for box in filter(labels.is_sandbox, [only] if only else self._boxes.list(OWNER)) if is_plain else ():
            for token_id in (*by_box[None], *by_box[box.record.id]):
                token = self._keys.for_box(box.record.id, token_id, "access")
                digest = base64.b64encode(hashlib.sha256(f"{before}{token}{after}".encode()).digest())
                if hmac.compare_digest(b"v1_" + digest.rstrip(b"="), signature) and (
                    principal := self.holder(token, box, "access")
                ):
                    self._require_unexpired(until)
                    return principal
        raise DeskboxError("unauthorized", "This URL's signature fits no sandbox. Use it unchanged, or make another.")

    def _require_unexpired(self, until: str | None) -> None:
        if until is not None and not (until.isdecimal() and float(until) >= self._boxes.clock.now()):
            raise DeskboxError("unauthorized", "This URL's signature is already expired. Make another.")
