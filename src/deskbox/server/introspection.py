"""The REST application and the tool catalog with no server behind them, for generating the SDK and the reference."""

from typing import Any

from fastapi import FastAPI

from ..api.mcp.tool import Catalog
from .mcp import build_catalog
from .rest import build_rest_app

# Routes and tools use the server's parts only when they are called.
_ABSENT: Any = None


def rest_app() -> FastAPI:
    """Returns the REST application. After a call of its `openapi()`, its `routes` include the lazily loaded ones."""
    return build_rest_app(_ABSENT, _ABSENT, _ABSENT, _ABSENT, _ABSENT)


def tool_catalog() -> Catalog:
    return build_catalog(_ABSENT)
