"""Lints the GitHub Actions workflows."""

import os
import subprocess

from ..support import conda
from ..support.builds import CHECKOUT


def test_actionlint_and_shellcheck_accept_the_workflows():
    files = sorted(CHECKOUT.glob(".github/workflows/*.yml"))
    assert files
    argv = [conda.program("actionlint"), f"-shellcheck={conda.program('shellcheck')}", *files]
    done = subprocess.run(argv, env={"PATH": os.defpath}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
