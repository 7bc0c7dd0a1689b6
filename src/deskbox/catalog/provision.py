"""Provisioning a box's image: pulling it, and running its template's setup once."""

import contextlib
import dataclasses
import functools
import secrets
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..auth import calls
from ..base.errors import DeskboxError
from ..base.tasks import BackgroundTasks, SharedJobs, ignore_progress
from ..box.audit import Event
from ..box.box import Box
from ..box.config import runtime_options
from ..box.open_runtimes import OpenRuntimes
from ..box.requests import TIMEOUT, Reply, call, open_request
from ..guest.shared.requests import PROCESS_READ, PROCESS_RUN
from ..images.names import HOST_IMAGE, LOCAL
from ..runtimes import Image, Images, Progress, Report
from ..state.records import BoxRecord
from ..state.spec import BoxSpec, Limits
from ..transport import sanitize
from .images import ImageCatalog

SETUP = "setup"
"""The `made_by` of the boxes that run setup commands. Callers never see one, and a leftover is deleted."""

_ERROR_OUTPUT_BYTES = 2000


class _SetupError(DeskboxError):
    """A setup command failed. Its output may hold a secret, so the message, which agents and logs get, has none."""

    def __init__(self, summary: str, template_name: str, output: str) -> None:
        advice = f"The owner can see its output with `deskbox template build {template_name}`."
        super().__init__("setup_failed", f"{summary} {advice}")
        self.for_owner = DeskboxError("setup_failed", f"{summary} Fix the template.\n{output}".strip())


class _ExitedProcess(Reply):
    id: str
    exit_code: int
    timed_out: bool
    stdout_bytes: int


class _RunReply(Reply):
    process: _ExitedProcess


class Provisioner:
    def __init__(
        self, runtimes: OpenRuntimes, catalog: ImageCatalog, tasks: BackgroundTasks, box_factory: Callable[..., Box]
    ) -> None:
        self._runtimes, self._catalog, self._box_factory = runtimes, catalog, box_factory
        self._jobs = SharedJobs[Progress](tasks)
        self._builders: set[Box] = set()

    @property
    def records(self) -> Iterable[BoxRecord]:
        return (box.record for box in self._builders)

    async def image_for(
        self, record: BoxRecord, report: Report = ignore_progress, *, rebuild: bool = False
    ) -> str | None:
        template = record.template
        if (await self._runtimes.get(record.runtime)).images is None:
            if record.image != HOST_IMAGE or template.setup:
                await self._catalog.images_of(record.runtime)
            return None
        images = await self._catalog.images_of(record.runtime)
        if template.setup and images.pull_only:
            message = f"The {record.runtime} runtime cannot save a template's setup. Build an image that has it done."
            raise DeskboxError("unsupported", message)
        # What a template or the settings name is the owner's choice.
        role = record.made_by if record.spec.image else "owner"
        base = await self._catalog.obtain(role, record.runtime, record.image, report, options=runtime_options(record))
        if not template.setup:
            return base.id
        name = f"{LOCAL}/deskbox-setup/{record.template_name}:{template.setup_key(base.id)}"
        image = None if rebuild else await images.find(name)
        set_up = functools.partial(self._set_up, record, images, base, name)
        try:
            return (image or await self._jobs.join((images, name), set_up, report)).id
        except _SetupError as error:
            if (caller := calls.caller()) and caller.is_person:  # several callers can be waiting for one setup
                raise error.for_owner from None
            raise

    async def _set_up(self, wanted: BoxRecord, images: Images, base: Image, name: str, report: Report) -> Image:
        template, box_id = wanted.template, secrets.token_hex(6)
        # Setup usually installs something, so a template's `none` is for its boxes alone.
        network = None if template.network == "none" else template.network
        limits = template.limits.model_copy(update={"disk_mb": None})
        record = dataclasses.replace(
            wanted,
            id=box_id,
            name=f"setup-{box_id}",
            spec=BoxSpec(limits=Limits(disk_mb=0)),
            template=template.model_copy(update={"network": network, "volumes": [], "start": [], "limits": limits}),
            image_id=base.id,
            made_by=SETUP,
            expires_at=None,
        )
        builder = self._box_factory(
            record, provision=_existing_image, on_gone=self._builders.discard, audit_state=False
        )
        self._builders.add(builder)
        try:
            await builder.create()
            for number, command in enumerate(template.setup, 1):
                report(Progress(f"setting up: {sanitize(command.splitlines()[0][:80] if command.strip() else '')}"))
                if failure := await run_setup_command(builder, command, template.setup_timeout_seconds):
                    summary = f"The setup of template {wanted.template_name!r} failed: command {number} {failure.how}."
                    raise _SetupError(summary, str(wanted.template_name), failure.output)
            await builder.stop(save=False)
            if not await images.find(name):
                await self._untag_earlier_builds(images, name)
            return await images.commit(builder.defaults.base_config(record), name)
        finally:
            with contextlib.suppress(DeskboxError):
                await builder.delete()

    async def _untag_earlier_builds(self, images: Images, name: str) -> None:
        """Untags the template's earlier builds, so that a prune removes them."""
        for image in await images.list():
            for other in image.names:
                if other.rpartition(":")[0] == name.rpartition(":")[0]:
                    with contextlib.suppress(DeskboxError):
                        await images.untag(other)


async def _existing_image(record: BoxRecord) -> str | None:
    return record.image_id


class SetupFailure(NamedTuple):
    how: str
    output: str
    """The end of the command's output."""


async def run_setup_command(box: Box, command: str, timeout: float) -> SetupFailure | None:
    handle = secrets.token_hex(5)
    script, cwd = f"exec 2>&1\n{command}", (await box.running()).workspace
    run = PROCESS_RUN(id=handle, command=script, cwd=cwd, env={}, stdin="none", timeout=timeout, inline=0)
    ended = (await call(box, run, _RunReply, audit=Event.of_command(run), timeout=timeout + TIMEOUT)).process
    if ended.exit_code == 0:
        return None
    offsets = [max(0, ended.stdout_bytes - _ERROR_OUTPUT_BYTES), 0]
    read = PROCESS_READ(id=handle, offsets=offsets, limit=_ERROR_OUTPUT_BYTES, wait=0, eager=False)
    async with open_request(box, read) as channel:
        output = (await channel.result())[1][: 2 * _ERROR_OUTPUT_BYTES].decode(errors="replace")
    how = f"took more than {timeout:g} s" if ended.timed_out else f"exited with {ended.exit_code}"
    return SetupFailure(how, "\n".join(map(sanitize, output.strip().splitlines())))
