"""The specs of pods and claims."""

from deskbox.runtimes import Volume
from deskbox.runtimes.kubernetes import manifests
from deskbox.runtimes.kubernetes.manifests import PodOptions


def pod(*, is_new=True, redirects=False, volume_claims=(), **changes):
    fields = {"image": "app:1", "preloads": False, "folders": ("/root", "/workspace"), "filled": (), "volumes": ()}
    plan = manifests.Plan(**fields | {"limits": {}, "options": PodOptions()} | changes)
    builder = manifests.Manifests(kit_image="kit:1", kit_source="source", redirects=redirects)
    return builder.box("name", plan, "own", volume_claims, is_new=is_new)


def init_containers(spec):
    return {container["name"]: container for container in spec["initContainers"]}


def test_a_box_gets_no_token_and_only_its_redirect_container_gets_net_admin():
    spec = pod(redirects=True)
    security = spec["containers"][0]["securityContext"]
    assert (spec["automountServiceAccountToken"], security["allowPrivilegeEscalation"]) == (False, False)
    assert security["capabilities"]["drop"] == ["ALL"]
    assert "NET_ADMIN" not in security["capabilities"]["add"]
    assert init_containers(spec)["redirect"]["securityContext"]["capabilities"]["add"] == ("NET_ADMIN",)


def test_a_claim_is_seeded_only_when_it_is_new_and_the_image_has_files_for_it():
    assert list(init_containers(pod())) == ["kit"]
    assert list(init_containers(pod(filled=("/root",), is_new=False))) == ["kit"]
    seed = init_containers(pod(filled=("/root",)))["seed"]
    files = "/.deskbox-claims/claim-0/files"
    assert seed["command"][-4:] == ["/root", f"{files}/root", "/workspace", f"{files}/workspace"]


def test_a_volume_replaces_the_boxs_own_folder_and_draws_the_pod_to_its_node():
    spec = pod(volumes=(Volume(name="data", target="/workspace", read_only=True),), volume_claims=["shared"])
    mounts = {mount.pop("mountPath"): mount for mount in spec["containers"][0]["volumeMounts"]}
    assert mounts["/root"] == {"name": "claim-0", "subPath": "files/root", "readOnly": False}
    assert mounts["/workspace"] == {"name": "claim-1", "subPath": "files", "readOnly": True}
    assert {"name": "claim-1", "persistentVolumeClaim": {"claimName": "shared"}} in spec["volumes"]
    (term,) = spec["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert term["labelSelector"] == {"matchLabels": {"volume.deskbox/shared": "true"}}


def test_requests_never_exceed_limits():
    options = PodOptions(cpu_request=2, memory_request_mb=64, resources={"example.com/gpu": 1})
    assert pod(limits={"cpus": 0.5, "memory_mb": 256}, options=options)["containers"][0]["resources"] == {
        "requests": {"cpu": "500m", "memory": "64Mi"},
        "limits": {"cpu": "500m", "memory": "256Mi", "example.com/gpu": "1"},
    }


def test_the_kubelet_cannot_expand_a_variable_in_a_folder_name():
    assert pod(folders=("/$(HOME)",))["containers"][0]["command"][-1] == "/$$(HOME)"


def test_nested_folders_share_one_mount():
    assert manifests.outermost(["/a/b", "/ab", "/a", "/a"]) == ("/a", "/ab")
