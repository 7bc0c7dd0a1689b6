"""The NetworkPolicy that leaves a pod only its guest's port, and the check that the cluster enforces it.

The policy is the same for every network mode, as a box's guest relays all permitted traffic to the egress worker.
"""

import asyncio
import contextlib
import logging
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.settings import Settings
from ...base.tasks import cancel_all
from ...guest.shared import locations
from ..labels import HOME_LABEL
from . import netpol_probe, status
from .api import Object
from .manifests import PodOptions
from .pods import Pods
from .state import ROLE_LABEL
from .watch import PodState

OPEN_NETWORK_SETTING = "DESKBOX_KUBE_ALLOW_OPEN_NETWORK"

_VERDICTS = (netpol_probe.ENFORCED, netpol_probe.NOT_ENFORCED, netpol_probe.NO_CONTROL)
_NOT_ENFORCED = (
    "This cluster does not enforce NetworkPolicy, or another policy in the namespace opens every pod, so a box would "
    f"reach whatever a pod can. Install a network plug-in that enforces it, or accept that with "
    f"{OPEN_NETWORK_SETTING}=true."
)

log = logging.getLogger("deskbox")


class Isolation:
    def __init__(self, pods: Pods, settings: Settings) -> None:
        self._pods, self._api, self._settings = pods, pods.api, settings
        self._name = f"deskbox-{pods.installation.label}"
        self._checks: dict[str, asyncio.Task[DeskboxError | None]] = {}
        """One check for each choice of nodes and runtime class, as one may be confined and another not."""
        self._probe_lock = asyncio.Lock()

    def start_check(self, options: PodOptions) -> asyncio.Task[DeskboxError | None] | None:
        """Starts a check unless one is running or has passed. A cluster that failed may have been fixed since."""
        if self._settings.kube_allow_open_network:
            return None
        placement = options.model_dump_json(include={"runtime_class", "node_selector", "tolerations"})
        if (check := self._checks.get(placement)) is None or (check.done() and check.result()):
            check = self._checks[placement] = asyncio.create_task(self._check(options))
        return check

    async def require(self, options: PodOptions) -> None:
        """Raises DeskboxError unless such pods are known to be confined, or the operator has opted out."""
        if (check := self.start_check(options)) and (problem := await asyncio.shield(check)):
            raise DeskboxError(problem.code, problem.message)

    async def apply_policy(self) -> None:
        """Applies the policy. This precedes each pod and each box, as somebody may have changed or deleted it."""
        await self._apply(self._name, {}, ingress=[{"ports": _ports(locations.TLS_PORT)}])

    async def delete_policy(self) -> None:
        await self._api.delete(f"networkpolicies/{self._name}")

    async def close(self) -> None:
        await cancel_all(*self._checks.values())

    async def _check(self, options: PodOptions) -> DeskboxError | None:
        try:
            async with self._probe_lock:
                verdict = await self._probe(options)
        except DeskboxError as error:
            problem = DeskboxError(error.code, f"Cannot check that the cluster enforces NetworkPolicy. {error}")
        else:
            if verdict == netpol_probe.ENFORCED:
                return None
            problem = DeskboxError("unsupported", _NOT_ENFORCED)
            if verdict == netpol_probe.NO_CONTROL:
                message = "Cannot check that the cluster enforces NetworkPolicy: pods that may reach each other do not."
                advice = f"Fix its network, or set {OPEN_NETWORK_SETTING}=true."
                problem = DeskboxError("runtime_unavailable", f"{message} {advice}")
        log.warning("No box can start. %s", problem)
        return problem

    async def _probe(self, options: PodOptions) -> int:
        """Probes between two pods under the boxes' policy. A second policy opens a single port between them."""
        pods, name = self._pods, f"{self._name}-check"
        source = Path(netpol_probe.__file__).read_text()
        peers = [{"podSelector": self._selector({ROLE_LABEL: "check"})}]
        try:
            await self.apply_policy()
            await self._apply(
                name,
                {ROLE_LABEL: "check"},
                ingress=[{"from": peers, "ports": _ports(netpol_probe.OPEN_PORT, netpol_probe.CLOSED_PORT)}],
                egress=[{"to": peers, "ports": _ports(netpol_probe.OPEN_PORT)}],
            )
            async with pods.temporary("check", pods.manifests.python(source, [], options)) as listener:
                address = await pods.wait(listener, status.address)
                async with pods.temporary("check", pods.manifests.python(source, [address], options)) as prober:
                    return await pods.wait(prober, _verdict)
        finally:
            with contextlib.suppress(DeskboxError):  # it opens nothing but the pods of a check
                await self._api.delete(f"networkpolicies/{name}")

    async def _apply(self, name: str, labels: dict[str, str], **rules: list[Object]) -> None:
        spec = {"podSelector": self._selector(labels), "policyTypes": ["Ingress", "Egress"], "egress": [], **rules}
        kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
        metadata = self._pods.installation.metadata(name, "policy")
        await self._api.apply("networkpolicies", kind | {"metadata": metadata, "spec": spec})

    def _selector(self, labels: dict[str, str]) -> Object:
        return {"matchLabels": {HOME_LABEL: self._pods.installation.label} | labels}


def _ports(*ports: int) -> list[Object]:
    return [{"protocol": "TCP", "port": port} for port in ports]


def _verdict(pod: PodState) -> int | None:
    code = status.state(pod, "terminated").get("exitCode")
    return code if code in _VERDICTS else None
