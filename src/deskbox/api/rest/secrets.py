"""Routes for the secrets that boxes' requests can carry."""

import pydantic
from fastapi import APIRouter, Request

from ...base.errors import DeskboxError
from ...base.validation import first_problem_in_secret
from ...manager import secrets
from ...manager.secrets import SecretChange, SecretInfo
from ..routing.context import Body, boxes_of, principal_of

router = APIRouter(prefix="/v1/secrets", tags=["secrets"])

_MAX_BODY_BYTES = 1 << 20
_SECRET_BODY = {"required": True, "content": {"application/json": {"schema": SecretChange.model_json_schema()}}}


class SecretList(Body):
    secrets: list[SecretInfo]


@router.get("")
async def list_secrets(request: Request) -> SecretList:
    """List the secrets, without their values."""
    return SecretList(secrets=secrets.list_all(boxes_of(request), principal_of(request)))


@router.put("/{name}", openapi_extra={"requestBody": _SECRET_BODY})
async def put_secret(request: Request, name: str) -> SecretInfo:
    """Add or change a secret. Running boxes have it from their next command on. Owner only."""
    principal_of(request).require_owner("add or bind a secret")
    return await secrets.put(boxes_of(request), principal_of(request), name, await _read_secret(request))


@router.delete("/{name}", status_code=204)
async def delete_secret(request: Request, name: str) -> None:
    """Delete a secret, and close the connections that could use it. Owner only."""
    await secrets.remove(boxes_of(request), principal_of(request), name)


async def _read_secret(request: Request) -> SecretChange:
    """Parses the request's body. FastAPI must not do that, since its validation errors echo the input."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BODY_BYTES:
            raise DeskboxError("too_large", "A secret's request is at most 1 MiB.")
    try:
        return SecretChange.model_validate_json(body)
    except pydantic.ValidationError as error:
        problem = first_problem_in_secret(error, SecretChange.model_fields, "The body")
        raise DeskboxError("invalid_request", problem) from None
