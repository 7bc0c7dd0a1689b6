"""Building a simple Dockerfile without Docker: its steps run in a box, whose snapshot stands in for the image."""

import hashlib
import json
import os
import posixpath
import tempfile

import anyio.to_thread

from ...base.errors import DeskboxError
from ...client.aio.box import AsyncBox
from ...client.aio.client import AsyncClient
from ...client.exceptions import NotDirectoryError, PathNotFoundError
from .build_context import BuildContext, Selection
from .dockerfile import Copy, Dockerfile, Plan, Run, Workdir
from .environment import has_default_workspace
from .service import BUILD_TIMEOUT, Build, Service, build_error

# Part of the cache key. Raise it when the way in which steps run changes, so that images are rebuilt.
_CACHE_VERSION = 1


async def build(spec: Build) -> Service:
    """Builds the Dockerfile, unless a snapshot of the same inputs exists. Returns the settings to start boxes with."""
    dockerfile = Dockerfile(spec)
    async with AsyncClient() as client, AsyncBox(dockerfile.base, client=client) as box:
        plan = dockerfile.plan(await _environment(box), await _initial_working_dir(box))
        selections, digest = await anyio.to_thread.run_sync(_resolve_inputs, spec, dockerfile, plan, box.info.image_id)
        name = f"inspect-{digest}"
        # Any agent can give a snapshot any name, so the creator must match too.
        cached = [
            each for each in await client.snapshots.list() if (each.name, each.made_by) == (name, box.info.made_by)
        ]
        if not cached:
            for step in plan.steps:
                try:
                    await _run_step(box, step, selections)
                except DeskboxError as error:
                    raise build_error(f"{spec.dockerfile}, line {step.line}, failed.", error.message) from None
            await box.stop()  # what a step left running must not be caught half-way through a write
            cached = [await box.snapshot(name)]
    working_dir = plan.working_dir if any(isinstance(step, Workdir) for step in plan.steps) else None
    return Service(snapshot=cached[-1].id, env=plan.env, working_dir=working_dir, user=plan.user)


async def _initial_working_dir(box: AsyncBox) -> str:
    return "/" if await has_default_workspace(box) else box.info.workspace


async def _environment(box: AsyncBox) -> dict[str, str]:
    listing = (await box.run(["cat", "/proc/self/environ"], check=True)).stdout
    return {name: value for name, equals, value in (entry.partition("=") for entry in listing.split("\0")) if equals}


def _resolve_inputs(
    spec: Build, dockerfile: Dockerfile, plan: Plan, image_id: str | None
) -> tuple[dict[int, Selection], str]:
    """Returns the files that each COPY selects, by its line, and a digest of every input of the build."""
    selections: dict[int, Selection] = {}
    if copies := [step for step in plan.steps if isinstance(step, Copy)]:
        context = BuildContext(spec)
        for copy in copies:
            with dockerfile.at(copy.line):
                selections[copy.line] = context.select(copy.sources)
                if len(copy.sources) > 1 and not copy.target.endswith("/"):
                    raise ValueError("with several sources, the target must end in a slash.")
    inputs = [
        _CACHE_VERSION,
        image_id,
        [step[1:] for step in plan.steps],
        [each.fingerprint() for each in selections.values()],
    ]
    return selections, hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:32]


async def _run_step(box: AsyncBox, step: Run | Workdir | Copy, selections: dict[int, Selection]) -> None:
    match step:
        case Run():
            await box.run(step.argv, env=step.env, cwd=step.cwd, user=step.user, timeout=BUILD_TIMEOUT, check=True)
        case Workdir():
            await _chown(box, step.owner, await _create_folder(box, step.path))
        case Copy():
            await _copy(box, step, selections[step.line])


async def _copy(box: AsyncBox, step: Copy, selection: Selection) -> None:
    folder = step.target
    if selection.is_one_file and not (folder.endswith("/") or await _is_folder(box, folder)):
        folder, name = posixpath.split(folder)
        selection = selection.renamed(name)
    created = await _create_folder(box, folder)
    with tempfile.TemporaryFile() as archive:
        await anyio.to_thread.run_sync(selection.pack, archive, step.mode)
        archive.seek(0)
        await box.files.unpack(folder, archive, user="root")
    await _chown(box, step.owner, [*created, *(posixpath.join(folder, name) for name in selection.entries)])


async def _is_folder(box: AsyncBox, path: str) -> bool:
    try:
        return (await box.files.stat(path, user="root")).type == "dir"
    except (PathNotFoundError, NotDirectoryError):
        return False


async def _create_folder(box: AsyncBox, path: str) -> list[str]:
    """Creates a folder with its parents, and returns the paths that were missing."""
    missing, path = [], posixpath.normpath(path)
    while path != "/" and not await _is_folder(box, path):
        missing.append(path)
        path = posixpath.dirname(path)
    if missing:
        await box.files.mkdir(missing[0], user="root")
    return missing


async def _chown(box: AsyncBox, owner: str | None, paths: list[str]) -> None:
    if owner and paths:
        # With no group, Docker takes the user's number for it.
        if ":" not in owner:
            uid = owner if owner.isdecimal() else (await box.run(["id", "-u", owner], check=True)).stdout.strip()
            owner = f"{owner}:{uid}"
        listing = b"\0".join(map(os.fsencode, paths))
        await box.run(["xargs", "-0", "chown", "-h", "--", owner], stdin=listing, cwd="/", user="root", check=True)
