# Generated from ../aio/tokens.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for tokens."""

from typing import Literal, Unpack

from .. import models
from ..options import Quota, TokenOptions, check_options
from .resource import Resource


class Tokens(Resource):
    """Access tokens and their quotas."""

    def create(
        self, role: Literal["owner", "agent", "box"] | None = None, **options: Unpack[TokenOptions]
    ) -> models.NewToken:
        """Creates a token: by default a box token if `box` is given, and otherwise an agent token."""
        return self._model(models.NewToken, "POST /v1/tokens", role=role, **check_options(TokenOptions, options))

    def quota(self, token_id: str = "self") -> models.QuotaInfo:
        """Returns a token's quota and usage. Only the owner may ask about a token other than this client's."""
        return self._model(models.QuotaInfo, "GET /v1/tokens/{token_id}/quota", token_id=token_id)

    def set_quota(self, token_id: str, **quota: Unpack[Quota]) -> models.QuotaInfo:
        """Replaces an agent token's quota. Owner only."""
        return self._model(models.QuotaInfo, "PUT /v1/tokens/{token_id}/quota", token_id=token_id, **quota)

    def revoke(self, token_id: str) -> None:
        """Revokes a token and the tokens that it created, and closes its open requests."""
        self._json("DELETE /v1/tokens/{token_id}", token_id=token_id)

    def list(self) -> list[models.TokenInfo]:
        """Lists the tokens, without their secret values."""
        return self._models(models.TokenInfo, "tokens", "GET /v1/tokens")
