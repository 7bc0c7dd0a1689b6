"""`python -m deskbox.runtimes.kit /opt/deskbox-kit`, in a Dockerfile, saves each pod from making its own kit."""

import sys
from pathlib import Path

from . import prebuild

prebuild(Path(sys.argv[1]))
