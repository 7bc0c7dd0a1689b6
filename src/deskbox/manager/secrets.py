"""Adding, binding and removing secrets. Only the owner can do so, and no API returns a value."""

import asyncio
import re
from collections.abc import Callable, Mapping
from secrets import token_hex

from pydantic import Field

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..state.sign_in import StoredSignIn
from ..state.spec import DEFAULT_BOX, Documented, Label, StrictModel
from ..state.vault import EVERY_BOX, WRITE_KEY, HeaderNames, Hosts, StoredSecret, Username, Value, Variables, binding_of
from .manager import BoxManager

_MAX_SECRETS = 100
_PUBLIC_FIELDS = {"hosts", "env", "headers"}

_Decide = Callable[[StoredSecret | None], StoredSecret | None]


class SecretChange(StrictModel):
    """A field that is left out keeps its value. A new secret needs `value` and `hosts`."""

    value: Value | None = Field(default=None, repr=False)
    hosts: Hosts | None = None
    """Names or `*.name`, with `:port` unless that is 443."""
    env: Variables | None = None
    """The environment variables that hold its placeholder. Default: its name in upper case."""
    boxes: list[Label] | None = Field(default=None, max_length=2000)
    """Names or ids; `*` is every box that the owner makes. Default: the default box."""
    headers: HeaderNames | None = None
    """The only headers that take the value. Default: those that are named like credentials."""
    username: Username | None = None
    """The user name that git signs in with."""


class SecretInfo(Documented):
    name: str
    hosts: list[str]
    env: list[str]
    boxes: list[str]
    headers: list[str]


def list_all(boxes: BoxManager, principal: Principal) -> list[SecretInfo]:
    """Lists the secrets. Anyone but the owner sees only those that are bound to their boxes."""
    usable = [box.record for box in boxes.list(principal)]
    return [
        SecretInfo(name=name, boxes=_box_names(boxes, principal, secret), **secret.model_dump(include=_PUBLIC_FIELDS))
        for name, secret in sorted(boxes.vault.all.items())
        if principal.role == "owner" or any(map(secret.is_bound_to, usable))
    ]


async def put(boxes: BoxManager, principal: Principal, name: str, change: SecretChange) -> SecretInfo:
    principal.require_owner("add or bind a secret")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,47}", name):
        raise DeskboxError("invalid_request", "A secret's name is up to 48 letters, digits, - and _, from a letter on.")
    if any(host.partition(":")[0] == "localhost" for host in change.hosts or ()):
        message = "A secret cannot be for localhost: traffic to a host port is relayed unread. Use the service's name."
        raise DeskboxError("invalid_request", message)
    given = change.model_dump(exclude_none=True)
    if (old := boxes.vault.all.get(name)) and old.sign_in and given.keys() - {"boxes"}:
        message = f"{name!r} is an agent's sign-in, of which only the boxes can be changed. Choose another name."
        raise DeskboxError("invalid_request", message)
    if change.boxes is not None:
        given["boxes"] = list(dict.fromkeys([await _binding(boxes, principal, each) for each in change.boxes]))
    await boxes.tasks.run_shielded(_change(boxes, principal, name, lambda old: _merged(name, old, given)))
    return next(info for info in list_all(boxes, principal) if info.name == name)


async def put_sign_in(boxes: BoxManager, principal: Principal, name: str, token: str, sign_in: StoredSignIn) -> None:
    """Stores a sign-in. One that replaces another keeps its boxes and its placeholder, so their agents go on."""
    principal.require_owner("sign in")
    given = {"value": token, "hosts": sign_in.hosts, "env": [], "headers": ["authorization"], "sign_in": sign_in}

    def decide(old: StoredSecret | None) -> StoredSecret:
        if old and not old.sign_in:
            message = f"Another secret has the name {name!r}. Remove it with `deskbox secret rm {name}`."
            raise DeskboxError("already_exists", message)
        return _merged(name, old, given | {"boxes": old.boxes if old else []})

    await boxes.tasks.run_shielded(_change(boxes, principal, name, decide))


