"""Signing in to an agent's subscription, once for all projects.

The agent's own login runs in a new box that has no project, and that is deleted afterwards. In a project's box, any
program could exchange the authorization code for itself, or sign every project in to another account.
"""

import os

from pydantic import ValidationError

from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..manager import secrets
from ..manager.manager import BoxManager
from ..runtimes import Progress, Report
from ..state.spec import BoxSpec, Documented
from . import credentials, definitions, documents, files, prepare, program
from .box_home import BoxHome, Given
from .definitions import Agent, SignIn

_LABEL = "deskbox.sign-in"
_LIFETIME_SECONDS = 3600


class Login(Documented):
    """A command to run on a terminal in this box, with the person at it."""

    box: str
    argv: list[str]
    env: dict[str, str]


async def begin(
    boxes: BoxManager, principal: Principal, name: str, surroundings: prepare.Surroundings, report: Report
) -> Login:
    agent, rules = _load(boxes, principal, name)
    if not (await boxes.runtime(boxes.settings.runtime)).capabilities.egress:
        message = f"The {boxes.settings.runtime} runtime cannot keep a sign-in from a box. Use another."
        raise DeskboxError("unsupported", message)
    report(Progress("creating a box for the sign-in"))
    spec = BoxSpec(
        name=f"sign-in-{os.urandom(3).hex()}",
        labels={_LABEL: name},
        network="public",
        lifetime_seconds=_LIFETIME_SECONDS,
        auto_snapshot_seconds=0,  # a snapshot would have the tokens
    )
    box = await boxes.create(principal, spec)
    try:
        home, given = await BoxHome.of(box), Given()
        await program.ensure(prepare.person_in(surroundings, boxes, principal, agent), home, given, report)
        for path, document in rules.set.items():
            await home.write(path, documents.dump(path, document))
    except BaseException:
        await box.delete(by=principal)
        raise
    return Login(box=box.record.id, argv=[given.program, *rules.args], env=rules.env)


async def finish(boxes: BoxManager, principal: Principal, name: str, box_id: str) -> None:
    """Moves the tokens from a box that `begin` made to the vault, and deletes the box even if it has none."""
    agent, rules = _load(boxes, principal, name)
    box = boxes.get(principal, box_id)
    if box.record.made_by != "owner" or box.record.spec.labels.get(_LABEL) != name or box.record.spec.shared:
        raise DeskboxError("invalid_request", f"Box {box.name!r} is not a private box for this sign-in. Begin again.")
    try:
        if not (found := await credentials.take(rules, await BoxHome.of(box))):
            message = f"{agent.title} did not sign in, so nothing has changed. To try again: deskbox sign-in {name}"
            raise DeskboxError("signed_out", message)
        await secrets.put_sign_in(boxes, principal, files.sign_in_secret(name), *found)
    except ValidationError:  # whose text would quote the token
        message = f"{agent.title} saved a token that Deskbox cannot store. Check [sign_in] in the agent's file."
        raise DeskboxError("invalid_settings", message) from None
    finally:
        await box.delete(by=principal)


def _load(boxes: BoxManager, principal: Principal, name: str) -> tuple[Agent, SignIn]:
    principal.require_owner("sign in")
    agent = definitions.load(boxes.settings.home, name)
    if not agent.sign_in:
        message = f"The file of {agent.title} has no [sign_in] table. Use an API key, or log in inside the box."
        raise DeskboxError("unsupported", message)
    return agent, agent.sign_in
