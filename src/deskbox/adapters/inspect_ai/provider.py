"""The sandbox provider: it creates a box for each sample, and deletes it afterwards."""

import collections
import contextlib
import dataclasses
import secrets
import sys
from typing import Self, cast

import anyio
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType, sandboxenv
from rich.markup import escape

from ...base.errors import DeskboxError
from ...client.aio.box import AsyncBox
from ...client.aio.client import AsyncClient
from ...client.exceptions import BoxNotFoundError
from ...client.options import Limits
from . import box_builder, docker_builder
from .environment import ROOT, BoxEnvironment, default_user, prepare_working_dir, warn_of_sudoers
from .service import Build, Service, differs_by_sample, parse_service

_RUN_LABEL = "deskbox.inspect"
_TASK_LABEL = "deskbox.inspect-task"
# A sample may wait for capacity as long as others take to finish.
_CAPACITY_TIMEOUT = 24 * 3600


class _Evaluation:
    """What the samples of one evaluation share. Inspect runs one evaluation at a time in a process."""

    def __init__(self) -> None:
        self.id = secrets.token_hex(6)
        self._built: dict[Build, Service] = {}
        self._users: dict[tuple[str | None, str | None], str] = {}
        self._locks = collections.defaultdict[object, anyio.Lock](anyio.Lock)

    def new_box(self, task_name: str, service: Service, user: str | None) -> AsyncBox:
        return AsyncBox(
            service.image,
            wait=_CAPACITY_TIMEOUT,
            snapshot=service.snapshot,
            user=user,
            env=service.env,
            network=service.network,
            allow=[],
            host_ports=[],
            limits=cast(Limits, service.limits),
            labels={_RUN_LABEL: self.id, _TASK_LABEL: task_name[:200]},
        )

    async def user_of(self, task_name: str, service: Service) -> str:
        """Returns the service's user, or else its image's, which is looked up once in a temporary box."""
        if service.user:
            return service.user
        source = service.image, service.snapshot
        async with self._locks[source]:
            if source not in self._users:
                async with self.new_box(task_name, service, None) as box:
                    self._users[source] = await default_user(box)
        return self._users[source]

    async def with_image(self, service: Service) -> Service:
        """Returns the service with its image built. Each Dockerfile is built once."""
        if (build := service.build) is None:
            return service
        async with self._locks[build]:
            if build not in self._built:
                build_image = docker_builder.build if await docker_builder.is_available() else box_builder.build
                self._built[build] = await build_image(build)
        built = self._built[build]
        return dataclasses.replace(
            service,
            image=built.image,
            snapshot=built.snapshot,
            env={**built.env, **service.env},
            working_dir=service.working_dir or built.working_dir,
            user=service.user or built.user,
        )


@sandboxenv(name="deskbox")
class DeskboxSandboxEnvironment(BoxEnvironment):
    """The `deskbox` sandbox.

    `sandbox().as_type(DeskboxSandboxEnvironment).box` is the sample's AsyncBox, with its browser and snapshots.
    """

    _evaluation = _Evaluation()

    @classmethod
    def config_files(cls) -> list[str]:
        return ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml", "Dockerfile"]

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Starts a trial box, which pulls or builds the image and shows any error before a model is paid for."""
        try:
            if not differs_by_sample(config):
                trial = await cls._open(task_name, dataclasses.replace(parse_service(config, {}), start=()))
                async with trial.box as box:
                    await warn_of_sudoers(box, trial._user)
        except DeskboxError as error:
            raise PrerequisiteError(escape(error.message)) from None

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        service = parse_service(config, metadata)
        return {service.name: await cls._open(task_name, service)}

    @classmethod
    async def _open(cls, task_name: str, service: Service) -> Self:
        service = await cls._evaluation.with_image(service)
        user = await cls._evaluation.user_of(task_name, service)
        run_as = None if user == ROOT else user
        box = await cls._evaluation.new_box(task_name, service, ROOT)
        try:
            folder = service.working_dir or box.info.workspace
            await prepare_working_dir(box, user, folder)
            if service.start:
                await box.spawn(service.start, cwd=folder, env=service.env, user=run_as)
        except BaseException:
            with anyio.CancelScope(shield=True):
                await box.delete()
            raise
        return cls(box, folder, service.env, run_as)

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        with anyio.CancelScope(shield=True):
            for environment in environments.values():
                await environment.as_type(cls).box.delete()

    @classmethod
    async def task_cleanup(cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool) -> None:
        """Deletes or keeps the boxes that the server lists, including those whose creation was interrupted."""
        ended, cls._evaluation = cls._evaluation, _Evaluation()
        async with AsyncClient() as client:
            for info in await client.boxes.list({_RUN_LABEL: ended.id}):
                try:
                    box = await client.boxes.get(info.id)
                    await (box.delete() if cleanup else box.keep())
                except BoxNotFoundError:
                    continue
                if not cleanup:
                    print(
                        f"Kept the box {box.name}. To delete it: inspect sandbox cleanup deskbox {box.name}",
                        file=sys.stderr,
                    )

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:  # noqa: A002
        try:
            async with AsyncClient() as client:
                boxes = await client.boxes.list()
                matching = [box for box in boxes if _RUN_LABEL in box.labels and id in (None, box.id, box.name)]
                if id and not matching:
                    raise DeskboxError("box_not_found", f"Inspect made no box {id}. `deskbox ls` lists the boxes.")
                for box in matching:
                    with contextlib.suppress(BoxNotFoundError):
                        await client.boxes.delete(box.id)
                    print(f"{box.name} is removed")
        except DeskboxError as error:
            raise PrerequisiteError(escape(error.message)) from None
