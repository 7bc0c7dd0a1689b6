"""The keys in previews' links and cookies. They are signed, not stored, so they outlast a restart."""

import dataclasses
import hmac
import re
import secrets
from typing import Literal, NamedTuple

from ...base.errors import DeskboxError
from ...base.home import write_private
from ...manager.manager import Boxes

EDITOR = "vscode"
LABEL = re.compile(rf"(?P<port>[1-9][0-9]{{0,4}}|{EDITOR})-(?P<box_id>[0-9a-f]{{12}})")
_KEY = re.compile(
    rf"(?P<claims>{LABEL.pattern}~(?P<token_id>[\w.-]+)~(?P<until>[0-9a-f]{{1,10}})~(?P<stay>[0-9a-f]{{1,10}}))"
    r"~(?P<signature>[0-9a-f]{32})",
    re.ASCII,
)
_MOST_REMEMBERED = 4096

Use = Literal["link", "cookie", "access", "traffic", "public"]


class Target(NamedTuple):
    """By the box's id, so that a new box of the same name gets neither the links nor what a browser stored."""

    port: str
    """A number, or EDITOR."""
    box_id: str

    @property
    def label(self) -> str:
        return f"{self.port}-{self.box_id}"


@dataclasses.dataclass(frozen=True)
class Grant:
    target: Target
    token_id: str
    """The token that asked for it."""
    until: int
    """When its key stops working."""
    stay: int
    """When those who came in with it must leave."""


class Keys:
    def __init__(self, boxes: Boxes) -> None:
        self._boxes = boxes
        self._checked: dict[tuple[str, Use], Grant] = {}
        file = boxes.settings.home / "previews.key"
        if not (file.exists() and file.read_text().strip()):
            write_private(file, secrets.token_hex(32))
        self._secret = file.read_bytes()
        boxes.tokens.on_revoke.append(lambda _: self._checked.clear())

    def make(self, grant: Grant, use: Use) -> str:
        claims = f"{grant.target.label}~{grant.token_id}~{grant.until:x}~{grant.stay:x}"
        return f"{claims}~{self._sign(claims, grant.token_id, use)}"

    def check(self, key: str, use: Use) -> Grant:
        grant = self._checked.get((key, use))
        if grant is None:
            if len(self._checked) >= _MOST_REMEMBERED:
                self._checked.clear()
            grant = self._checked[key, use] = self._read(key, use)
        if self._boxes.clock.now() >= grant.until:
            raise DeskboxError("unauthorized", "This link has expired. Ask for a new one.")
        return grant

    def for_box(self, box_id: str, token_id: str, use: Use) -> str:
        """A key that lasts as long as the box and the token do."""
        return f"{token_id}~{self._sign(f'{box_id}~{token_id}', token_id, use)}"

    def token_behind(self, key: str, box_id: str, use: Use) -> str | None:
        """The id in a key that `for_box` made. That token may have ended since."""
        token_id = key.partition("~")[0]
        return token_id if key.isascii() and hmac.compare_digest(key, self.for_box(box_id, token_id, use)) else None

    def _read(self, key: str, use: Use) -> Grant:
        parts = _KEY.fullmatch(key)
        if not (
            parts
            and hmac.compare_digest(parts["signature"], self._sign(parts["claims"], parts["token_id"], use))
            and self._boxes.tokens.is_in_force(parts["token_id"])
        ):
            raise DeskboxError("unauthorized", "This link is incomplete, or has been revoked. Ask for a new one.")
        target = Target(parts["port"], parts["box_id"])
        return Grant(target, parts["token_id"], int(parts["until"], 16), int(parts["stay"], 16))

    def _sign(self, claims: str, token_id: str, use: Use) -> str:
        # A standing token keeps its id when it is replaced.
        standing = next((token for role, token in self._boxes.tokens.standing.items() if role == token_id), "")
        return hmac.digest(self._secret, f"{use} {claims} {standing}".encode(), "sha256")[:16].hex()
