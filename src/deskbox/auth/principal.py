"""Principals: who a caller is, and the permission checks that every API shares."""

import dataclasses
from typing import Literal

from ..base.errors import DeskboxError
from ..state.records import BoxRecord
from ..state.spec import ACCOUNTS_BOX

Role = Literal["owner", "agent", "box"]


@dataclasses.dataclass(frozen=True)
class Principal:
    role: Role
    token_id: str
    box_id: str | None = None
    """The only box that the principal may use, when its role is `box`."""
    accounts: tuple[str, ...] | None = None
    """The accounts that the principal may use. None means all of them."""

    def may_use(self, box: BoxRecord) -> bool:
        """Whether the principal may use the box. Agents may not use the accounts box, which holds sign-ins."""
        if self.role == "box":
            return self.box_id == box.id
        return self.role == "owner" or box.name != ACCOUNTS_BOX

    def narrowed_to(self, box_id: str) -> "Principal":
        return dataclasses.replace(self, role="box", box_id=box_id)

    def may_use_account(self, account: str) -> bool:
        return self.accounts is None or account in self.accounts

    def require_account(self, account: str) -> None:
        if not self.may_use_account(account):
            message = f"This token may not use {account}. The owner can make one with `--account {account}`."
            raise DeskboxError("forbidden", message)

    def require_owner(self, action: str) -> None:
        if self.role != "owner":
            raise DeskboxError("forbidden", f"Only the owner can {action}. Ask the person who runs Deskbox to do it.")

    def require_all_boxes(self, action: str) -> None:
        if self.role == "box":
            raise DeskboxError("forbidden", f"This connection is for one box, so it cannot {action}. Use that box.")


OWNER = Principal("owner", "owner")
TOKENLESS = Principal("agent", "no-auth")
