"""Running under Deskbox's AppArmor profile, which scripts/install-apparmor installs where it is needed.

Ubuntu gives no capabilities to an unconfined program in a user namespace, nor to any program that bubblewrap starts.
"""

import os
import subprocess

PROFILE = "deskbox-userns"
_WRAPPER = "/etc/deskbox/userns"


def wrapper() -> list[str]:
    """Returns the command that runs a program under the profile, or nothing if this user has no profile loaded."""
    is_usable = os.access(_WRAPPER, os.X_OK) and subprocess.run([_WRAPPER], capture_output=True).returncode == 0
    return [_WRAPPER] if is_usable else []
