import pytest

from deskbox.abilities.shell.output import Excerpt
from deskbox.accounts.android.device import Result, failure


@pytest.mark.parametrize(
    ("stdout", "stderr", "reason"),
    [(b"", b"", "it said nothing"), (b"Error:\n no room.", b"", "Error: no room"), (b"out", b"denied\n", "denied")],
)
def test_a_failure_quotes_the_device_or_says_that_it_was_silent(stdout, stderr, reason):
    error = failure("pm", Result(1, Excerpt(stdout), Excerpt(stderr)))
    assert (error.code, error.message) == ("android_failed", f"pm failed on the device: {reason}.")
