"""What the runtime's account must be allowed, in the boxes' namespace alone, and `deskbox doctor`'s look at that."""

import asyncio

from ...base.settings import Settings
from ..interface import Finding
from .api import GROUPS, Api
from .isolation import OPT_OUT
from .streams import is_direct

Rights = dict[str, tuple[str, ...]]

NEEDED: Rights = {
    "pods": ("create", "get", "list", "watch", "patch", "delete"),
    "pods/log": ("get",),
    "persistentvolumeclaims": ("create", "get", "list", "patch", "delete"),
    "secrets": ("create",),
    "configmaps": ("create", "get", "list", "delete"),
    "networkpolicies": ("create", "patch", "delete"),
    "events": ("list",),
}
THROUGH_THE_API: Rights = {"pods/portforward": ("get", "create")}
WITH_A_RUNTIME_CLASS: Rights = {"pods/exec": ("get", "create")}
"""Also only through the API."""

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def examine(settings: Settings) -> list[Finding]:
    async with Api.connected(settings) as api:
        version = (await api.call("GET", "/version")).get("gitVersion")
        needed = dict(NEEDED)
        if not is_direct(api, settings):
            needed |= THROUGH_THE_API | (WITH_A_RUNTIME_CLASS if settings.kube_runtime_class else {})
        pairs = [(verb, resource) for resource, verbs in needed.items() for verb in verbs]
        answers = await asyncio.gather(*(_may(api, *pair) for pair in pairs), return_exceptions=True)
        for error in (answer for answer in answers if isinstance(answer, BaseException)):
            raise error
        way = "directly" if is_direct(api, settings) else "through the API server"
    findings = [Finding("cluster", "ok", f"Kubernetes {version} at {api.url}; pods are reached {way}")]
    if missing := [" ".join(pair) for pair, is_allowed in zip(pairs, answers, strict=True) if not is_allowed]:
        detail = f"in the namespace {api.namespace} we cannot {', '.join(missing)}"
        findings.append(
            Finding("rights", "failed", detail, "Bind a Role that has them, or set DESKBOX_KUBE_NAMESPACE.")
        )
    else:
        findings.append(Finding("rights", "ok", f"all that it takes, in the namespace {api.namespace}"))
    if settings.kube_allow_open_network:
        detail = "not checked, so boxes may reach whatever a pod can"
        findings.append(Finding("network policy", "warning", detail, f"Unset {OPT_OUT} where the cluster enforces it."))
    return findings


async def _may(api: Api, verb: str, path: str) -> bool:
    resource, _, part = path.partition("/")
    about = {"namespace": api.namespace, "verb": verb, "resource": resource, "subresource": part}
    review = {"spec": {"resourceAttributes": about | {"group": GROUPS.get(resource, "")}}}
    return bool((await api.call("POST", _REVIEWS, review))["status"]["allowed"])
