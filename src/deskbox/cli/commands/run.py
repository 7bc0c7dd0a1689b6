"""`run`."""

import contextlib
import dataclasses
import os
import shlex
from argparse import REMAINDER, ArgumentParser, Namespace
from collections.abc import Callable, Sequence

from ...base.errors import DeskboxError
from ...client.rest import RestClient, box_path, quote_segment
from .. import output, piped, project, runs, tty
from ..arguments import CommandSet, argument, flag, key_values
from ..connection import client_of, home_of, unchecked_client_of
from ..jobs import follow_job
from . import sign_in

_OPTIONS = (
    flag("--review", help="Work on a private copy, and hold the changes for `deskbox apply`."),
    argument("--branch", metavar="NAME", help="Work in a checkout and a box of its own, and commit to this branch."),
    argument("-b", "--box", help="Use this box instead of the project's."),
    key_values("-e", "--env", help="An environment variable for this run. The box can read its value."),
)

_Run = tuple[str, Callable[[], int | None]]
"""A run's name, and what starts it or returns to it."""

commands = CommandSet()


@dataclasses.dataclass(frozen=True)
class _Place:
    client: RestClient
    box: str
    cwd: str | None


@commands.command(
    "run",
    *_OPTIONS,
    argument(
        "words",
        nargs=REMAINDER,
        metavar="[AGENT] [-- ARGUMENTS]",
        help="claude, codex, gemini, opencode or an agent of yours, and its arguments. With no agent, the arguments "
        "are a command. With neither, you get a shell.",
    ),
    json=False,
    error_exit_code=piped.EXIT_FAILED,
)
def run(args: Namespace) -> int:
    agent, words = _split(args)
    if args.branch is not None and args.review:
        raise DeskboxError("invalid_request", "A branch already keeps the work out of your folder. Leave out --review.")
    if args.box and args.review:
        raise DeskboxError("invalid_request", "A box that exists has its mode already. Pass --box or --review.")
    if agent:
        _require_known(args, agent, words)
    place = _open_box(args)
    if args.branch is not None:
        from .. import branches

        place = dataclasses.replace(place, box=branches.open_branch(place.client, place.box, args.branch)["id"])
    name, start = (_on_terminal if tty.is_available() else _piped)(args, place, agent, words)
    try:
        exit_code = start()
    except (DeskboxError, KeyboardInterrupt):
        _print_summary(args, place, name)  # what it did before is there all the same
        raise
    if exit_code is None:
        with contextlib.suppress(OSError):  # the window may have been closed
            output.print_note("deskbox: If it is still running, the same command returns to it.")
        return piped.EXIT_FAILED  # it has no exit code yet, and a script must not take that for success
    _print_summary(args, place, name)
    return exit_code


def _split(args: Namespace) -> tuple[str | None, list[str]]:
    """Returns the agent's name and the arguments. Our own options may also follow that name, and are put in `args`."""
    words: list[str] = args.words
    if not words or words[0] == "--":
        return None, words[1:]
    agent, *words = words
    end = words.index("--") if "--" in words else len(words)
    if words[:end]:
        parser = ArgumentParser("deskbox run", allow_abbrev=False, add_help=False)
        for option in _OPTIONS:
            option(parser)
        parser.add_argument("--home")
        unknown = parser.parse_known_args(words[:end], args)[1]
        if unknown and end < len(words):  # an agent's own `--`, or a slip
            raise DeskboxError("invalid_request", f"{unknown[0]!r} is no option of `deskbox run`. Put it after the --.")
        return agent, [*unknown, *words[end + 1 :]]
    return agent, words[end + 1 :]


def _require_known(args: Namespace, agent: str, words: Sequence[str]) -> None:
    """Refuses a slip before a server or a box is started for it."""
    from ...agents import files

    if not unchecked_client_of(args).remote_url and agent not in (known := files.by_name(home_of(args).path)):
        command = shlex.join(["deskbox", "run", "--", agent, *words])
        raise DeskboxError(
            "not_found", f"There is no agent {agent!r}, only {', '.join(known)}. For a command: {command}"
        )


def _open_box(args: Namespace) -> _Place:
    if args.box:
        found = project.find(args)
        cwd = found.here.in_box(project.current_folder()) if found.here else None
        return _Place(client_of(args), found.id or found.name, cwd)
    try:
        opened = project.open_project(args, review=args.review or None)
    except DeskboxError as error:
        if error.code != "setup_failed" or args.words not in ([], ["--"]) or not tty.is_available():
            raise
        output.print_error(error)  # a shell is where one finds out why
        opened = project.open_project(args, review=args.review or None, run_setup=False)
    opened.print_notes()
    return _Place(opened.client, opened.id, opened.cwd)


def _piped(args: Namespace, place: _Place, agent: str | None, words: list[str]) -> _Run:
    argv, env = _launch(args, place, agent, words)
    name = f"command-{os.urandom(4).hex()}"
    runs.begin(place.client, place.box, name)
    return name, lambda: piped.run(place.client, place.box, argv=argv, cwd=place.cwd, env=env)


def _on_terminal(args: Namespace, place: _Place, agent: str | None, words: list[str]) -> _Run:
    from .. import run_terminals

    terminals = place.client.call("GET", box_path(place.box, "/terminals"))["terminals"]
    name, is_running = run_terminals.choose(terminals, agent, words, place.cwd)
    if is_running:
        return name, lambda: tty.rejoin(place.client, place.box, name)
    argv, env = _launch(args, place, agent, words)
    runs.begin(place.client, place.box, name)
    return name, lambda: tty.run(place.client, place.box, name=name, argv=argv, cwd=place.cwd, env=env)


def _launch(args: Namespace, place: _Place, agent: str | None, words: list[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the command and its environment variables, once the box has all that an agent needs."""
    if agent is None:
        return words, dict(args.env)
    client, route = place.client, f"/agents/{quote_segment(agent)}"
    variables = client.call("GET", f"/v1{route}")["variables"]
    # A key that is given with --env is kept from the box like one in the environment.
    given = {**os.environ, **dict(args.env)}
    surroundings: dict[str, object] = {"env": {name: given[name] for name in variables if name in given}}
    if not client.remote_url:
        surroundings |= {"home": os.path.expanduser("~"), "search_path": os.environ.get("PATH", "")}
    with output.working(f"Getting {agent} ready"):
        launch = follow_job(client, box_path(place.box, route), surroundings)
    if launch["needs_sign_in"] and sign_in.offer(client, agent):
        launch = follow_job(client, box_path(place.box, route), surroundings)
    for note in launch["notes"]:
        output.print_note(f"deskbox: {note}")
    return [*launch["argv"], *words], launch["env"] | {name: value for name, value in args.env if name not in variables}


def _print_summary(args: Namespace, place: _Place, name: str) -> None:
    """An error here must not replace the program's exit code, or its own error."""
    branch_lines: list[str] = []
    try:
        if args.branch is not None:
            from .. import branches

            branch_lines = branches.finish(place.client, place.box)
    except DeskboxError as error:
        branch_lines = [f"deskbox: Uncommitted work may still be in the branch's box. {error}"]
    try:
        lines = runs.summary(place.client, place.box, name)
    except DeskboxError as error:
        lines = [f"deskbox: There is no summary of this run. {error}"]
    for line in (*lines, *branch_lines):
        output.print_note(line)
