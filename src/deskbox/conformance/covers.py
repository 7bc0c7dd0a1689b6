"""The part of the contract on `Mount.covers`, `Mount.pinned` and `Instance.add_covers`."""

import dataclasses
import os
from pathlib import Path

import pytest

from ..base.home import Home
from ..runtimes import BoxConfig, Cover, Instance, Mount
from .harness import Harness

_MANY = [f"many/{number}/key" for number in range(40)]
_FILES = ["top/secret", "top/plain", "top/sub/hidden", "top/sub/kept/file", "top/sub/a b/file", "top/sub/box/inner"]


def check(harness: Harness, folder: Path, monkeypatch: pytest.MonkeyPatch, *, is_live: bool) -> None:
    """Starts a box with a writable folder inside a read-only one, and covers in both."""
    top, sub = folder / "top", folder / "top/sub"
    _write(folder, [*_FILES, *(f"top/sub/{path}" for path in _MANY)], "real")
    runtime = harness.do(harness.boxes.runtime(harness.settings.runtime))
    start = runtime.start
    mounts: list[Mount] = []

    async def start_with_covers(config: BoxConfig) -> Instance:
        own = config.folder / "projects"
        _write(own, ["secret", "hidden", "box/inner", "inner"], "own")
        (own / "inner").write_text("inner\n")
        covers = [Cover(path=name, source=f"{own}/{name}") for name in ("hidden", "box")]
        covers += [Cover(path="box/inner", source=f"{own}/inner", read_only=True)]
        covers += [Cover(path=path, source=f"{own}/secret") for path in ("gone", "went/away", *_MANY)]
        above = (Cover(path="secret", source=f"{own}/secret"),)
        mounts[:] = [
            Mount(source=str(sub), target="/p/sub", covers=tuple(covers), pinned=("kept", "a b", "left")),
            Mount(source=str(top), target="/p", read_only=True, covers=above),
        ]
        return await start(dataclasses.replace(config, mounts=tuple(mounts)))

    monkeypatch.setattr(runtime, "start", start_with_covers)
    box = harness.create(network="none")
    own = Home(harness.settings.home).boxes / box.record.id / "projects"
    assert sorted(os.listdir(sub)) == ["a b", "box", "hidden", "kept", "many"]
    seen = harness.output(box, "cd /p; cat secret plain sub/hidden sub/box/inner sub/many/39/key")
    assert seen.split() == ["own", "real", "own", "inner", "own"]
    harness.output(box, "cd /p/sub; echo changed > hidden && touch box/made")
    assert ((sub / "hidden").read_text(), os.listdir(sub / "box")) == ("real\n", ["inner"])
    assert (own / "box/made").stat().st_uid == sub.stat().st_uid
    for attempt in ("mv kept x", "mv 'a b' x", "mv many x", "mv many/7 x", "rm hidden", "echo > box/inner", "> ../new"):
        assert not harness.succeeds(box, f"cd /p/sub && {attempt}"), attempt
    assert harness.output(box, "find /.deskbox /run -name hidden") == ""
    assert box.instance is not None
    if not is_live:
        assert not harness.do(box.instance.add_covers(mounts))
        return

    inode = (sub / "kept/file").stat().st_ino
    harness.output(box, "cd /p/sub; mv kept/file 'a b/moved'")
    assert (sub / "a b/moved").stat().st_ino == inode  # renamed, and not copied
    count = harness.output(box, "wc -l < /proc/1/mountinfo")
    assert harness.do(box.instance.add_covers(mounts[1:]))
    assert harness.do(box.instance.add_covers(mounts))
    assert harness.output(box, "wc -l < /proc/1/mountinfo") == count

    _write(sub, ["saved", "went/away", "left/file"], "real")
    (sub / "saved").rename(sub / "hidden")
    if harness.capabilities.pause:
        harness.do(box.instance.set_paused(True))
    assert harness.do(box.instance.add_covers(mounts))
    if harness.capabilities.pause:
        harness.do(box.instance.set_paused(False))
    assert harness.output(box, "cd /p/sub; cat hidden went/away").split() == ["changed", "own"]
    for attempt in ("mv went x", "mv left x"):
        assert not harness.succeeds(box, f"cd /p/sub && {attempt}"), attempt
    assert not harness.do(box.instance.add_covers([Mount(source=str(sub), target="/new")]))
    harness.do(box.delete())
    assert not own.parent.exists()


def _write(folder: Path, paths: list[str], text: str) -> None:
    for path in paths:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(f"{text}\n")
