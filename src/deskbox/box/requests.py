"""Requests to a box's guest. Abilities reach a box only through this module."""

import contextlib
from collections.abc import AsyncIterable, AsyncIterator, Callable
from typing import TypedDict, TypeVar, Unpack

import pydantic

from ..base.errors import DeskboxError
from ..guest.shared.protocol import FrameParser, GuestError, ProtocolError
from ..guest.shared.requests import PROCESS_READ, Request
from ..transport import MAX_CHANNELS, Channel, Fields, LinkLostError, unpack_message
from .audit import Audit, AuditedCommand, for_request
from .box import Box

TIMEOUT = 60
"""The default timeout of a request, in seconds."""

_MAX_STREAM_BYTES = 48 << 20

ErrorTranslator = Callable[[GuestError], DeskboxError | None]
"""Translates a guest's error for one request, or returns None to use the default translation."""

Data = bytes | AsyncIterable[bytes]

_Model = TypeVar("_Model", bound=pydantic.BaseModel)

# The guest is untrusted, so it can choose only among these error codes.
_DEFAULT_ERRORS = {
    "invalid": ("invalid_request", "{}."),
    "too_large": ("too_large", "{}."),
    "timeout": ("timeout", "{}."),
    "no_user": ("user_not_found", "{}. Add it first, or leave the user out."),
    "one_user": ("unsupported", "This box has only one user, {}. Leave the user out."),
    "no_space": ("disk_full", "The box's disk is full. Delete some files."),
    "unsupported": ("unsupported", "The box was started by an older release ({}). Stop it and start it again."),
    "no_resources": ("box_exhausted", "The box is out of memory or processes ({}). End a command, or restart the box."),
    "too_many_requests": ("too_many_commands", f"The box has {MAX_CHANNELS} requests open. Wait for some to end."),
}


class Reply(pydantic.BaseModel):
    """The base class of the models that validate a guest's replies."""

    # Bounding text also refuses a lone surrogate, which would otherwise fail later, far from its cause.
    model_config = pydantic.ConfigDict(str_max_length=1 << 16, allow_inf_nan=False, use_attribute_docstrings=True)


class Options(TypedDict, total=False):
    """The keyword arguments of `open_request`, for the functions that pass them on."""

    audit: Audit | None
    timeout: float | None
    explain: ErrorTranslator | None
    background: bool


class _MalformedError(Exception):
    pass


def checked(model: type[_Model], fields: Fields) -> _Model:
    """Validates a guest's reply. Call it inside `open_request`, which stops a box whose reply is malformed."""
    try:
        return model.model_validate(fields)
    except ValueError:
        raise _MalformedError from None


async def checked_stream(model: type[_Model], channel: Channel, limit: int) -> list[_Model]:
    """Validates a stream that has one message in each frame, and at most `limit` of them."""
    parser, found, size = FrameParser(), list[_Model](), 0
    try:
        while data := await channel.receive():
            if (size := size + len(data)) > _MAX_STREAM_BYTES:
                raise DeskboxError("too_large", f"That is over {_MAX_STREAM_BYTES >> 20} MiB. Ask for fewer entries.")
            found += (checked(model, unpack_message(payload)[0]) for _, _, payload in parser.feed(data))
            if len(found) > limit:
                raise _MalformedError
    except ProtocolError:
        raise _MalformedError from None
    return found


@contextlib.asynccontextmanager
async def open_request(
    box: Box,
    request: Request,
    *,
    audit: Audit | None = None,
    timeout: float | None = TIMEOUT,
    explain: ErrorTranslator | None = None,
    background: bool = False,
) -> AsyncIterator[Channel]:
    """Opens a request to the guest. Any failure in the box or on the way there is raised as a DeskboxError.

    A `background` request neither starts the box nor counts as a use of it.
    A request that changes the box must have `audit`. Its event is recorded, after the automatic snapshot.
    """
    entry = for_request(box, request, audit)
    async with entry or contextlib.nullcontext():
        try:
            try:
                link = await (box.background_link() if background else box.link())
            except (OSError, GuestError) as error:
                raise LinkLostError from error
            with contextlib.nullcontext() if background else box.in_use(), link.open(request, timeout) as channel:
                try:
                    yield channel
                    if entry:
                        entry.add_reply((await channel.result())[0])
                except _MalformedError:
                    link.reject("an answer of the wrong shape")
                    raise LinkLostError from None
        except GuestError as guest_error:
            raise (explain and explain(guest_error)) or _default_error(guest_error) from None
        except LinkLostError:
            raise await _connection_lost(box) from None
        except TimeoutError:
            if box.state != "running":
                raise box.unusable() from None
            message = (
                f"Box {box.name!r} did not answer in time, so this may or may not have happened. Check, or restart it."
            )
            raise DeskboxError("timeout", message) from None
    if isinstance(entry, AuditedCommand) and not entry.has_ended:
        box.tasks.spawn(_record_exit(entry))


async def _record_exit(command: AuditedCommand) -> None:
    """Records the exit of a background command. It neither polls nor keeps the box from being idle."""
    read = PROCESS_READ(id=command.facts["process"], offsets=(0, 0), limit=0, wait=None, eager=False)
    try:
        async with open_request(command.box, read, timeout=None, background=True) as channel:
            command.add_reply((await channel.result())[0])
    except DeskboxError as error:
        outlives_server = command.box.tasks.closing and command.box.state == "running"
        if not outlives_server:
            command.record(error)
    else:
        command.record()


async def call(
    box: Box, request: Request, model: type[_Model], data: Data | None = None, **options: Unpack[Options]
) -> _Model:
    """Sends a request, with `data` as its stream, and returns its validated reply."""
    async with open_request(box, request, **options) as channel:
        if isinstance(data, bytes):
            await channel.send(data)
        elif data is not None:
            async for chunk in data:
                await channel.send(chunk)
        if data is not None:
            channel.end()
        return checked(model, (await channel.result())[0])


async def home_of(box: Box) -> str:
    """Returns the home directory of the box's user, which only the guest knows."""
    try:
        await box.link()
        return box.guest.home if box.guest else "/"
    except (OSError, GuestError, LinkLostError):
        raise await _connection_lost(box) from None


def _default_error(guest_error: GuestError) -> DeskboxError:
    code, template = _DEFAULT_ERRORS.get(guest_error.code, ("guest_failed", "The box could not do it: {}. Try again."))
    text = template.format(guest_error)
    return DeskboxError(code, text[0].upper() + text[1:])


async def _connection_lost(box: Box) -> DeskboxError:
    await box.settled(timeout=2)
    unknown = "What was under way may or may not have been done."
    if box.state == "running":
        return DeskboxError(
            "outcome_unknown", f"The connection to box {box.name!r} broke. {unknown} Check before you repeat it."
        )
    error = box.unusable()
    return DeskboxError(error.code, f"{error} {unknown}")
