"""`drop-setid COMMAND`, which also wraps a package manager or tar when it is run under that program's name."""

import sys

from ..shared.locations import DROP_SETID, SET_ID_WRAPPERS
from . import set_id_tracer
from .wrappers import exec_wrapped


def main() -> None:
    name, *arguments = sys.argv[1:]
    argv = arguments if name == DROP_SETID else [name, *arguments]
    if not argv:
        sys.exit(f"Usage: {DROP_SETID} COMMAND [ARGUMENT...]")
    set_id_tracer.drop_bits()
    try:
        exec_wrapped(argv, SET_ID_WRAPPERS)
    except OSError as error:
        print(f"{argv[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)
