"""The keys in previews' links and cookies. They are signed, not stored, so they survive a restart."""

import dataclasses
import hmac
import re
import secrets
from typing import Literal, NamedTuple

from ...base.errors import DeskboxError
from ...base.home import write_private
from ...manager.manager import BoxManager

EDITOR = "vscode"
LABEL = re.compile(rf"(?P<port>[1-9][0-9]{{0,4}}|{EDITOR})-(?P<box_id>[0-9a-f]{{12}})")
_KEY = re.compile(
    rf"(?P<claims>{LABEL.pattern}~(?P<token_id>[\w.-]+)~(?P<expiry>[0-9a-f]{{1,10}})~(?P<session>[0-9a-f]{{1,10}}))"
    r"~(?P<signature>[0-9a-f]{32})",
    re.ASCII,
)

Purpose = Literal["link", "cookie", "access", "traffic", "public"]


class Target(NamedTuple):
    """A preview's port and box. It holds the box's id, so a new box of the same name inherits no links or storage."""

    port: str
    """A number, or EDITOR."""
    box_id: str

    @property
    def label(self) -> str:
        return f"{self.port}-{self.box_id}"


@dataclasses.dataclass(frozen=True)
class Grant:
    """Access to one preview, as a key encodes it."""

    target: Target
    token_id: str
    """The token that requested the grant."""
    expires_at: int
    """When its key stops working."""
    session_expires_at: int
    """When the sessions that were started with the key end."""


class Keys:
    """Signs and verifies keys. A key is valid only for the purpose that it was signed for."""

    def __init__(self, boxes: BoxManager) -> None:
        self._boxes = boxes
        file = boxes.settings.home / "previews.key"
        if not (file.exists() and file.read_text().strip()):
            write_private(file, secrets.token_hex(32))
        self._secret = file.read_bytes()

    def issue(self, grant: Grant, purpose: Purpose) -> str:
        claims = f"{grant.target.label}~{grant.token_id}~{grant.expires_at:x}~{grant.session_expires_at:x}"
        return f"{claims}~{self._sign(claims, grant.token_id, purpose)}"

    def verify(self, key: str, purpose: Purpose) -> Grant:
        """Returns the grant in a key, or raises if the key is invalid, revoked or expired."""
        parts = _KEY.fullmatch(key)
        if not (
            parts
            and hmac.compare_digest(parts["signature"], self._sign(parts["claims"], parts["token_id"], purpose))
            and self._boxes.tokens.is_valid(parts["token_id"])
        ):
            raise DeskboxError("unauthorized", "This link is incomplete, or has been revoked. Ask for a new one.")
        target = Target(parts["port"], parts["box_id"])
        grant = Grant(target, parts["token_id"], int(parts["expiry"], 16), int(parts["session"], 16))
        if self._boxes.clock.now() >= grant.expires_at:
            raise DeskboxError("unauthorized", "This link has expired. Ask for a new one.")
        return grant

    def for_box(self, box_id: str, token_id: str, purpose: Purpose) -> str:
        """Returns a key that is valid for as long as the box and the token exist."""
        return f"{token_id}~{self._sign(f'{box_id}~{token_id}', token_id, purpose)}"

    def token_id_in(self, key: str, box_id: str, purpose: Purpose) -> str | None:
        """Returns the id of the token, perhaps revoked since, in a key from `for_box`, or None for an invalid key."""
        token_id = key.partition("~")[0]
        return token_id if key.isascii() and hmac.compare_digest(key, self.for_box(box_id, token_id, purpose)) else None

    def _sign(self, claims: str, token_id: str, purpose: Purpose) -> str:
        # A standing token keeps its id when it is replaced.
        standing = next((token for role, token in self._boxes.tokens.standing.items() if role == token_id), "")
        return hmac.digest(self._secret, f"{purpose} {claims} {standing}".encode(), "sha256")[:16].hex()
