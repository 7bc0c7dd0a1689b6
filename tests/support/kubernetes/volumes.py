"""A stand-in for a storage driver: each claim of the default class gets a folder at once. Sizes are not enforced."""

import shutil
import threading

CLASS = "folders"

_ANY_NODE = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}]}


def provide(api, folder):
    api.create("storageclasses", CLASS, provisioner="deskbox.test/folders")
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    api.patch(f"storageclasses/{CLASS}", metadata={"annotations": default})
    threading.Thread(target=_follow_claims, args=(api, folder), daemon=True).start()


def _follow_claims(api, folder):
    changed, provided = threading.Condition(), set()
    claims = api.mirror("persistentvolumeclaims", changed)

    def wanted():
        return {uid: claim for uid, claim in claims.items() if claim["spec"].get("storageClassName") == CLASS}

    while True:
        with changed:
            changed.wait_for(lambda known=provided: wanted().keys() != known)
            now = wanted()
        for uid in now.keys() - provided:
            _make_volume(api, folder / uid, now[uid])
        for uid in provided - now.keys():
            api.delete(f"persistentvolumes/{uid}")
            shutil.rmtree(folder / uid, ignore_errors=True)
        provided = set(now)


def _make_volume(api, folder, claim):
    """Makes a `local` volume, which honours fsGroup. Like a new ext4 disk, it is owned by root and not empty."""
    (folder / "lost+found").mkdir(mode=0o700, parents=True)
    spec = {
        "storageClassName": CLASS,
        "accessModes": claim["spec"]["accessModes"],
        "capacity": claim["spec"]["resources"]["requests"],
        "claimRef": {key: claim["metadata"][key] for key in ("namespace", "name", "uid")},
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": _ANY_NODE},
    }
    api.create("persistentvolumes", folder.name, spec=spec)
