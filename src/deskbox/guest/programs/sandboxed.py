"""The guest's entry point under bubblewrap. With the argument --probe, it only reports that it could have run."""

import gc
import os
import sys

from .startup import Bundle


def main() -> None:
    # A security module can deny the capabilities that the kernel still lists, so only using one tells.
    try:
        os.chroot("/")
    except PermissionError:
        sys.exit("root is denied its capabilities in the namespace")
    if sys.argv[1] == "--probe":
        print("ok")
    else:
        gc.disable()  # nothing that is imported ever becomes garbage
        with Bundle():
            from ..core import proc_files
            from . import main as guest
        gc.freeze()
        gc.enable()
        proc_files.keep_current()
        guest.main()
