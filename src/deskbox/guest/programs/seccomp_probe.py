"""Succeeds only under a seccomp filter that forbids setuid files."""

import os
import stat
import sys


def main() -> None:
    try:
        os.chmod("/absent", stat.S_ISUID)
    except PermissionError:  # only a filter answers before the path is looked up
        return
    except FileNotFoundError:
        sys.exit("no seccomp filter is in force")
