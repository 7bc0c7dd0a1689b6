"""The SDK's abilities that need more than one user in a box."""

# ruff: noqa: F811

import pytest

from ..support.beds import need_root
from ..support.sdk import (
    box,  # noqa: F401
    client,  # noqa: F401
    variant,  # noqa: F401
)

pytestmark = pytest.mark.anyio


async def test_commands_and_files_take_a_user(box):
    need_root()
    await box.files.write("/tmp/theirs", "", user="nobody")
    assert (await box.run("id -un; stat -c %U /tmp/theirs", user="nobody")).stdout == "nobody\nnobody\n"
    with pytest.raises(PermissionError):
        await box.files.mkdir("/root/theirs", user="nobody")
