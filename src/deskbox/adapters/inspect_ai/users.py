"""The user that a sample's commands run as.

Tasks hide their answers from the model in files that root owns, and a box's own user has sudo. So a sample's box
belongs to root, and each command names the task's user.
"""

import logging

from ...client.aio.box import AsyncBox

ROOT = "root"

_PRIVATE_WORKSPACE = "/workspace"

log = logging.getLogger("deskbox.inspect")


async def default_user(box: AsyncBox) -> str:
    """Returns the image's user, given a box that was created with no user of its own."""

    async def read_id(flag: str, user: str | None = None) -> str:
        return str(int((await box.run(["id", flag], user=user, check=True)).stdout))

    if (user := await read_id("-u")) == "0":
        return ROOT
    group = await read_id("-g")
    return user if group == await read_id("-g", user) else f"{user}:{group}"


async def has_default_workspace(box: AsyncBox) -> bool:
    """Returns whether the workspace is the empty default one, as it is when the image has no WORKDIR."""
    return box.info.workspace == _PRIVATE_WORKSPACE and not await box.files.list(_PRIVATE_WORKSPACE, user=ROOT)


async def prepare_working_dir(box: AsyncBox, user: str, folder: str) -> None:
    """Prepares the working directory for `user`. Raises DeskboxError if the box cannot run commands as that user."""
    if not await box.files.exists(folder):
        await box.files.mkdir(folder)
    if user != ROOT:
        await box.files.stat("/", user=user)
        if await has_default_workspace(box):
            await box.run(["chown", "--", user, _PRIVATE_WORKSPACE], check=True)


async def warn_of_sudoers(box: AsyncBox, user: str | None) -> None:
    if user and await box.files.exists("/etc/sudoers"):
        log.warning(f"The task's user, {user}, has no sudo in a box, whatever /etc/sudoers says.")