async def lend_sign_in(boxes: BoxManager, principal: Principal, name: str, box: Box, urls: list[str]) -> None:
    """Binds a sign-in to one more box, forgets its boxes that are gone, and sets the URLs that it is for."""
    principal.require_owner("bind a sign-in")
    binding = await _binding(boxes, principal, box.record.id)

    def decide(old: StoredSecret | None) -> StoredSecret | None:
        if not (old and old.sign_in):
            return old
        existing = {EVERY_BOX, *(binding_of(each.record) for each in boxes.list(principal))}
        bindings = [each for each in old.boxes if each in existing] + ([] if old.is_bound_to(box.record) else [binding])
        sign_in = old.sign_in.model_copy(update={"urls": urls})
        return _merged(name, old, {"boxes": bindings, "hosts": sign_in.hosts, "sign_in": sign_in})

    old = boxes.vault.all.get(name)
    if old and old.sign_in and not (old.is_bound_to(box.record) and old.sign_in.urls == urls):
        await boxes.tasks.run_shielded(_change(boxes, principal, name, decide))


async def remove(boxes: BoxManager, principal: Principal, name: str) -> None:
    principal.require_owner("remove a secret")
    await boxes.tasks.run_shielded(_change(boxes, principal, name, lambda _: None))


async def _change(boxes: BoxManager, principal: Principal, name: str, decide: _Decide) -> None:
    vault = boxes.vault
    async with vault.lock:
        old, others = vault.all.get(name), {key: secret for key, secret in vault.all.items() if key != name}
        if (new := decide(old)) is None and old is None:
            raise DeskboxError("not_found", f"There is no secret {name[:48]!r}. `deskbox secret ls` lists them.")
        if new and len(others) >= _MAX_SECRETS:
            raise DeskboxError("too_large", f"There can be {_MAX_SECRETS} secrets. Remove one.")
        await vault.replace(others | ({name: new} if new else {}), boxes.store.writer)
    waits = []
    for box in boxes.list(principal):
        had, has = (bool(secret and secret.is_bound_to(box.record)) for secret in (old, new))
        if had or has:
            boxes.timeline.record(box.record, principal, "secret", name=name, bound=has)
            applying = boxes.tasks.spawn(apply_to(box), quiet=True)
            if box.instance:  # a box that is starting may be waiting for a pull
                waits.append(applying)
    await asyncio.gather(*waits)
    await boxes.store.writer.confirm(WRITE_KEY)


async def apply_to(box: Box) -> None:
    try:
        await box.reconfigure(dict)
    except DeskboxError:
        if box.state != "gone":
            raise


def _merged(name: str, old: StoredSecret | None, given: Mapping[str, object]) -> StoredSecret:
    if old:
        return StoredSecret.model_validate({**old.model_dump(), **given})
    if not given.keys() >= {"value", "hosts"}:
        raise DeskboxError("invalid_request", f"There is no secret {name!r} yet, so give its value and its hosts.")
    variable = name.upper().replace("-", "_")
    defaults = {"placeholder": f"deskbox_{token_hex(16)}", "env": [variable], "boxes": [DEFAULT_BOX]}
    return StoredSecret.model_validate({**defaults, **given})


async def _binding(boxes: BoxManager, principal: Principal, reference: str) -> str:
    if reference == EVERY_BOX:
        return reference
    record = boxes.get(principal, reference).record
    if not (await boxes.runtime(record.runtime)).capabilities.egress:
        raise DeskboxError("unsupported", f"The {record.runtime} runtime cannot keep a secret from a box. Use another.")
    return binding_of(record)


def _box_names(boxes: BoxManager, principal: Principal, secret: StoredSecret) -> list[str]:
    bindings = set(secret.boxes)
    named = [box.name for box in boxes.list(principal) if {box.record.id, binding_of(box.record)} & bindings]
    return [EVERY_BOX, *named] if EVERY_BOX in bindings else named
