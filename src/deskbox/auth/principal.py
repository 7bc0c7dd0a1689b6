"""Principals: who a caller is, and the permission checks that every API shares."""

import dataclasses
from typing import Literal

from ..base.errors import DeskboxError
from ..state.records import BoxRecord
from ..state.spec import ACCOUNTS_BOX, DEFAULT_BOX

Role = Literal["owner", "agent", "box"]


@dataclasses.dataclass(frozen=True)
class Principal:
    role: Role
    token_id: str
    box_id: str | None = None
    """The only box that the principal may use, when its role is `box`."""
    accounts: tuple[str, ...] | None = None
    """The accounts that the principal may use. None means all of them."""
    token_role: Role | None = None
    """The role of the token itself, if the principal has been given a lesser one."""

    @property
    def is_person(self) -> bool:
        return self.role == "owner"

    @property
    def agent_id(self) -> str | None:
        """The agent token that limits which boxes the principal reaches: its own, or the one that created it."""
        role = self.token_role or self.role
        if role == "box":
            return self.token_id.rpartition(".")[0] or None
        return self.token_id if role == "agent" else None

    def may_use(self, box: BoxRecord) -> bool:
        if box.is_replaced:
            return self.is_person
        return self.reaches(box.id, box.name, box.token_id, is_shared=box.spec.shared)

    def reaches(self, box_id: str | None, name: str | None, creator: str | None, *, is_shared: bool = False) -> bool:
        """Whether the principal may use a box, or what a deleted box left. `creator` is a token's id."""
        if self.is_person:
            return True
        if name == ACCOUNTS_BOX or self.box_id not in (None, box_id):  # the accounts box holds the sign-ins
            return False
        return self.agent_id in (None, creator) or is_shared or name == DEFAULT_BOX

    def is_or_created(self, token_id: str) -> bool:
        return f"{token_id}.".startswith(f"{self.token_id}.")

    def narrowed_to(self, box_id: str) -> "Principal":
        return dataclasses.replace(self, role="box", box_id=box_id, token_role=self.token_role or self.role)

    def as_agent(self) -> "Principal":
        """Returns the principal with at most an agent's rights. An owner's token still reaches the owner's boxes."""
        return dataclasses.replace(self, role="agent", token_role="owner") if self.is_person else self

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
            message = f"This connection is for one box, so it cannot {action}. Work in that box, or ask the owner."
            raise DeskboxError("forbidden", message)


OWNER = Principal("owner", "owner")
TOKENLESS = Principal("agent", "no-auth")
