"""Creating, pausing and resuming sandboxes. What E2B calls paused is a suspended box: it outlives its timeout."""

import contextlib
import hashlib

from ....auth.principal import Principal
from ....base.errors import DeskboxError
from ....box import guest_client
from ....box.box import Box
from ....manager import suspend
from ....manager.manager import BoxManager
from ....runtimes import Runtime
from ....state.spec import BoxSpec
from .. import errors
from . import egress, labels, snapshots
from .models import DEFAULT_TIMEOUT, Connect, NewSandbox, Pause


def get(boxes: BoxManager, principal: Principal, sandbox_id: str) -> Box:
    # Other boxes are not found, since programs kill whatever they list, and connecting sets a lifetime.
    with contextlib.suppress(DeskboxError):
        box = boxes.get(principal, sandbox_id)
        if box.record.id == sandbox_id and labels.is_sandbox(box):
            return box
    raise DeskboxError("box_not_found", f"There is no sandbox {sandbox_id[:80]!r}. List the sandboxes, or create one.")


def is_paused(box: Box) -> bool:
    return box.state == "paused" or box.is_suspended


async def create(boxes: BoxManager, principal: Principal, request: NewSandbox, idempotency_key: str | None) -> Box:
    spec = _spec(boxes, principal, request)
    if spec.on_expiry == "pause":
        _require_pause(await boxes.runtime(boxes.settings.runtime), boxes.settings.runtime)
    if not idempotency_key:
        return await boxes.create(principal, spec)
    # The key lives in the box's name, so that it is still known after a restart.
    name = "e2b-" + _digest(f"{principal.token_id} {idempotency_key}")
    request_digest = _digest(request.model_dump_json())
    for box in boxes.list(principal):
        if box.name == name:
            if (box.record.spec.labels.get(labels.REQUEST), box.record.made_by) != (request_digest, principal.role):
                raise errors.key_reused()
            return box
    keyed_spec = spec.model_copy(update={"name": name, "labels": spec.labels | {labels.REQUEST: request_digest}})
    return await boxes.create(principal, keyed_spec)


def _spec(boxes: BoxManager, principal: Principal, request: NewSandbox) -> BoxSpec:
    network = request.network
    if network.expose_localhost_ports is False:
        raise errors.unsupported("hiding ports on localhost", "Leave that out, or set allow_public_traffic to false.")
    if request.allow_internet_access is False:
        network = network.model_copy(update={"allow_internet_access": False})
    source, template = snapshots.resolve_template(boxes, principal, request.template_id)
    mode, rules = egress.policy(network, boxes.defaults.settings_for(template).network)
    privacy = {labels.TRAFFIC: labels.PRIVATE} if network.allow_public_traffic is False else {}
    fields = {
        "add_user": snapshots.USER,
        "env": request.env_vars,
        "labels": request.metadata | {labels.TEMPLATE: request.template_id} | privacy,
        "limits": {"cpus": request.cpu_count, "memory_mb": request.memory_mb},
        "network": mode,
        "allow": rules,
        "lifetime_seconds": request.timeout,
        "on_expiry": ("pause" if request.auto_pause_memory else "stop") if request.auto_pause else "delete",
        "retention_seconds": request.paused_retention_seconds,
        "resume_on_use": request.auto_resume.enabled,
    }
    return BoxSpec.model_validate(fields | source)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:24]


async def wake(box: Box, principal: Principal) -> None:
    """Starts a sandbox that a server shutdown stopped. To E2B, a sandbox runs unless it is paused."""
    await box.wait_until_stable()
    if box.state == "stopped" and not box.is_suspended:
        box.control.require(principal)
        await box.start(by=principal)
    await box.running()


async def connect(boxes: BoxManager, principal: Principal, box: Box, request: Connect) -> bool:
    """Resumes a sandbox, and returns whether it was paused. A running sandbox's timeout is only ever extended."""
    await box.wait_until_stable()
    limits = boxes.defaults.effective_limits(box.record)
    sizes = {"cpus": request.cpu_count, "memory_mb": request.memory_mb}
    if is_paused(box) and any(size and size != limits.get(name) for name, size in sizes.items()):
        raise errors.unsupported("resizing a sandbox", "Take a snapshot, and create one of the new size from it.")
    was_paused, was_suspended, sandbox_id = is_paused(box), box.is_suspended, box.record.id
    if box.state == "paused" and not request.memory:
        await boxes.change_state(principal, sandbox_id, "stop")
    if box.state != "running":
        await boxes.change_state(principal, sandbox_id, "start")
    timeout, end = request.timeout or DEFAULT_TIMEOUT, box.record.expires_at
    if was_suspended or (end is not None and end < boxes.clock.now() + timeout):
        try:
            await boxes.renew(principal, sandbox_id, timeout, unless_suspended=True)
        except DeskboxError as error:
            if error.code == "box_paused":  # just now
                return await connect(boxes, principal, box, request)
            if request.timeout or error.code not in ("forbidden", "person_in_control"):
                raise
    return was_paused


async def set_timeout(boxes: BoxManager, principal: Principal, box: Box, seconds: float) -> None:
    try:
        await boxes.renew(principal, box.record.id, seconds, unless_suspended=True)
    except DeskboxError:
        if not box.is_suspended:
            raise
        message = f"Sandbox {box.record.id} is paused. Connect to it with a timeout instead."
        raise DeskboxError("not_found", message) from None


async def pause(box: Box, principal: Principal, request: Pause) -> None:
    if request.memory:
        _require_pause(await box.runtime(), box.record.runtime)
    if request.require_healthy_guest and box.state == "running":
        await guest_client.require_answer(await box.link(), box.record)
    if not await suspend.suspend(box, principal, keep_memory=request.memory):
        raise DeskboxError("box_paused", f"Sandbox {box.record.id} is paused already.")


def _require_pause(runtime: Runtime, name: str) -> None:
    if not runtime.capabilities.pause:
        raise errors.unsupported(f"keeping memory on this {name} runtime", 'Pause with the mode "filesystem".')
