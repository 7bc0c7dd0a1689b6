"""The SDK's exceptions. Each has the server's stable `code`, and also inherits from the matching builtin, if any.

CommandError and CodeError are in results.py, beside the results that they carry.
"""

import errno

from ..base.errors import STATUS_OF_CODE, DeskboxError


class _SystemError(DeskboxError, OSError):
    """The base of the errors that are also an OSError, with an `errno`."""

    _errno: int | None = None

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.errno = self._errno  # OSError took the first argument, the code, for the errno


class InvalidRequestError(DeskboxError, ValueError):
    """The arguments are wrong, and nothing was done."""


class TooLargeError(InvalidRequestError):
    """Something is over a size limit of the call or of the server."""


class UnsupportedError(DeskboxError, NotImplementedError):
    """The runtime or the box does not support the operation."""


class ForbiddenError(_SystemError, PermissionError):
    """The token, or the box's user, lacks the permission."""

    _errno = errno.EACCES


class AuthenticationError(ForbiddenError):
    """The server does not accept the token."""


class NotFoundError(DeskboxError, LookupError):
    """The named resource does not exist."""


class BoxNotFoundError(NotFoundError):
    """The box was deleted, or has expired."""


class PathNotFoundError(NotFoundError, _SystemError, FileNotFoundError):
    """The box has no such file or folder."""

    _errno = errno.ENOENT


class ConflictError(DeskboxError):
    """The operation is not possible in the current state."""


class AlreadyExistsError(ConflictError, _SystemError, FileExistsError):
    """The name or path is taken."""

    _errno = errno.EEXIST


class BoxNotRunningError(ConflictError):
    """The box is paused or stopped."""


class PersonInControlError(ConflictError):
    """A person has taken the box over."""


class IsDirectoryError(_SystemError, IsADirectoryError):
    """The path is a folder, and the call needs a file."""

    _errno = errno.EISDIR


class NotDirectoryError(_SystemError, NotADirectoryError):
    """The path is not a folder, and the call needs one."""

    _errno = errno.ENOTDIR


class CapacityError(DeskboxError):
    """The server or the token's quota has no capacity now. A later try may succeed."""


class TimedOutError(_SystemError, TimeoutError):
    """A wait reached its deadline."""

    _errno = errno.ETIMEDOUT


class ServerUnavailableError(_SystemError, ConnectionError):
    """The server could not be reached, and nothing was done."""


class OutcomeUnknownError(_SystemError, ConnectionError):
    """The connection broke, so the operation may or may not have been done."""


class ScriptError(DeskboxError):
    """A script in the browser threw an exception."""


_CLASS_OF_CODE: dict[str, type[DeskboxError]] = {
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
_CLASS_OF_STATUS: dict[int, type[DeskboxError]] = {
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
    """Returns the exception for an error code. The HTTP `status` classifies a code that is newer than this SDK."""
    error_class = _CLASS_OF_CODE.get(code) or _CLASS_OF_STATUS.get(STATUS_OF_CODE.get(code, status), DeskboxError)
    return error_class(code, message)


def to_sdk_error(error: DeskboxError, status: int = 500) -> DeskboxError:
    """Returns a plain DeskboxError as the subclass for its code."""
    return error_of(error.code, error.message, status)
