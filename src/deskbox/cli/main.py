"""The command's entry point. Each subcommand's module is imported only when it runs, which keeps `ls` quick."""

import importlib
import json
import os
import sys
from collections.abc import Sequence

from ..base.errors import DeskboxError
from .parser import build_parser
from .show import problem

# What Docker uses too: apart from any status that a command in the box is likely to have.
EXEC_FAILED = 125


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    args = parser.parse_args(argv)
    if "handler" not in args:
        parser.print_help()
        return 0
    module, function = args.handler.split(":")
    try:
        status: int | None = getattr(importlib.import_module(f".{module}", __package__), function)(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or the flush at exit would complain again
        return 141
    except KeyboardInterrupt:
        return 130
    except (DeskboxError, OSError) as error:
        if isinstance(error, OSError):
            error = DeskboxError(
                "file_error", f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
            )
        if getattr(args, "json", False):
            print(json.dumps({"detail": error.message, "code": error.code}))
        problem(error)
        return EXEC_FAILED if module == "execute" else 1
    return status or 0
