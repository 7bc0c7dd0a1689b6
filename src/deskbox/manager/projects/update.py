"""Bringing a project's box up to date with its settings, without ending any work in it."""

import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.phrases import abbreviate
from ...box.box import Box
from ...box.guest_client import FAILURES, PROBE_TIMEOUT
from ...catalog.provision import run_setup_command
from ...guest.shared.requests import WRITERS
from ...runtimes import Progress, Report
from ...state.spec import MountSpec
from ...transport import sanitize
from .. import mounts, network, paths, secrets
from ..manager import BoxManager
from . import merge
from .settings import ProjectSettings
from .trust import Policy

_NETWORK_KEYS = ("network", "allow", "host_ports", "ssh_agent")
_RECORD_KEYS = ("idle_timeout_seconds", "auto_snapshot_seconds", "labels")
# A runtime or the guest takes these only when the box starts.
START_KEYS = ("runtime_options", "env", "containers", "volumes", "hide_paths", "share_paths", "limits")


async def is_working(box: Box) -> bool:
    """Returns whether stopping the box would end anything but its services and idle shells."""
    await box.wait_until_stable()
    if box.state != "running" or box.control.handover.state == "person":
        return box.state != "stopped"
    if not box.unused_for:  # a request is under way, such as a cell of code or a connection
        return True
    try:
        return (await (await box.background_link()).ask(WRITERS(), PROBE_TIMEOUT)).get("running") is not False
    except FAILURES:
        return True


def waiting_note(box: Box, keys: Iterable[str]) -> str:
    return (
        f"Box {box.name} is at work, so it does not have the new {', '.join(keys)} yet. It gets that at the next "
        f"`deskbox run` once that work has ended. To end it now, run `deskbox stop {box.name}`."
    )


def require_no_symlink(new_mounts: Iterable[MountSpec], folder: Path) -> None:
    """A project's own symlinks can be made to lead anywhere, also after the owner has trusted the mount."""
    for mount in new_mounts:
        if Path(mount.source).is_relative_to(folder) and (real := os.path.realpath(mount.source)) != mount.source:
            message = f"Cannot mount {mount.source}: a symlink in the project leads it to {real}. Name the real path."
            raise DeskboxError("invalid_request", message)


