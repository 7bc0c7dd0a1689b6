"""The permissions that the runtime needs in the boxes' namespace, and `deskbox doctor`'s check of them."""

import asyncio

from ...base.settings import Settings
from ..interface import Finding
from .api import GROUPS, Api
from .isolation import OPEN_NETWORK_SETTING
from .streams import is_direct

Permissions = dict[str, tuple[str, ...]]

NEEDED: Permissions = {
    "pods": ("create", "get", "list", "watch", "patch", "delete"),
    "pods/log": ("get",),
    "persistentvolumeclaims": ("create", "get", "list", "patch", "delete"),
    "secrets": ("create",),
    "configmaps": ("create", "get", "list", "delete"),
    "networkpolicies": ("create", "patch", "delete"),
    "events": ("list",),
}
THROUGH_THE_API: Permissions = {"pods/portforward": ("get", "create")}
WITH_A_RUNTIME_CLASS: Permissions = {"pods/exec": ("get", "create")}
"""Needed only when pods have a runtime class and are reached through the API server."""

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


async def examine(settings: Settings) -> list[Finding]:
    async with Api.connected(settings) as api:
        version = (await api.call("GET", "/version")).get("gitVersion")
        needed = dict(NEEDED)
        if not is_direct(api, settings):
            needed |= THROUGH_THE_API | (WITH_A_RUNTIME_CLASS if settings.kube_runtime_class else {})
        pairs = [(verb, resource) for resource, verbs in needed.items() for verb in verbs]
        results = await asyncio.gather(*(_is_allowed(api, *pair) for pair in pairs), return_exceptions=True)
        for error in (result for result in results if isinstance(result, BaseException)):
            raise error
        route = "directly" if is_direct(api, settings) else "through the API server"
    findings = [Finding("cluster", "ok", f"Kubernetes {version} at {api.url}; pods are reached {route}")]
    if missing := [" ".join(pair) for pair, is_allowed in zip(pairs, results, strict=True) if not is_allowed]:
        detail = f"in the namespace {api.namespace} we cannot {', '.join(missing)}"
        fix = "Bind a Role with those RBAC permissions, or set DESKBOX_KUBE_NAMESPACE."
        findings.append(Finding("rights", "failed", detail, fix))
    else:
        findings.append(Finding("rights", "ok", f"the needed RBAC permissions, in the namespace {api.namespace}"))
    if settings.kube_allow_open_network:
        detail = "not checked, so boxes may reach whatever a pod can"
        fix = f"Unset {OPEN_NETWORK_SETTING} where the cluster enforces it."
        findings.append(Finding("network policy", "warning", detail, fix))
    return findings


async def _is_allowed(api: Api, verb: str, path: str) -> bool:
    resource, _, subresource = path.partition("/")
    attributes = {"namespace": api.namespace, "verb": verb, "resource": resource, "subresource": subresource}
    review = {"spec": {"resourceAttributes": attributes | {"group": GROUPS.get(resource, "")}}}
    return bool((await api.call("POST", _REVIEWS, review))["status"]["allowed"])
