"""Helpers that change a box's mounts."""


def change(box, **body):
    return box.request("PATCH", "/mounts", json=body)


def mount(box, source, target, **options):
    return change(box, add=[{"source": str(source), "target": target, **options}])


def targets(box):
    return [each["target"] for each in box.get().json()["mounts"]]