@dataclasses.dataclass
class Update:
    boxes: BoxManager
    by: Principal
    box: Box
    policy: Policy
    applied: ProjectSettings
    """What the box has of the settings. Its `setup` is the commands that have succeeded."""
    wanted: ProjectSettings
    trusted: ProjectSettings
    save: Callable[[ProjectSettings], None]
    """Is called with `applied` after each step, so that a failure or a crash repeats none."""
    notes: list[str]
    is_new: bool

    async def apply_live(self) -> None:
        """Makes the changes that need no restart."""
        await self._apply_network()
        await self._apply_secrets()
        if "shared" in self._fields("shared"):
            await self.boxes.set_shared(self.by, self.box.record.id, shared=self.wanted.shared)
        if fields := self._fields(*_RECORD_KEYS):
            await self.box.amend(fields)
        self.mark_applied("shared", *_RECORD_KEYS)

    async def apply_mounts_if_stopped(self) -> None:
        if self.box.state == "stopped" and (fields := self._fields("mounts")):
            await self._apply_start_fields(fields, lambda _: None)

    @property
    def waiting(self) -> list[str]:
        """The keys that the box takes at its next start."""
        return list(self._fields("mounts", *START_KEYS))

    async def apply_rest(self, containers: bool | None, report: Report) -> None:
        """Restarts the box and runs its setup, as far as needed. `containers` is what the client's settings say."""
        fields = self._fields("mounts", *START_KEYS)
        if containers is not None:
            fields["containers"] = containers
        if fields.get("containers") == self.box.record.spec.containers:
            del fields["containers"]
        commands = [key for key in ("setup", "services") if getattr(self.applied, key) != getattr(self.wanted, key)]
        if (fields or commands) and await is_working(self.box):
            self.notes.append(waiting_note(self.box, [*fields, *commands]))
            return
        was_running = self.box.instance is not None and not self.is_new
        if fields and not await self._apply_start_fields(fields, report):
            return
        self.mark_applied("mounts", *START_KEYS)
        await self._run_setup(report)
        changed = list(fields)
        if "services" in commands:  # last, as they may need what the setup installs
            start = merge.merged_list(self.box.record.template.start, self.applied.services, self.wanted.services)
            await self._restart_with({}, start)
            self.mark_applied("services")
            changed.append("services")
        if changed and not self.is_new:
            restart = ", and was restarted for that" if was_running else ""
            self.notes.append(f"Box {self.box.name} has the new {', '.join(changed)}{restart}.")

    async def _apply_start_fields(self, fields: dict[str, Any], report: Report) -> bool:
        """Returns False, with a note, if that would lose changes that wait in the box."""
        report(Progress("applying the project's settings"))
        try:
            await self._apply_mounts(fields.get("mounts"))
            await self._restart_with({key: value for key, value in fields.items() if key != "mounts"})
        except DeskboxError as error:
            if error.code != "in_use":
                raise
            self.notes.append(f"Box {self.box.name} does not have the new {', '.join(fields)} yet. {error}")
            return False
        return True

    def _fields(self, *keys: str) -> dict[str, Any]:
        return merge.spec_fields(self.box.record.spec, self.applied, self.wanted, keys, self.trusted.mounts)

    def mark_applied(self, *keys: str, **values: Any) -> None:
        self.applied = self.applied.model_copy(update={key: getattr(self.wanted, key) for key in keys} | values)
        self.save(self.applied)

    async def _apply_network(self) -> None:
        if all(getattr(self.applied, key) == getattr(self.wanted, key) for key in _NETWORK_KEYS):
            return
        spec, resolved = self.box.record.spec, self.policy.resolved
        present = resolved(ProjectSettings(**spec.model_dump(include=set(_NETWORK_KEYS))))
        filled = spec.model_copy(update={key: getattr(present, key) for key in _NETWORK_KEYS})
        fields = merge.spec_fields(filled, resolved(self.applied), resolved(self.wanted), _NETWORK_KEYS)
        new = present.model_copy(update=fields)
        if (self.wanted.network, self.wanted.allow) != (self.trusted.network, self.trusted.allow):
            # What is tighter than the file was may still be looser than what the owner has set by hand.
            new = self.policy.tightened(present, new).model_copy(update=new.model_dump(include=set(_NETWORK_KEYS[2:])))
        changes = {key: getattr(new, key) for key in _NETWORK_KEYS if getattr(new, key) != getattr(present, key)}
        if changes:
            change = network.NetworkChange(mode=changes.pop("network", None), **changes)
            await network.change(self.box, self.by, change)
        # A key that has left the file follows the server's settings again.
        standard = resolved(ProjectSettings())
        dropped = (key for key in _NETWORK_KEYS if getattr(self.wanted, key) is None is not getattr(self.applied, key))
        if unset := {key: None for key in dropped if getattr(new, key) == getattr(standard, key)}:
            await self.box.amend(unset)
        self.mark_applied(*_NETWORK_KEYS)

    async def _apply_secrets(self) -> None:
        vault, record = self.boxes.vault, self.box.record
        known = [name for name in self.wanted.secrets if name in vault.all]
        for name in sorted({*self.applied.secrets} ^ {*known}):  # the others stay as the owner has left them
            if name in vault.all and vault.all[name].is_bound_to(record) != (name in known):
                await set_binding(self.boxes, self.by, name, self.box, is_bound=name in known)
        self.mark_applied(secrets=known)
        if missing := [name for name in self.wanted.secrets if name not in known]:
            problem = f"The project asks for secrets that you have not stored: {abbreviate(missing)}."
            self.notes.append(f"{problem} Add each with `deskbox secret add`.")

    async def _apply_mounts(self, wanted: list[MountSpec] | None) -> None:
        if wanted is None:
            return
        present = self.box.record.spec.mounts
        add = [mount for mount in wanted if mount not in present]
        remove = [str(mount.target) for mount in present if mount not in wanted]
        require_no_symlink(add, Path(self.policy.folder))
        if add or remove:
            await mounts.change_mounts(self.boxes, self.by, self.box, mounts.MountChange(add=add, remove=remove))
        self.mark_applied("mounts")

    async def _restart_with(self, fields: dict[str, Any], start: list[str] | None = None) -> None:
        """Changes the spec or the start commands. If the box does not start with them, it keeps those that it had."""
        box = self.box

        async def change() -> None:
            old = box.record
            spec = old.spec.model_copy(update=fields)
            template = old.template if start is None else old.template.model_copy(update={"start": start})
            new = dataclasses.replace(old, spec=spec, template=template)
            box.defaults.config(new, (await box.runtime()).capabilities)
            await paths.require_no_loss(box, spec)
            was_running = box.instance is not None
            async with box.stopped(graceful=True):
                await box.update_record(spec=spec, template=template)
                try:
                    await box.start_locked()
                except Exception:
                    box.enforce(spec=old.spec, template=old.template)
                    raise
            changed = [*fields, *([] if start is None else ["services"])]
            box.timeline.record(box.record, self.by, "project", notice=f"applied the project's {', '.join(changed)}")
            if was_running and box.guest and not self.is_new:
                box.announcement.restarted("changed the project's settings")

        if fields or start is not None:
            await box.exclusively(change, by=self.by)

    async def _run_setup(self, report: Report) -> None:
        """Runs the commands from the first one that has not succeeded in this box as it is now written."""
        commands = self.wanted.setup
        pairs = zip(self.applied.setup, commands, strict=False)
        done = len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
        for number, command in enumerate(commands[done:], done + 1):
            summary = sanitize(command.strip().partition("\n")[0][:80])
            report(Progress(f"setting up: {summary}"))
            if failure := await run_setup_command(self.box, command, self.wanted.setup_timeout_seconds):
                problem = f"The project's setup failed: `{summary}` {failure.how}."
                advice = f"It runs again next time. To look inside, run `deskbox attach {self.box.name}`."
                raise DeskboxError("setup_failed", f"{problem} {advice}\n{failure.output}".strip())
            self.mark_applied(setup=commands[:number])
        self.mark_applied("setup")


async def set_binding(boxes: BoxManager, by: Principal, name: str, box: Box, *, is_bound: bool) -> None:
    """Gives a secret to one box or takes it away, and leaves the other boxes as they are."""
    others = next(each.boxes for each in secrets.list_all(boxes, by) if each.name == name)
    others = [other for other in others if other != box.name]
    await secrets.put(boxes, by, name, secrets.SecretChange(boxes=[*others, box.record.id] if is_bound else others))
