"""Keeping each box's listeners attached to the egress worker, across restarts of either process."""

import asyncio
import contextlib
import dataclasses
import logging
import os
from collections.abc import Sequence

from ...base.errors import DeskboxError
from ...base.home import Home
from ...egress import listeners
from ...egress.mirrors import Mirrors
from ...egress.policy import AttemptCallback, NetworkPolicy, Rule
from ...egress.worker_client import EgressClient
from ..box_config import BoxConfig
from ..local import write_instance
from .instance import NamespacesInstance
from .launcher_client import Launcher, LaunchError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1")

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
        return listeners.roles(self._with_mirrors(box.network))

    def env(self, box: BoxConfig) -> dict[str, str]:
        return listeners.proxy_env(box.network, self._proxies)

    async def attach(self, box: BoxConfig, instance: NamespacesInstance, listener_fds: list[int]) -> None:
        """Hands a box's listeners to the egress worker, and closes `listener_fds`."""
        with contextlib.ExitStack() as closing:
            for fd in listener_fds:
                closing.callback(os.close, fd)
            if listener_fds:
                try:
                    pidfd = instance.tree.open_pidfd()
                except ProcessLookupError:
                    return  # whoever connects to its guest finds out why
                closing.callback(os.close, pidfd)
                await self._configure(self._boxes.setdefault(instance, box), instance, [pidfd, *listener_fds])

    async def reattach(self, box: BoxConfig, instance: NamespacesInstance) -> None:
        """Puts `box.network` in force, opening new listeners if the worker has none for the box."""
        if instance.record["roles"] or self.roles(box):
            self._boxes[instance] = box
            await self._restore(instance)

    def forget(self, instance: NamespacesInstance) -> None:
        self._boxes.pop(instance, None)

    async def _restore(self, instance: NamespacesInstance) -> None:
        async with self._reattach_lock:
            box, record = self._boxes.get(instance), instance.record
            if box is None or await self._configure(box, instance):
                return
            is_first, roles = not record["roles"], record["roles"] or self.roles(box)
            request = {"pid": instance.tree.pid, "identity": record["identity"], "roles": roles, "redirect": is_first}
            response, listener_fds = await self._launcher.run_job("listen", request)
            if is_first:  # it started with no network
                instance.late_env = self.env(box) if response["redirected"] else listeners.PROXY_ENV
                record |= {"roles": roles, "late_env": instance.late_env}
                with contextlib.suppress(OSError):  # the next server would only do this again
                    write_instance(instance.folder, record)
            await self.attach(box, instance, listener_fds)

    async def _reattach_all(self) -> None:
        for instance, box in list(self._boxes.items()):
            try:
                await self._restore(instance)
            except (LaunchError, DeskboxError) as error:
                log.warning("Box %r has lost its network (%s). Stop and start it.", box.name, error)

    async def _configure(self, box: BoxConfig, instance: NamespacesInstance, fds: Sequence[int] = ()) -> bool:
        policy = dataclasses.replace(box.network, mirrors=self._aliased_mirrors)
        if policy.mode == "public" or policy.has_packages:
            policy = self._with_mirrors(policy)
        roles, cpus = instance.record["roles"], box.limits.get("cpus", 0)
        return await self._egress.configure(_key(instance), box.id, box.name, policy, roles, fds, cpus)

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
