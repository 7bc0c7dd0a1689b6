"""Which pods and claims a starting server deletes, given the objects and state files of an earlier one."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock

from deskbox.runtimes.kubernetes.runtime import sweep_objects
from deskbox.runtimes.kubernetes.state import Installation


def test_only_objects_of_this_home_that_no_box_needs_are_deleted(tmp_path):
    installation = Installation(tmp_path)
    (tmp_path / "boxes/b1").mkdir(parents=True)
    (tmp_path / "boxes/b1/kubernetes.json").write_text(json.dumps({"format": 1, "pod": "used", "claim": "used"}))

    def item(name, labels=None):
        standard = {"deskbox.home": installation.label, "deskbox.format": "1"}
        return {"metadata": {"name": name, "labels": standard | (labels or {})}, "spec": {}}

    objects = [item("used"), item("orphan"), item(installation.new_name())]
    objects += [item("of-a-copy", {"deskbox.home": "other"}), item("newer", {"deskbox.format": "2"})]
    claims = [*objects, item("with-files", {"deskbox.box": "unknown"})]
    states = {number: SimpleNamespace(body=body, is_deleted_by_us=False) for number, body in enumerate(objects)}
    pods = AsyncMock(installation=installation, watch=SimpleNamespace(states=states))
    pods.api.list_all.side_effect = lambda resource, **_: ([] if resource == "configmaps" else claims, "1")

    asyncio.run(sweep_objects(pods, tmp_path, ["b1"]))

    pods.delete.assert_awaited_once_with("orphan")
    pods.api.delete.assert_awaited_once_with("persistentvolumeclaims/orphan")
