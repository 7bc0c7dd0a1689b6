"""The tests that every runtime passes. They need pytest, which the `conformance` extra installs.

from deskbox.conformance import RuntimeContract

class TestMyRuntime(RuntimeContract):
    runtime = "mine"
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.contract")

from .contract import RuntimeContract  # noqa: E402

__all__ = ["RuntimeContract"]
