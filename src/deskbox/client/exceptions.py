"""What the SDK raises. Each has the server's stable `code`, and is also the builtin that Python has for its kind.

DeskboxError
├── InvalidRequestError (ValueError)
│   └── TooLargeError
├── UnsupportedError (NotImplementedError)
├── ForbiddenError (PermissionError)
│   └── AuthenticationError
├── NotFoundError (LookupError)
│   ├── BoxNotFoundError
│   └── PathNotFoundError (FileNotFoundError)
├── ConflictError
│   ├── AlreadyExistsError (FileExistsError)
│   ├── BoxNotRunningError
│   └── PersonInControlError
├── IsDirectoryError (IsADirectoryError), NotDirectoryError (NotADirectoryError)
├── CapacityError
├── TimedOutError (TimeoutError)
├── ServerUnavailableError (ConnectionError), OutcomeUnknownError (ConnectionError)
└── CommandError, CodeError, ScriptError
"""

import errno
from typing import TYPE_CHECKING

from ..base.errors import STATUS_OF_CODE, DeskboxError

if TYPE_CHECKING:
    from .results import CommandResult, Execution


class _SystemError(DeskboxError, OSError):
    _number: int | None = None

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.errno = self._number  # OSError took the code for it


class InvalidRequestError(DeskboxError, ValueError):
    """The arguments are wrong, and nothing was done."""


class TooLargeError(InvalidRequestError):
    """Over a cap of the call's or the server's."""


class UnsupportedError(DeskboxError, NotImplementedError):
    """This runtime or this box cannot do it."""


class ForbiddenError(_SystemError, PermissionError):
    """The token, or the box's user, may not do it."""

    _number = errno.EACCES


class AuthenticationError(ForbiddenError):
    """The server does not accept the token."""


class NotFoundError(DeskboxError, LookupError):
    """What was named is not there."""


class BoxNotFoundError(NotFoundError):
    """The box was deleted, or has expired."""


class PathNotFoundError(NotFoundError, _SystemError, FileNotFoundError):
    """The box has no such file or folder."""

    _number = errno.ENOENT


class ConflictError(DeskboxError):
    """It cannot be done as things now stand."""


class AlreadyExistsError(ConflictError, _SystemError, FileExistsError):
    """The name or path is taken."""

    _number = errno.EEXIST


class BoxNotRunningError(ConflictError):
    """The box is paused or stopped."""


class PersonInControlError(ConflictError):
    """A person has taken the box over."""


class IsDirectoryError(_SystemError, IsADirectoryError):
    """A file was wanted."""

    _number = errno.EISDIR


class NotDirectoryError(_SystemError, NotADirectoryError):
    """A folder was wanted."""

    _number = errno.ENOTDIR


class CapacityError(DeskboxError):
    """There is no room now. There may be later."""


class TimedOutError(_SystemError, TimeoutError):
    """A wait reached its deadline."""

    _number = errno.ETIMEDOUT


class ServerUnavailableError(_SystemError, ConnectionError):
    """The server could not be reached, and nothing was done."""


class OutcomeUnknownError(_SystemError, ConnectionError):
    """The connection broke, so it may or may not have been done."""


class ScriptError(DeskboxError):
    """A script in the browser threw."""


class CommandError(DeskboxError):
    """A command failed, and `check` was asked for."""

    result: "CommandResult"


class CodeError(DeskboxError):
    """Code in the interpreter raised, and `check` was asked for."""

    execution: "Execution"


_OF_CODE: dict[str, type[DeskboxError]] = {
    "too_large": TooLargeError,
    "unsupported": UnsupportedError,
    "box_not_found": BoxNotFoundError,
    "box_lost": BoxNotFoundError,
    "already_exists": AlreadyExistsError,
    "box_paused": BoxNotRunningError,
    "box_stopped": BoxNotRunningError,
    "person_in_control": PersonInControlError,
    "is_directory": IsDirectoryError,
    "not_directory": NotDirectoryError,
    "not_empty": ConflictError,
    "box_exhausted": CapacityError,
    "unschedulable": CapacityError,
    "server_unavailable": ServerUnavailableError,
    "outcome_unknown": OutcomeUnknownError,
}
_OF_STATUS: dict[int, type[DeskboxError]] = {
    400: InvalidRequestError,
    401: AuthenticationError,
    403: ForbiddenError,
    404: NotFoundError,
    409: ConflictError,
    429: CapacityError,
    501: UnsupportedError,
    504: TimedOutError,
    507: CapacityError,
}


def error_of(code: str, message: str, status: int = 500) -> DeskboxError:
    """`status` places a code that is newer than this SDK."""
    kind = _OF_CODE.get(code) or _OF_STATUS.get(STATUS_OF_CODE.get(code, status), DeskboxError)
    return kind(code, message)


def specific(error: DeskboxError, status: int = 500) -> DeskboxError:
    return error_of(error.code, error.message, status)
