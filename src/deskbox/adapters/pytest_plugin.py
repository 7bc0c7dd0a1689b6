"""Fixtures that give a test a box. pytest loads this in every run, so the SDK is imported only when one is used."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from ..base.errors import DeskboxError

if TYPE_CHECKING:
    from ..client.sdk import Box, Client

_BOXES = pytest.StashKey[list["Box"]]()
_MAX_LABEL_CHARS = 256


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("deskbox").addoption(
        "--deskbox-keep-failed", action="store_true", help="Keep the boxes of tests that fail, to look into them."
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "deskbox(image, **options): the arguments with which the test's boxes are created"
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when != "teardown" and item.config.getoption("--deskbox-keep-failed"):
        lines = [_keep(box) for box in item.stash.get(_BOXES, []) if box.info.state != "gone"]
        if lines:
            report.sections.append(("deskbox", "\n".join(lines)))
    return report


def _keep(box: "Box") -> str:
    try:
        box.keep()
    except DeskboxError as error:
        return f"Box {box.name} could not be kept. {error}"
    return f"Box {box.name} is kept. Look with `deskbox attach {box.name}`, and then `deskbox rm {box.name}`."


@pytest.fixture(scope="session")
def deskbox_client() -> Iterator["Client"]:
    """A client for the server at DESKBOX_URL, or else for this user's own, which is started if need be."""
    from ..client.sdk import Client

    with Client() as client:
        yield client


@pytest.fixture
def deskbox_factory(request: pytest.FixtureRequest, deskbox_client: "Client") -> Iterator[Callable[..., "Box"]]:
    """Creates boxes that are deleted after the test. It takes `deskbox.Box`'s arguments, which override the marks."""
    defaults: dict[str, Any] = {}
    for mark in reversed(list(request.node.iter_markers("deskbox"))):  # the nearest wins
        defaults |= dict(zip(["image"], mark.args, strict=False)) | dict(mark.kwargs)
    boxes = request.node.stash.setdefault(_BOXES, [])

    with contextlib.ExitStack() as stack:

        def create_box(image: str | None = None, **options: Any) -> "Box":
            arguments: dict[str, Any] = defaults | options | ({"image": image} if image else {})
            arguments["labels"] = {"pytest": request.node.nodeid[-_MAX_LABEL_CHARS:], **(arguments.get("labels") or {})}
            box = stack.enter_context(deskbox_client.boxes.create(**arguments))
            boxes.append(box)
            return box

        yield create_box


@pytest.fixture
def deskbox_box(deskbox_factory: Callable[..., "Box"]) -> "Box":
    """A new box, which is deleted after the test."""
    return deskbox_factory()
