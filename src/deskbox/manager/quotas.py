"""Quotas: limits on the total size of one agent token's boxes."""

from typing import Annotated

from pydantic import Field

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.settings import Settings
from ..state.database import Store
from ..state.spec import Strict


class Quota(Strict):
    """Limits on a token's boxes, running or not. Leave a field out for the server's default. 0 is no limit."""

    boxes: Annotated[int, Field(ge=0, le=1 << 30)] | None = None
    memory_mb: Annotated[int, Field(ge=0, le=1 << 40)] | None = None
    """The sum of their memory limits."""
    cpus: Annotated[float, Field(ge=0, le=1 << 30)] | None = None
    """The sum of their CPU limits."""


class Quotas:
    def __init__(self, settings: Settings, store: Store) -> None:
        self._store = store
        self._default = Quota(boxes=settings.quota_boxes, memory_mb=settings.quota_memory_mb, cpus=settings.quota_cpus)
        self._by_token: dict[str, Quota] = {}

    async def load(self) -> None:
        await self._store.execute(
            "DELETE FROM quotas WHERE token_id NOT IN (SELECT id FROM tokens UNION VALUES ('agent'), ('no-auth'))"
        )
        rows = await self._store.execute("SELECT * FROM quotas")
        self._by_token = {row["token_id"]: Quota.model_validate_json(row["quota"]) for row in rows}

    def of(self, principal: Principal) -> dict[str, float]:
        """Returns the limits that apply to the principal, leaving out those that are 0."""
        if principal.role != "agent":
            return {}
        parts = dict(self._default) | self._by_token.get(principal.token_id, Quota()).model_dump(exclude_none=True)
        return {name: limit for name, limit in parts.items() if limit}

    async def put(self, holder: Principal, quota: Quota) -> None:
        """Sets a token's quota. Its existing boxes stay, even if they exceed it."""
        require_agent(holder.role)
        values = [holder.token_id, quota.model_dump_json(exclude_none=True)]
        await self._store.execute("INSERT OR REPLACE INTO quotas VALUES (?, ?)", values)
        self._by_token[holder.token_id] = quota


def require_agent(role: str) -> None:
    if role != "agent":
        message = "Only an agent token has a quota: the owner has none, and a box token makes no boxes."
        raise DeskboxError("invalid_request", message)
