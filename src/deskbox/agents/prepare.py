"""Getting an agent ready in a box: its program, the person's files, its keys and its tools."""

import asyncio
import os
import weakref
from pathlib import Path

from pydantic import Field

from ..abilities.inside_mcp import InsideMcp
from ..abilities.shell import processes
from ..abilities.terminal.registry import Terminals
from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..box.box import Box
from ..box.mounts import writable_folders
from ..manager.manager import BoxManager
from ..manager.projects.state import States
from ..runtimes import Report
from ..state.spec import AbsolutePath, Documented, Environment, StrictModel, SystemText
from . import copies, credentials, definitions, documents, keys, program, settings
from .box_home import BoxHome
from .person import Person

_box_locks: weakref.WeakKeyDictionary[Box, asyncio.Lock] = weakref.WeakKeyDictionary()
_key_locks: weakref.WeakKeyDictionary[BoxManager, asyncio.Lock] = weakref.WeakKeyDictionary()


class AgentInfo(Documented):
    name: str
    title: str
    variables: list[str]
    """The environment variables to send when preparing it."""


class Surroundings(StrictModel):
    """Where the person gives the command. What is left out is the server's own."""

    env: Environment = Field({}, repr=False)
    """The values of the agent's `variables`."""
    home: AbsolutePath | None = None
    search_path: SystemText | None = None
    """The PATH on which to look for the agent."""


class Launch(Documented):
    argv: list[str]
    env: dict[str, str]
    """It has placeholders, and no key."""
    notes: list[str]
    needs_sign_in: bool
    """Whether the agent has neither an API key nor a valid sign-in."""


def describe(boxes: BoxManager, principal: Principal, name: str) -> AgentInfo:
    principal.require_owner("look at agents")
    agent = definitions.load(boxes.settings.home, name)
    return AgentInfo(name=name, title=agent.title, variables=agent.variables)


def person_in(surroundings: Surroundings, boxes: BoxManager, principal: Principal, agent: definitions.Agent) -> Person:
    home, state = Path(surroundings.home or Path.home()), boxes.settings.home
    # What a deleted box left in its project is still there. A folder that holds the home was never shared.
    projects = {folder: folder.name for folder in States(state).folders() if not home.resolve().is_relative_to(folder)}
    writable = projects | writable_folders(each.record for each in boxes.list(principal))
    return Person(agent, home, surroundings.search_path or os.environ.get("PATH", ""), surroundings.env, writable)


async def prepare(
    boxes: BoxManager, principal: Principal, box: Box, name: str, surroundings: Surroundings, report: Report
) -> Launch:
    principal.require_owner("prepare an agent")
    agent = definitions.load(boxes.settings.home, name)
    if not (await box.runtime()).capabilities.isolated:
        message = f"The {box.record.runtime} runtime does not isolate, so an unattended agent would have your machine."
        raise DeskboxError("unsupported", f"{message} Use another runtime.")
    if box.record.made_by != "owner":
        message = f"An agent made the box {box.name!r}, so it does not get your keys and settings. Use one of your own."
        raise DeskboxError("forbidden", message)
    person = person_in(surroundings, boxes, principal, agent)
    async with _box_locks.setdefault(box, asyncio.Lock()):
        home = await BoxHome.of(box)
        mcp_command = await InsideMcp.of(boxes).enable(principal, box)
        given = await home.load_record(name)
        before = given.model_copy(deep=True)
        async with _key_locks.setdefault(boxes, asyncio.Lock()):  # one secret may be bound to several boxes
            bound = await keys.bind(boxes, principal, box, name, person)
            if not await _is_at_work(boxes, principal, box):  # with another key, perhaps
                await keys.release_others(boxes, principal, box, name, bound)
        signed = credentials.Outcome()
        if not bound.is_any_present:
            signed = await credentials.give(boxes, principal, box, home, name, agent)
        notes = await program.ensure(person, home, given, report)
        await copies.update(person, home, given)
        values = {"workspace": home.scope.workspace, "mcp": mcp_command}
        required = documents.fill_in({path: rules.set for path, rules in agent.settings.items()}, values)
        notes += await settings.update(
            person, home, given, documents.overlay(required, bound.settings | signed.settings)
        )
        if given != before:
            await home.save_record(name, given)
    return Launch(
        argv=[given.program, *documents.fill_in(agent.args, values)],
        env=documents.fill_in(agent.env, values) | bound.env,
        notes=list(dict.fromkeys([*bound.notes, *signed.notes, *notes, *person.problems])),
        needs_sign_in=signed.needs_sign_in,
    )


async def _is_at_work(boxes: BoxManager, principal: Principal, box: Box) -> bool:
    """Returns whether a run may be going on in the box, or in one of its branches' boxes, which share its secrets."""
    branches = [each for each in boxes.list(principal) if each.record.project_id == box.record.id]
    if any(each.state != "stopped" for each in branches):
        return True
    terminals = (await Terminals.of(box)).all()
    return any(each.is_running and each.command for each in terminals) or bool(await processes.running(box))
