"""Starting this command again under the runtime's wrapper, which gives it a cgroup of its own."""

import os
import sys

from ..runtimes import Runtime

_WRAPPED_ENV_VAR = "_DESKBOX_WRAPPED"


def restart_under_wrapper(runtime: Runtime) -> None:
    """Replaces this process, unless the runtime needs no wrapper or this has happened already."""
    if not os.environ.pop(_WRAPPED_ENV_VAR, None) and (wrapper := runtime.wrapper()):
        os.execvpe(wrapper[0], [*wrapper, sys.executable, *sys.orig_argv[1:]], os.environ | {_WRAPPED_ENV_VAR: "1"})
