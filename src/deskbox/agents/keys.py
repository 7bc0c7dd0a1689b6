"""Turning the person's API keys into secrets, so that the agent gets placeholders."""

import asyncio
import dataclasses
import hashlib
import ipaddress
import re
from urllib.parse import urlsplit

from pydantic import ValidationError

from ..auth.principal import Principal
from ..base import validation
from ..base.errors import DeskboxError
from ..box.box import Box
from ..manager import secrets
from ..manager.manager import BoxManager
from ..state.vault import binding_of
from . import documents
from .definitions import ApiKey, SavedValue
from .person import Person

# Servers on the person's own machine, such as Ollama, want some key and accept any.
_DUMMY_KEY = "deskbox-no-key"
_SUFFIX_LENGTH = 20


@dataclasses.dataclass
class Keys:
    """What an agent gets in place of the person's keys."""

    env: dict[str, str] = dataclasses.field(default_factory=dict)
    settings: dict[str, documents.Document] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)
    secret_names: set[str] = dataclasses.field(default_factory=set)
    is_any_present: bool = False


async def bind(boxes: BoxManager, principal: Principal, box: Box, agent_name: str, person: Person) -> Keys:
    variables = await asyncio.to_thread(_variables, person)
    keys = Keys(env={name: variables[name] for name in person.agent.pass_env if name in variables})
    for variable, key in person.agent.keys.items():
        hosts = _hosts(key, variables, person, box, keys)
        # A secret that the owner has given the box is their choice for this project.
        placeholder = next(
            (each.placeholder for each in box.vault.bound_to(box.record).values() if variable in each.env), None
        )
        if placeholder is None and variable in variables and not hosts:
            placeholder = _DUMMY_KEY
            keys.notes.append(f"{variable} stays outside the box, as a key is sent only over HTTPS to a host's name.")
        elif placeholder is None and variable in variables:
            name = _secret_name(agent_name, variable, variables[variable], hosts)
            keys.secret_names.add(name)
            if name not in box.vault.bound_to(box.record):
                await _put(boxes, principal, box, name, variable, variables[variable], hosts)
                keys.notes.append(f"Using your {variable}. The box gets a placeholder, which works at {hosts[0]}.")
            placeholder = box.vault.all[name].placeholder
        if placeholder is None:
            continue
        keys.env[variable], keys.is_any_present = placeholder, True
        values = {"key": placeholder, "key_suffix": placeholder[-_SUFFIX_LENGTH:]}
        keys.settings = documents.overlay(keys.settings, documents.fill_in(key.set, values))
        if hosts:
            _check_network(box, hosts[0], keys)
    return keys


async def release_others(boxes: BoxManager, principal: Principal, box: Box, agent_name: str, keys: Keys) -> None:
    """Takes from the box the keys that this agent had before, and forgets those that no box has any longer."""
    ours = re.compile(rf"{re.escape(_prefix(agent_name))}[0-9a-f]{{12}}")
    for name in [name for name in boxes.vault.all if ours.fullmatch(name) and name not in keys.secret_names]:
        if not (others := _other_boxes(boxes, principal, box, name)):
            await secrets.remove(boxes, principal, name)
        elif name in box.vault.bound_to(box.record):
            await secrets.put(boxes, principal, name, secrets.SecretChange(boxes=others))


def _variables(person: Person) -> dict[str, str]:
    """Returns the agent's variables as it would find them on the machine."""
    agent = person.agent
    found: list[tuple[str, object]] = [
        (variable, _saved_value(person.trusted_document(saved.file), saved))
        for variable, key in agent.keys.items()
        for saved in key.saved
    ]
    found += person.env.items()
    for path, rules in agent.settings.items():
        if rules.variables:
            found += (
                (name, documents.lookup(person.trusted_document(path), [rules.variables, name]))
                for name in agent.variables
            )
    return {name: value.strip() for name, value in found if isinstance(value, str) and value.strip()}


def _saved_value(document: documents.Document | None, saved: SavedValue) -> object:
    settings = {name: text for name, text in (document or {}).items() if isinstance(text, str)}
    *parents, last = documents.fill_in(saved.key, settings)
    applies = all(documents.lookup(document, [*parents, name]) == value for name, value in saved.when.items())
    return documents.lookup(document, [*parents, last]) if applies else None


