"""Loading a part on first use."""

import asyncio
import sys

from deskbox.base.lazy import Lazy


def test_a_part_is_imported_on_first_use_and_built_once(tmp_path, monkeypatch):
    (tmp_path / "lazy_part.py").write_text("def build(calls):\n    calls.append(1)\n    return object()\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("deskbox.base.lazy.gc.freeze", lambda: None)
    calls = []
    lazy = Lazy("lazy_part", None, calls)
    assert "lazy_part" not in sys.modules

    async def use_concurrently():
        return await asyncio.gather(lazy.get(), lazy.get())

    first, second = asyncio.run(use_concurrently())
    del sys.modules["lazy_part"]
    assert first is second is lazy.get_blocking()
    assert calls == [1]
