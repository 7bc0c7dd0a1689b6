"""Keeping each box's listeners attached to the egress worker, across restarts of either process."""

import asyncio
import contextlib
import dataclasses
import errno
import logging
import os
from collections.abc import Sequence

from ...base.errors import DeskboxError
from ...base.home import Home
from ...egress import listeners
from ...egress.mirrors import Mirrors
from ...egress.policy import AttemptCallback, NetworkPolicy, Rule
from ...egress.worker_client import EgressClient
from ...guest.shared.netns import NETLINK_ROLES
from ..box_config import BoxConfig
from ..local import write_instance
from .instance import NamespacesInstance
from .launcher.jobs import JobResult
from .launcher_client import Launcher, LaunchError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1")
_FIXED_ROLES = (*listeners.BASIC_ROLES, *NETLINK_ROLES)

log = logging.getLogger("deskbox")


class Networking:
    def __init__(
        self,
        home: Home,
        launcher: Launcher,
        proxies: dict[str, str],
        mirrors: Mirrors,
        on_attempt: AttemptCallback,
    ) -> None:
        self._launcher = launcher
        self._proxies = proxies
        self._aliased_mirrors = tuple(mirrors.aliased)
        self._mirror_ports = sorted(port for host, port in mirrors.addresses if host in _LOOPBACK_NAMES)
        self._mirror_rules = sorted(filter(_is_rule, (f"{host}:{port}" for host, port in mirrors.addresses)))
        self._boxes: dict[NamespacesInstance, BoxConfig] = {}
        self._reattach_lock = asyncio.Lock()
        self._egress = EgressClient(home, self._proxies, on_attempt, self._reattach_all)
        self._egress.start()

    async def close(self) -> None:
        await self._egress.close()

    def roles(self, box: BoxConfig) -> list[str]:
        # With the mirrors' ports, which a later policy may open.
        roles = listeners.roles(self._with_mirrors(box.network))
        return roles and [*roles, *NETLINK_ROLES]

    def env(self, box: BoxConfig) -> dict[str, str]:
        return listeners.proxy_env(box.network, self._proxies)

    async def attach(self, box: BoxConfig, instance: NamespacesInstance, listener_fds: list[int]) -> None:
        """Hands a new box's listeners to the egress worker, and closes `listener_fds`."""
        await self._attach(box, instance, instance.record["roles"], listener_fds, is_new=True)

    async def reattach(self, box: BoxConfig, instance: NamespacesInstance) -> None:
        """Puts `box.network` in force, opening the listeners that the worker lacks for it."""
        if instance.record["roles"] or self.roles(box):
            before, self._boxes[instance] = self._boxes.get(instance), box
            taken = await self._restore(instance)
            listeners.report_taken(box.name, taken, self._with_mirrors(before.network) if before else None)

    def forget(self, instance: NamespacesInstance) -> None:
        self._boxes.pop(instance, None)

    async def _attach(
        self, box: BoxConfig, instance: NamespacesInstance, roles: Sequence[str], fds: list[int], *, is_new: bool
    ) -> None:
        with contextlib.ExitStack() as closing:
            for fd in fds:
                closing.callback(os.close, fd)
            if fds:
                try:
                    pidfd = instance.tree.open_pidfd()
                except ProcessLookupError:
                    return  # whoever connects to its guest finds out why
                closing.callback(os.close, pidfd)
                box = self._boxes.setdefault(instance, box)
                await self._configure(box, instance, roles, [pidfd, *fds], is_new=is_new)

    async def _restore(self, instance: NamespacesInstance) -> list[str]:
        """Gives the worker the box's policy and listeners. Returns the host ports that are taken in the box."""
        async with self._reattach_lock:
            box, record = self._boxes.get(instance), instance.record
            if box is None:
                return []
            roles = self.roles(box) or list(_FIXED_ROLES)
            if not await self._configure(box, instance):
                is_first = not record["roles"]  # it started with no network
                response, fds = await self._listen(instance, _FIXED_ROLES, redirect=is_first)
                if is_first:
                    instance.late_env = self.env(box) if response["redirected"] else listeners.PROXY_ENV
                    record |= {"roles": roles, "late_env": instance.late_env}
                    with contextlib.suppress(OSError):  # the next server would only do this again
                        write_instance(instance.folder, record)
                await self._attach(box, instance, _FIXED_ROLES, fds, is_new=is_first)
            return await self._add_listeners(instance, roles, await self._egress.set_listeners(_key(instance), roles))

    async def _add_listeners(self, instance: NamespacesInstance, roles: list[str], missing: list[str]) -> list[str]:
        """Opens the listeners for `missing`, and returns those whose ports are taken."""
        if not missing:
            return []
        try:
            _, fds = await self._listen(instance, missing)
        except LaunchError as error:
            if os.strerror(errno.EADDRINUSE) not in str(error):
                raise
            if len(missing) == 1:
                return missing
            return [role for role in missing if await self._add_listeners(instance, roles, [role])]
        try:
            await self._egress.set_listeners(_key(instance), roles, dict(zip(missing, fds, strict=True)))
        finally:
            for fd in fds:
                os.close(fd)
        return []

    async def _listen(self, instance: NamespacesInstance, roles: Sequence[str], *, redirect: bool = False) -> JobResult:
        request = {"pid": instance.tree.pid, "identity": instance.record["identity"]}
        return await self._launcher.run_job("listen", request | {"roles": roles, "redirect": redirect})

    async def _reattach_all(self) -> None:
        for instance, box in list(self._boxes.items()):
            try:
                listeners.report_taken(box.name, await self._restore(instance), None)
            except (LaunchError, DeskboxError) as error:
                log.warning("Box %r has lost its network (%s). Stop and start it.", box.name, error)

    async def _configure(
        self,
        box: BoxConfig,
        instance: NamespacesInstance,
        roles: Sequence[str] = (),
        fds: Sequence[int] = (),
        *,
        is_new: bool = False,
    ) -> bool:
        policy = dataclasses.replace(box.network, mirrors=self._aliased_mirrors)
        if policy.mode == "public" or policy.has_packages:
            policy = self._with_mirrors(policy)
        cpus = box.limits.get("cpus", 0)
        return await self._egress.configure(_key(instance), box.id, box.name, policy, roles, fds, cpus, is_new=is_new)

    def _with_mirrors(self, policy: NetworkPolicy) -> NetworkPolicy:
        return dataclasses.replace(
            policy,
            allow=(*policy.allow, *self._mirror_rules),
            host_ports=tuple(dict.fromkeys([*policy.host_ports, *self._mirror_ports])),
        )


def _key(instance: NamespacesInstance) -> str:
    return f"{instance.tree.pid}/{instance.record['identity']}"


def _is_rule(text: str) -> bool:
    try:
        Rule.parse(text)
    except DeskboxError:
        return False
    return True
