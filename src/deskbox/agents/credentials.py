"""An agent's credentials file: taking the tokens from one after a login, and giving boxes one with placeholders."""

import asyncio
import copy
import dataclasses
import functools
import re
from collections.abc import Sequence

from pydantic import JsonValue

from ..auth.principal import Principal
from ..box.box import Box
from ..manager import secrets
from ..manager.manager import BoxManager
from ..state.sign_in import StoredSignIn, placeholder_for, refresh_placeholder, without_signature
from ..state.vault import StoredSecret
from . import documents, files
from .box_home import BoxHome
from .definitions import Agent, SignIn
from .documents import Document

_REFRESH_PLACEHOLDER = re.compile(refresh_placeholder("deskbox_[0-9a-f]{32}"))


@dataclasses.dataclass
class Outcome:
    settings: dict[str, Document] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    needs_sign_in: bool = False


async def take(rules: SignIn, home: BoxHome) -> tuple[str, StoredSignIn] | None:
    """Returns the access token and the rest of the sign-in that the agent has saved, if it has."""
    document = await _read(rules, home)
    access, refresh = (documents.lookup(document, keys) for keys in (rules.access_token, rules.refresh_token))
    if not (access and refresh and isinstance(access, str) and isinstance(refresh, str)):
        return None
    expires_ms = rules.expires_ms and documents.lookup(document, rules.expires_ms)
    return access, StoredSignIn(
        token_url=rules.token_url,
        urls=rules.urls,
        refresh_token=refresh,
        id_token=without_signature(rules.id_token and documents.lookup(document, rules.id_token)),
        expires_at=expires_ms / 1000 if isinstance(expires_ms, int | float) else None,
        details=_document_of([(keys, documents.lookup(document, keys)) for keys in rules.keep]),
    )


async def give(boxes: BoxManager, principal: Principal, box: Box, home: BoxHome, name: str, agent: Agent) -> Outcome:
    """Lets the box use the agent's sign-in, or takes the placeholders of one that is gone out of its file."""
    if not (rules := agent.sign_in) or home.is_mounted(rules.file):
        return Outcome()
    current = await _read(rules, home)
    token = documents.lookup(current, rules.refresh_token)
    if token and not _REFRESH_PLACEHOLDER.fullmatch(str(token)):
        advice = f"To keep them outside, log out in {agent.title}, and run: deskbox sign-in {name}"
        return Outcome(notes=[f"This box has a login of its own, whose tokens all its programs can read. {advice}"])
    wanted, secret_name = _without_sign_in(rules, current) if token else current, files.sign_in_secret(name)
    outcome = Outcome(needs_sign_in=not rules.optional)
    if (secret := boxes.vault.all.get(secret_name)) and secret.sign_in:
        await secrets.lend_sign_in(boxes, principal, secret_name, box, rules.urls)
        wanted = documents.overlay(wanted, _with_placeholders(rules, secret, secret.sign_in))
        outcome = Outcome(rules.set, _network_notes(box, secret.sign_in), secret.sign_in.is_expired)
    if wanted != current:
        await home.write(rules.file, await asyncio.to_thread(documents.dump, rules.file, wanted))
    return outcome


async def _read(rules: SignIn, home: BoxHome) -> Document:
    try:
        return await asyncio.to_thread(documents.parse, rules.file, await home.read(rules.file) or b"")
    except ValueError:
        return {}


def _without_sign_in(rules: SignIn, document: Document) -> Document:
    """The file may also have other providers' keys, or logins to MCP servers."""
    rest = copy.deepcopy(document)
    for keys in filter(None, (rules.access_token, rules.refresh_token, rules.id_token, rules.expires_ms, *rules.keep)):
        documents.drop(rest, keys[:-1] or keys)
    return rest


def _with_placeholders(rules: SignIn, secret: StoredSecret, sign_in: StoredSignIn) -> Document:
    values = [
        (rules.access_token, placeholder_for(secret.value, secret.placeholder)),
        (rules.refresh_token, refresh_placeholder(secret.placeholder)),
        (rules.id_token, sign_in.id_token),
        (rules.expires_ms, sign_in.expires_at and round(sign_in.expires_at * 1000)),
    ]
    return documents.overlay(sign_in.details, _document_of(values))


def _document_of(values: Sequence[tuple[Sequence[str] | None, object]]) -> dict[str, JsonValue]:
    """Returns a document with each value at its keys. A pair that lacks either is left out."""
    document: Document = {}
    for keys, value in values:
        if keys and value is not None:
            nested = functools.reduce(lambda inner, key: {key: inner}, reversed(keys[:-1]), {keys[-1]: value})
            document = documents.overlay(document, nested)
    return document


def _network_notes(box: Box, sign_in: StoredSignIn) -> list[str]:
    policy = box.defaults.network(box.record)
    if policy.mode == "none":
        return ["The box has no network, so the agent cannot use its sign-in. See `deskbox network show`."]
    blocked = " ".join(host for host in sign_in.hosts if not policy.allows_name(host, 443))
    return (
        [f"The agent cannot reach all that its sign-in needs. To let it: deskbox network allow {blocked}"]
        if blocked
        else []
    )
