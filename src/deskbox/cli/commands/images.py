"""`image` and `volume`."""

from argparse import Namespace
from typing import Any

from ...client.rest import quote_segment
from .. import output, transfer
from ..arguments import RUNTIME, CommandSet, argument, flag, names
from ..connection import client_of, run_job

commands = CommandSet()
image_actions = commands.group("image")
volume_actions = commands.group("volume")


@image_actions.action("pull", "Fetch an image from its registry, with your Docker credentials.", "name", RUNTIME)
def pull(args: Namespace) -> None:
    _print_images(args, run_job(args, "/v1/images/pull", {"name": args.name}))


@image_actions.action(
    "import",
    "Import an image from an archive, or from Docker.",
    argument("source", help="What `docker save` writes, an OCI archive or a root file system; - is stdin."),
    argument("name", nargs="?", help="Default: the name that the image has."),
    flag("--docker", help="The source is an image in the server's Docker engine."),
    RUNTIME,
)
def import_image(args: Namespace) -> None:
    if args.docker:
        listing = run_job(args, "/v1/images/import-from-docker", {"source": args.source, "name": args.name})
    else:
        with transfer.upload_archive(args.source) as chunks:
            listing = run_job(args, "/v1/images/import", stream=chunks, name=args.name)
    _print_images(args, listing)


@image_actions.action("ls", "List the images.", RUNTIME)
def list_images(args: Namespace) -> None:
    _print_images(args, client_of(args).call("GET", "/v1/images", runtime=args.runtime))


@image_actions.action("rm", "Remove images that no box needs.", names("IMAGE"), RUNTIME)
def remove_images(args: Namespace) -> int:
    client = client_of(args)
    return output.remove_each(args, lambda name: client.call("DELETE", "/v1/images", name=name, runtime=args.runtime))


@image_actions.action(
    "prune",
    "Remove the images that have no name and no box.",
    flag("-a", "--all", help="Remove unused images that have names too."),
    RUNTIME,
)
def prune(args: Namespace) -> None:
    removed = client_of(args).call("POST", "/v1/images/prune", all=args.all, runtime=args.runtime)
    if removed["images"] or args.json:
        _print_images(args, removed)
    else:
        print("no image was removed" + ("" if args.all else "; --all takes those with names too"))


@volume_actions.action("ls", "List the volumes.")
def list_volumes(args: Namespace) -> None:
    listing = client_of(args).call("GET", "/v1/volumes")
    rows = [[volume["name"], volume["runtime"], " ".join(volume["boxes"])] for volume in listing["volumes"]]
    output.print_listing(args, listing, ["NAME", "RUNTIME", "BOXES"], rows)


@volume_actions.action("rm", "Delete volumes and their files.", names("NAME"))
def remove_volumes(args: Namespace) -> int:
    client = client_of(args)
    return output.remove_each(args, lambda name: client.call("DELETE", f"/v1/volumes/{quote_segment(name)}"))


def _print_images(args: Namespace, listing: dict[str, Any]) -> None:
    rows = []
    for image in listing["images"]:
        short_id = image["id"].removeprefix("sha256:")[:12]
        size = f"{image['size_bytes'] / 1e6:.0f} MB"
        rows += [[name, short_id, size, " ".join(image["boxes"])] for name in image["names"] or ["(no name)"]]
    output.print_listing(args, listing, ["NAME", "ID", "SIZE", "BOXES"], rows)