def _base_url(key: ApiKey, variables: dict[str, str], person: Person) -> tuple[str, str]:
    """Returns where the person has named a server, and its address. That is empty if a box may have written it."""
    in_settings = [
        SavedValue(file=path, key=[rules.variables, key.base_url])
        for path, rules in person.agent.settings.items()
        if rules.variables and key.base_url
    ]
    if key.base_url and key.base_url in variables:
        return key.base_url, variables[key.base_url]
    for saved in (*in_settings, *key.saved_base_url):
        if (address := _saved_value(person.document(saved.file), saved)) and isinstance(address, str):
            return f"The base URL in ~/{saved.file}", address if person.trusted_document(saved.file) else ""
    return "", ""


def _hosts(key: ApiKey, variables: dict[str, str], person: Person, box: Box, keys: Keys) -> list[str]:
    """Returns the hosts that may get the key, and passes on the address of the person's own server."""
    source, address = _base_url(key, variables, person)
    if not source:
        return key.hosts
    if not address:
        advice = f"Set {key.base_url}" if key.base_url else "Give the box the key with `deskbox secret add`"
        keys.notes.append(f"{source} gets no key, as a box can write that file. {advice} instead.")
        return []
    try:
        url = urlsplit(address)
        host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
        if url.scheme not in ("http", "https") or not host or "@" in url.netloc or url.query:
            raise ValueError
    except ValueError:
        message = f"{source} must be a web address with no login or query. Correct it, or unset it."
        raise DeskboxError("invalid_settings", message) from None
    if key.base_url:
        keys.env[key.base_url] = address
    keys.is_any_present |= host not in key.hosts  # a subscription is of no use at another server
    try:
        is_local, is_name = ipaddress.ip_address(host).is_loopback, False
    except ValueError:
        is_local = host == "localhost"
        is_name = not is_local
    if is_local and port not in box.defaults.host_ports(box.record):
        keys.notes.append(f"{source} is on your machine. To let the box reach it: deskbox network add-port {port}")
    return [host if port == 443 else f"{host}:{port}"] if is_name and url.scheme == "https" else []


def _check_network(box: Box, host: str, keys: Keys) -> None:
    name, _, port = host.partition(":")
    policy = box.defaults.network(box.record)
    if policy.mode == "none":
        keys.notes.append(f"The box has no network, so the agent cannot reach {host}. See `deskbox network show`.")
    elif not policy.allows_name(name, int(port or 443)):
        keys.notes.append(f"The agent cannot reach {host}. To let it: deskbox network allow {host}")


def _prefix(agent_name: str) -> str:
    return f"run-{re.sub(r'[^A-Za-z0-9_-]', '-', agent_name)[:24]}-"


def _secret_name(agent_name: str, variable: str, value: str, hosts: list[str]) -> str:
    """Each key has a secret of its own, as projects may use different ones."""
    return _prefix(agent_name) + hashlib.sha256(ascii((variable, value, hosts)).encode()).hexdigest()[:12]


def _other_boxes(boxes: BoxManager, principal: Principal, box: Box, name: str) -> list[str]:
    bindings = boxes.vault.all[name].boxes if name in boxes.vault.all else []
    return [each.record.id for each in boxes.list(principal) if each is not box and binding_of(each.record) in bindings]


async def _put(
    boxes: BoxManager, principal: Principal, box: Box, name: str, variable: str, value: str, hosts: list[str]
) -> None:
    bound = [*_other_boxes(boxes, principal, box, name), box.record.id]
    try:
        # With no variable of its own, the key is the agent's, and a project's program does not find it by accident.
        change = secrets.SecretChange(value=value, hosts=hosts, env=[], boxes=bound)
    except ValidationError as error:
        problem = validation.first_problem_in_secret(error, ("value", "hosts"), "value")
        raise DeskboxError("invalid_settings", f"Cannot use {variable}: {problem} Correct it, or unset it.") from None
    await secrets.put(boxes, principal, name, change)
