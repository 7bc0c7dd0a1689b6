# Generated from ../aio/secrets.py by scripts/generate_sdk.py. Do not edit.
from collections.abc import Sequence

from .. import models
from .resource import Resource


class Secrets(Resource):
    """Credentials that the server adds to a box's requests, and that the box cannot read."""

    def set(
        self,
        name: str,
        value: str | None = None,
        *,
        hosts: Sequence[str] | None = None,
        boxes: Sequence[str] | None = None,
        env: Sequence[str] | None = None,
        headers: Sequence[str] | None = None,
        username: str | None = None,
    ) -> models.SecretInfo:
        """Creates or updates a secret. A new one needs `value` and `hosts`. Owner only.

        An argument that is left out stays as it was. `boxes` are names or ids, or `*` for all that the owner creates;
        by default it is the default box.
        """
        return self._model(
            models.SecretInfo,
            "PUT /v1/secrets/{name}",
            name=name,
            value=value,
            hosts=hosts,
            boxes=boxes,
            env=env,
            headers=headers,
            username=username,
        )

    def delete(self, name: str) -> None:
        self._json("DELETE /v1/secrets/{name}", name=name)

    def list(self) -> list[models.SecretInfo]:
        """Lists the secrets, without their values."""
        return self._models(models.SecretInfo, "secrets", "GET /v1/secrets")
