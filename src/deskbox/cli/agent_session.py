"""Running `deskbox agent`: one task, or a conversation."""

import asyncio
import contextlib
import json
import logging
import shutil
import sys
import unicodedata
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..agent import keys
from ..agent.model_choice import choose_model
from ..base.errors import DeskboxError, install_hint
from ..client.rest import box_path
from . import output, transfer
from .agent_upstream import AgentUpstream

_MAX_RESULT_LINES = 6
_MAX_CALL_CHARS = 400
# Line breaks and tabs, and the joiners that emoji and several scripts are written with.
_ALLOWED_CHARACTERS = "\n\t\u200c\u200d"


def _printable_prose(text: str) -> str:
    """Makes prose printable character by character, so that no escape sequence slips through in two chunks."""
    return "".join(
        char if char in _ALLOWED_CHARACTERS or unicodedata.category(char) == "Zs" else output.printable(char)
        for char in text.replace("\r", "")
    )


def _truncate(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"


class Transcript:
    """Shows an agent at work: the model's text on stdout, and its tool calls on stderr."""

    def __init__(self, *, show_text: bool) -> None:
        self._show_text = show_text
        self._is_mid_line = False

    def on_text(self, text: str) -> None:
        if self._show_text and text:
            encoding = sys.stdout.encoding
            print(_printable_prose(text).encode(encoding, "replace").decode(encoding), end="", flush=True)
            self._is_mid_line = not text.endswith("\n")

    def on_tool_call(self, tool: str, arguments: dict[str, Any]) -> None:
        shown = " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
        self.status(output.printable(_truncate(f"* {tool} {shown}", _MAX_CALL_CHARS)))

    def on_tool_result(self, text: str) -> None:
        lines, width = text.strip().splitlines(), max(40, shutil.get_terminal_size().columns - 4)
        if (hidden := len(lines) - _MAX_RESULT_LINES) > 1:
            lines[_MAX_RESULT_LINES:] = [f"({hidden} more lines)"]
        for line in lines:
            self.status(f"  | {_truncate(line.expandtabs(), width)}")

    def status(self, text: str) -> None:
        """Prints a line to stderr, after ending the model's unfinished line."""
        self.end_line()
        print(_printable_prose(text), file=sys.stderr, flush=True)

    def end_line(self) -> None:
        if self._is_mid_line:
            self._is_mid_line = False
            print(flush=True)


def run(args: Namespace) -> None:
    choice = choose_model(args.provider, args.model, args.base_url)
    keys.remove_from_environment(choice.key)
    task = transfer.read_text("-") if args.task == "-" else args.task
    if task is not None and not task.strip():
        raise DeskboxError("invalid_request", "The task is empty. Leave it out for a conversation.")
    try:
        from ..agent.conversation import Conversation
    except ImportError:
        message = f"The agent is an optional extra. {install_hint('agent')}"
        raise DeskboxError("missing_program", message) from None
    if args.account and not args.tools:
        args.tools = "files,shell,messaging"
    upstream = AgentUpstream(args)
    upstream.prepare()
    box = upstream.rest.call("GET", box_path(upstream.box))
    if choice.key and choice.key.file and not upstream.rest.remote_url:
        _refuse_if_mounted(choice.key.file, [mount["source"] for mount in box["mounts"]])
    transcript = Transcript(show_text=not args.json)
    # The libraries' logs and warnings can quote the model, and would reach the terminal unescaped.
    logging.disable()
    warnings.simplefilter("ignore")
    with asyncio.Runner() as runner:
        conversation = runner.run(Conversation.start(choice, upstream, transcript, args.max_steps))
        transcript.status(f"{choice.model} works in {box['workspace']}. To watch: deskbox open {box['name']}")

        def respond(request: str) -> None:
            try:
                text = runner.run(conversation.respond(request.encode(errors="replace").decode()))
            finally:
                transcript.end_line()
            if args.json:
                print(json.dumps({"answer": text, "box": upstream.box}), flush=True)

        if task is None:
            _run_conversation(respond, conversation.reset, transcript)
        else:
            respond(task)


def _refuse_if_mounted(vault: Path, sources: list[str]) -> None:
    for source in sources:
        if vault.resolve().is_relative_to(Path(source).resolve()):
            message = f"The box has {source}, so it could read your keys in {vault}. Work in another folder."
            raise DeskboxError("forbidden", message)


def _run_conversation(respond: Callable[[str], None], reset: Callable[[], None], transcript: Transcript) -> None:
    """Reads and answers requests until the input ends.

    After a failure a person can try again, but a script stops: its next line would build on work that was not done.
    """
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (it gives input() editing and a history)
        transcript.status("Ctrl+C interrupts it, /new forgets the conversation, and Ctrl+D leaves.")
    while (request := _read_request(is_interactive)) not in (None, "/exit"):
        try:
            if request == "/new":
                reset()
            elif request:
                respond(request)
        except (KeyboardInterrupt, DeskboxError) as error:
            if not is_interactive:
                raise
            if isinstance(error, DeskboxError):
                output.print_error(error)
            else:
                transcript.status("\nInterrupted.")


def _read_request(is_interactive: bool) -> str | None:
    prompt = "\n> " if is_interactive and sys.stdout.isatty() else ""
    try:
        return input(prompt).strip()
    except EOFError:
        print(end=prompt[:1])
        return None
