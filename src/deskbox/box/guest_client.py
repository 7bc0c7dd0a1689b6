"""The connection to a running box's guest: the handshake and its settings, and reconnecting when it is lost."""

import asyncio
from collections.abc import Callable
from typing import cast

from ..base.errors import DeskboxError
from ..base.run_clock import RunClock
from ..guest.shared import protocol
from ..guest.shared.protocol import GuestError
from ..guest.shared.requests import ACTIVITY, HELLO, Account, Credentials, Hello
from ..runtimes import Instance
from ..state.records import BoxRecord
from ..state.vault import Vault
from ..transport import Link, LinkLostError, sanitize
from .config import Defaults

FAILURES = OSError, LinkLostError, GuestError, DeskboxError
"""What a request that the server makes directly on the link can raise."""
PROBE_TIMEOUT = 5
# Command output is spooled on the box's own disk, and must leave most of it for the box's files.
_SPOOL_SHARE = 0.25


class Guest:
    def __init__(
        self, instance: Instance, settings: Hello, clock: RunClock, on_violation: Callable[[str], None]
    ) -> None:
        self._instance, self._clock = instance, clock
        self.settings = settings
        """New settings that are assigned here are sent before the next request, which also suits a paused box."""
        self._sent_settings: Hello | None = None
        self._on_violation = on_violation
        self.home = "/"
        """The user's home directory, known after the first handshake."""
        self._notice = ""
        self._given_notices: set[str] = set()
        self._link: Link | None = None
        self._connect_lock = asyncio.Lock()

    async def link(self) -> Link:
        """Returns the connection. Raises OSError, LinkLostError or the guest's error if the handshake fails."""
        if self._link is None or self._link.closed or self._sent_settings is not self.settings:
            async with self._connect_lock:
                if self._link is None or self._link.closed:
                    self._link = await self._connect()
                if self._sent_settings is not self.settings:
                    await self._handshake(self._link)
        return self._link

    def notices(self, *, repeat: bool) -> list[str]:
        """Returns what is amiss with the box as a whole. Without `repeat`, each is returned only once."""
        found = filter(None, (self._notice, *self._instance.notices()))
        due = [notice for notice in found if repeat or notice not in self._given_notices]
        self._given_notices.update(due)
        return due

    def close(self) -> None:
        if self._link:
            self._link.close()

    async def _connect(self) -> Link:
        link = await Link.over(await self._instance.connect(), self._on_link_lost)
        link.clock = self._clock
        try:
            await self._handshake(link)
        except BaseException:
            link.close()
            raise
        return link

    async def _handshake(self, link: Link) -> None:
        settings = self.settings
        answer = await link.ask(HELLO(**settings))
        if answer.get("protocol") != protocol.VERSION:
            raise DeskboxError("guest_failed", "The box was started by another release. Stop it and start it again.")
        if isinstance(home := answer.get("home"), str) and home.startswith("/") and home.isprintable():
            self.home = home
        self._notice = sanitize(str(answer.get("notice", "")))
        self._sent_settings = settings

    def _on_link_lost(self, link: Link) -> None:
        if link.violation:
            self._on_violation(link.violation)


async def require_answer(link: Link, record: BoxRecord) -> None:
    try:
        await link.ask(ACTIVITY(), PROBE_TIMEOUT)
    except FAILURES:
        raise DeskboxError("box_exhausted", f"Box {record.name!r} does not answer. Try again, or stop it.") from None


def hello(record: BoxRecord, instance: Instance, defaults: Defaults, vault: Vault | None) -> Hello:
    settings = defaults.settings
    shell = settings.shell if "/" in settings.shell else f"/bin/{settings.shell}"
    disk_mb = defaults.effective_limits(record).get("disk_mb", 0)
    return {
        "protocol": protocol.VERSION,
        "shell": settings.shell,
        "env": {"SHELL": shell, **instance.env, **defaults.passed_env, **record.template.env, **record.spec.env},
        "lent": _credentials(record, instance, vault) if vault else {},
        "scratch": instance.scratch,
        "account": None if instance.user is None else _account(record, instance, instance.user),
        "max_commands": settings.max_commands,
        "spool_bytes": int(disk_mb * _SPOOL_SHARE * (1 << 20)),
    }


def _credentials(record: BoxRecord, instance: Instance, vault: Vault) -> Credentials:
    """Returns the credential settings. They are empty for most boxes, whose guests then skip loading that code."""
    fields: Credentials = {"ssh_agent": record.spec.ssh_agent, "defaults": dict(instance.late_env)}
    return cast(Credentials, {name: value for name, value in (vault.for_guest(record) | fields).items() if value})


def _account(record: BoxRecord, instance: Instance, user: str) -> Account:
    is_mounted = record.spec.workspace is not None
    return {
        "user": record.user or user,
        "add_user": record.spec.add_user,
        "user_was_asked_for": bool(record.user),
        "workspace": instance.workspace,
        "workspace_is_mounted": is_mounted,
        "folders": [*([] if is_mounted else [instance.workspace]), *(volume.target for volume in record.volumes)],
        "carried_roles": instance.relayed_roles,
        "containers": record.containers,
    }
