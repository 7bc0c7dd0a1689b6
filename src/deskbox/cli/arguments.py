"""Declaring a command beside its handler, and the arguments and value parsers that several commands share."""

from argparse import OPTIONAL, REMAINDER, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from typing import Any, TypeVar

Argument = Callable[[ArgumentParser], object]
"""Adds one or more arguments to a command's parser."""

# A handler returns the exit code, or None for success.
_Handler = TypeVar("_Handler", bound=Callable[[Namespace], int | None])


class Parser(ArgumentParser):
    """Allows flags between an optional argument and the others, as in `mount BOX --workspace FOLDER`.

    argparse would hand out the arguments before the first flag as if there were no more.
    """

    _is_intermixing = False

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        counts = [action.nargs for action in self._actions if not action.option_strings]
        if self._is_intermixing or len(counts) < 2 or OPTIONAL not in counts or REMAINDER in counts:
            return super().parse_known_args(args, namespace)
        self._is_intermixing = True  # it calls this method
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_intermixing = False


class CommandSet:
    """The commands of one module, or the actions of one command such as `token`."""

    def __init__(self) -> None:
        self._builders: dict[str, Callable[[str, Any], None]] = {}
        self._summaries: dict[str, str] = {}

    def command(
        self, name: str, *arguments: Argument | str, json: bool = True, error_exit_code: int = 1
    ) -> Callable[[_Handler], _Handler]:
        """Returns a decorator that makes a function the handler of a command.

        A string among `arguments` names a required positional one. Every command takes --home, and --json unless
        `json` is false. The handler finds `name` in `args.command`.
        """

        def register(handler: _Handler) -> _Handler:
            def build(summary: str, subparsers: Any) -> None:
                parser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
                parser.set_defaults(handler=handler, command=name, error_exit_code=error_exit_code)
                parser.add_argument("--home", metavar="FOLDER", help="Use this folder instead of DESKBOX_HOME.")
                if json:
                    parser.add_argument("--json", action="store_true", help="Print JSON.")
                for each in arguments:
                    (argument(each) if isinstance(each, str) else each)(parser)

            self._builders[name] = build
            return handler

        return register

    def action(self, name: str, summary: str, *arguments: Argument | str) -> Callable[[_Handler], _Handler]:
        """Declares an action of a group, as `command` does. A command's own summary is in parser.py."""
        self._summaries[name] = summary
        return self.command(name, *arguments)

    def group(self, name: str) -> "CommandSet":
        """Declares a command that takes an action. Help lists the actions in the order of their declaration."""
        actions = CommandSet()

        def build(summary: str, subparsers: Any) -> None:
            action_parsers = subparsers.add_parser(name, help=summary).add_subparsers(metavar="ACTION", required=True)
            for action in actions._builders:
                actions.add_parser(action, actions._summaries[action], action_parsers)

        self._builders[name] = build
        return actions

    def add_parser(self, name: str, summary: str, subparsers: Any) -> None:
        self._builders[name](summary, subparsers)


def argument(*flags: str, **options: Any) -> Argument:
    return lambda parser: parser.add_argument(*flags, **options)


def flag(*flags: str, help: str) -> Argument:  # noqa: A002
    return argument(*flags, action="store_true", help=help)


def repeated(*flags: str, **options: Any) -> Argument:
    return argument(*flags, action="append", **options)


def names(metavar: str) -> Argument:
    """The one or more names that `output.act_on_each` goes through."""
    return argument("names", nargs="+", metavar=metavar)


def key_values(*flags: str, help: str) -> Argument:  # noqa: A002
    return repeated(*flags, type=key_value, default=[], metavar="KEY=VALUE", help=help)


def key_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ArgumentTypeError(f"write {text!r} as KEY=VALUE")
    return key, value


def positive_number(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) > 0):
        raise ArgumentTypeError("give a number above 0")
    return float(text)


def positive_integer(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise ArgumentTypeError("give a whole number above 0")
    return int(text)


NOTE = argument("--note", help="A message for the agent.")
RUNTIME = argument("--runtime", help="Use this runtime instead of the server's default.")
# They choose the box and the tools of `mcp` and `agent`.
MCP_ARGUMENTS = (
    argument("--root", metavar="FOLDER", help="The project folder, if not the current one. [SANDBOX_ROOT]"),
    argument("-b", "--box", help="Use this box instead of the project's."),
    argument("--tools", default="", metavar="SETS", help="Tool sets, separated by commas."),
)
