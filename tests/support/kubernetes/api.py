"""A minimal Kubernetes API client for the tests, which is much faster than running kubectl."""

import json
import ssl
import threading
import time

import httpx2

_GROUPS = {
    "apis/apps/v1": ("deployments", "statefulsets"),
    "apis/networking.k8s.io/v1": ("networkpolicies", "ingresses"),
    "apis/node.k8s.io/v1": ("runtimeclasses",),
    "apis/rbac.authorization.k8s.io/v1": ("roles", "rolebindings", "clusterroles", "clusterrolebindings"),
    "apis/storage.k8s.io/v1": ("storageclasses",),
}


class Api:
    """An API client. A `path` is a plural, then optionally a name and a subresource: "pods/web/status"."""

    def __init__(self, url, authority, token, namespace=None):
        trust, headers = ssl.create_default_context(cafile=authority), {"Authorization": f"Bearer {token}"}
        self.http = httpx2.Client(base_url=url, verify=trust, headers=headers, timeout=60, trust_env=False)
        self._within = f"namespaces/{namespace}/" if namespace else ""

    def get(self, path, **params):
        """Returns the object, or None if it does not exist."""
        response = self.http.get(self._url(path), params=params)
        return None if response.status_code == 404 else _content(response)

    def list(self, path, **params):
        return self.get(path, **params)["items"]

    def create(self, path, name, labels=None, **fields):
        return _content(self.http.post(self._url(path), json={"metadata": {"name": name, "labels": labels}, **fields}))

    def patch(self, path, **fields):
        headers = {"Content-Type": "application/merge-patch+json"}
        return _content(self.http.patch(self._url(path), content=json.dumps(fields), headers=headers))

    def delete(self, path, **params):
        response = self.http.delete(self._url(path), params=params)
        return None if response.status_code == 404 else _content(response)

    def mirror(self, path, changed):
        """The objects by their uid, kept current by a thread that holds `changed` and notifies it."""
        objects = {}

        def follow():
            while True:
                try:
                    listing = self.get(path)
                    with changed:
                        objects.clear()
                        objects.update({item["metadata"]["uid"]: item for item in listing["items"]})
                        changed.notify_all()
                    for kind, item in self.watch(path, listing):
                        with changed:
                            objects[item["metadata"]["uid"]] = item
                            if kind == "DELETED":
                                del objects[item["metadata"]["uid"]]
                            changed.notify_all()
                except (httpx2.HTTPError, AssertionError):
                    time.sleep(0.2)

        threading.Thread(target=follow, daemon=True).start()
        return objects

    def watch(self, path, since):
        """Yields each change after the list or the object `since`."""
        params = {"watch": "1", "resourceVersion": since["metadata"]["resourceVersion"]}
        with self.http.stream("GET", self._url(path), params=params, timeout=None) as response:
            for event in map(json.loads, response.raise_for_status().iter_lines()):
                assert event["type"] != "ERROR"
                yield event["type"], event["object"]

    def _url(self, path):
        group = next((group for group, plurals in _GROUPS.items() if path.partition("/")[0] in plurals), "api/v1")
        return f"/{group}/{self._within}{path}"


def _content(response):
    assert response.is_success, response.text
    return response.json()
