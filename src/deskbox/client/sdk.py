"""The SDK's public names, which `deskbox` exports."""

from . import models
from .aio.box import AsyncBox
from .aio.client import AsyncClient
from .aio.shell import AsyncOutputStream, AsyncProcess
from .aio.terminal import AsyncTerminal
from .exceptions import (
    AlreadyExistsError,
    AuthenticationError,
    BoxNotFoundError,
    BoxNotRunningError,
    CapacityError,
    ConflictError,
    ForbiddenError,
    InvalidRequestError,
    IsDirectoryError,
    NotDirectoryError,
    NotFoundError,
    OutcomeUnknownError,
    PathNotFoundError,
    PersonInControlError,
    ScriptError,
    ServerUnavailableError,
    TimedOutError,
    TooLargeError,
    UnsupportedError,
)
from .options import BoxOptions, Limits, Mount, Volume
from .results import (
    CodeError,
    CodeResult,
    CommandError,
    CommandResult,
    ContextInfo,
    Execution,
    FileChange,
    Image,
    Output,
    Progress,
    Table,
)
from .sandbox import SandboxClient
from .sync.box import Box
from .sync.client import Client
from .sync.shell import OutputStream, Process
from .sync.terminal import Terminal

__all__ = [
    "AlreadyExistsError",
    "AsyncBox",
    "AsyncClient",
    "AsyncOutputStream",
    "AsyncProcess",
    "AsyncTerminal",
    "AuthenticationError",
    "Box",
    "BoxNotFoundError",
    "BoxNotRunningError",
    "BoxOptions",
    "CapacityError",
    "Client",
    "CodeError",
    "CodeResult",
    "CommandError",
    "CommandResult",
    "ConflictError",
    "ContextInfo",
    "Execution",
    "FileChange",
    "ForbiddenError",
    "Image",
    "InvalidRequestError",
    "IsDirectoryError",
    "Limits",
    "Mount",
    "NotDirectoryError",
    "NotFoundError",
    "OutcomeUnknownError",
    "Output",
    "OutputStream",
    "PathNotFoundError",
    "PersonInControlError",
    "Process",
    "Progress",
    "SandboxClient",
    "ScriptError",
    "ServerUnavailableError",
    "Table",
    "Terminal",
    "TimedOutError",
    "TooLargeError",
    "UnsupportedError",
    "Volume",
    "models",
]
