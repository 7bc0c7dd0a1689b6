"""Servers on each runtime that has images, with the test images in them."""

from . import roots
from .server import ok

IMAGES = {"busybox:test": roots.busybox, "debian:test": roots.debian}


def environment(runtime, request):
    env = {"DESKBOX_RUNTIME": runtime, "DESKBOX_IMAGE": "busybox:test"}
    return env | (request.getfixturevalue("engine").env if runtime == "docker" else {})


def load_images(server, *names):
    """Imports BusyBox and the named test images, unless the server has them, and returns the server."""
    there = {name for image in ok(server.owner.get("/v1/images"))["images"] for name in image["names"]}
    for name in {"busybox:test", *names} - there:
        with IMAGES[name]().open("rb") as archive:
            ok(server.owner.post("/v1/images/import", params={"name": name}, content=archive))
    return server


def delete_boxes(server):
    for box in ok(server.owner.get("/v1/boxes"))["boxes"]:
        ok(server.owner.delete(f"/v1/boxes/{box['id']}", params={"discard": True}))
