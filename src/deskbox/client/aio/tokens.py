"""The SDK's methods for tokens."""

from typing import Literal, Unpack

from .. import models
from ..options import Quota, TokenOptions, check_options
from .resource import AsyncResource


class AsyncTokens(AsyncResource):
    """Access tokens and their quotas."""

    async def create(
        self, role: Literal["owner", "agent", "box"] | None = None, **options: Unpack[TokenOptions]
    ) -> models.NewToken:
        """Creates a token: by default a box token if `box` is given, and otherwise an agent token."""
        return await self._model(models.NewToken, "POST /v1/tokens", role=role, **check_options(TokenOptions, options))

    async def quota(self, token_id: str = "self") -> models.QuotaInfo:
        """Returns a token's quota and usage. Only the owner may ask about a token other than this client's."""
        return await self._model(models.QuotaInfo, "GET /v1/tokens/{token_id}/quota", token_id=token_id)

    async def set_quota(self, token_id: str, **quota: Unpack[Quota]) -> models.QuotaInfo:
        """Replaces an agent token's quota. Owner only."""
        return await self._model(models.QuotaInfo, "PUT /v1/tokens/{token_id}/quota", token_id=token_id, **quota)

    async def revoke(self, token_id: str) -> None:
        """Revokes a token and the tokens that it created, and closes its open requests."""
        await self._json("DELETE /v1/tokens/{token_id}", token_id=token_id)

    async def list(self) -> list[models.TokenInfo]:
        """Lists the tokens, without their secret values."""
        return await self._models(models.TokenInfo, "tokens", "GET /v1/tokens")
