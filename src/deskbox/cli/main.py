"""The entry point: parses the command line, runs the handler, and turns errors into an exit code."""

import gc
import json
import os
import sys
from collections.abc import Sequence

from ..base.errors import DeskboxError
from . import output
from .parser import build_parser

# 128 plus the signal's number, as a shell reports it.
_EXIT_SIGINT = 130
_EXIT_SIGPIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    if "_ARGCOMPLETE" in os.environ:  # the script of `deskbox completion` is asking
        from .completion import complete

        complete()
    argv = sys.argv[1:] if argv is None else argv
    gc.disable()  # imports make no garbage
    parser = build_parser(only=next((word for word in argv if word != "--"), ""))
    args = parser.parse_args(argv)
    if "handler" not in args:
        parser.print_help()
        return 0
    from ..base.settings import runtime_directory  # only now, as --help loads no settings

    gc.freeze()  # so that the collector does not walk the modules, not even at exit
    gc.enable()
    runtime_directory.export()
    try:
        exit_code: int | None = args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would complain again
        return _EXIT_SIGPIPE
    except KeyboardInterrupt:
        return _EXIT_SIGINT
    except (DeskboxError, OSError) as error:
        if isinstance(error, OSError):
            message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
            error = DeskboxError("file_error", message)
        if getattr(args, "json", False):
            print(json.dumps({"detail": error.message, "code": error.code}))
        output.print_error(error)
        return int(args.error_exit_code)
    return exit_code or 0
