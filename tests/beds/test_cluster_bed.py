"""Checks of the test cluster's own stand-ins, which the other Kubernetes tests rely on."""

import pytest

from ..support.beds import eventually

pytestmark = pytest.mark.xdist_group("kubernetes")

SERVE = "echo hello > /tmp/index.html; httpd -p 81 -h /tmp; httpd -f -p 80 -h /tmp"


def wait_for_exit(namespace, name):
    def ended():
        statuses = namespace.api.get(f"pods/{name}")["status"].get("containerStatuses")
        return statuses and statuses[0]["state"].get("terminated")

    return eventually(ended)


def test_policy_holds_from_a_pods_first_packet_and_only_where_it_is_enforced(cluster, namespace):
    web = {"podSelector": {"matchLabels": {"app": "web"}}}
    only_to_web = {
        "podSelector": {},
        "policyTypes": ["Egress"],
        "egress": [{"to": [web | {"namespaceSelector": {}}], "ports": [{"port": 80}]}],
    }
    with cluster.namespace(enforced=True) as enforced:
        for each in (namespace, enforced):
            each.api.create("networkpolicies", "only-to-web", spec=only_to_web)
        namespace.start_pod("web", SERVE, {"app": "web"})
        address = namespace.ready_pod("web")["status"]["podIP"]
        for each in (namespace, enforced):
            each.start_pod("client", f"for port in 81 80; do timeout 1 wget -qO- {address}:$port; done")
        for each, answers in ((namespace, 2), (enforced, 1)):
            wait_for_exit(each, "client")
            assert each.kubectl("logs", "client").count("hello") == answers
