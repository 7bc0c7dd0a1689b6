# Generated from ../aio/secrets.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for secrets."""

from typing import Unpack

from .. import models
from ..options import SecretOptions, check_options
from .resource import Resource


class Secrets(Resource):
    """Credentials that the server adds to a box's requests, and that the box cannot read."""

    def set(self, name: str, value: str | None = None, **options: Unpack[SecretOptions]) -> models.SecretInfo:
        """Creates or updates a secret. A new one needs `value` and `hosts`. Owner only.

        An argument that is left out stays as it was. `boxes` are names or ids, or `*` for all that the owner creates;
        by default it is the default box.
        """
        check_options(SecretOptions, options)
        return self._model(models.SecretInfo, "PUT /v1/secrets/{name}", name=name, value=value, **options)

    def delete(self, name: str) -> None:
        self._json("DELETE /v1/secrets/{name}", name=name)

    def list(self) -> list[models.SecretInfo]:
        """Lists the secrets, without their values."""
        return self._models(models.SecretInfo, "secrets", "GET /v1/secrets")
