"""agent: one task, or a conversation."""

import asyncio
import contextlib
import json
import logging
import sys
import time
import warnings
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from ..agent import keys
from ..agent.choice import choose
from ..base.errors import DeskboxError
from ..client.http import box_path
from . import show
from .transcript import Transcript
from .upstream import Upstream

# It outlasts the agent, as the preview links and the held sends that it made would end with it.
_TOKEN_SECONDS = 24 * 3600


class _WithBoxToken(Upstream):
    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self._accounts: list[str] = args.account
        self._token: str | None = None
        self._made_for, self._renew_at = "", 0.0

    def token(self) -> str | None:
        if self._made_for != self.box or time.time() > self._renew_at:
            body = {"box": self.box, "name": "deskbox agent", "accounts": self._accounts}
            try:
                self._token = self.rest.call("POST", "/v1/tokens", body | {"lifetime_seconds": _TOKEN_SECONDS})["token"]
            except DeskboxError as error:
                if error.code != "forbidden" or self._accounts:
                    raise
                self._token = super().token()  # only a box token can make none
            self._made_for, self._renew_at = self.box, time.time() + _TOKEN_SECONDS / 2
        return self._token


def run(args: Namespace) -> int:
    choice = choose(args.provider, args.model, args.base_url)
    keys.withhold(choice.key)
    task = sys.stdin.buffer.read().decode(errors="replace") if args.task == "-" else args.task
    if task is not None and not task.strip():
        raise DeskboxError("invalid_request", "The task is empty. Leave it out for a conversation.")
    try:
        from ..agent.conversation import Conversation
    except ImportError:
        raise DeskboxError("missing_program", "The agent is an extra. Run: pip install 'deskbox[agent]'") from None
    if args.account and not args.tools:
        args.tools = "files,shell,messaging"
    upstream = _WithBoxToken(args)
    upstream.prepare()
    box = upstream.rest.call("GET", box_path(upstream.box))
    if choice.key and choice.key.file and not upstream.rest.remote_url:
        _refuse_if_mounted(choice.key.file, [mount["source"] for mount in box["mounts"]])
    transcript = Transcript(with_words=not args.json)
    # The libraries' own notes can quote the model, and would reach the terminal as they are.
    logging.disable()
    warnings.simplefilter("ignore")
    with asyncio.Runner() as runner:
        conversation = runner.run(Conversation.begin(choice, upstream, transcript, args.max_steps))
        transcript.note(f"{choice.model} works in {box['workspace']}. To watch: deskbox open {box['name']}")

        def answer(request: str) -> None:
            try:
                text = runner.run(conversation.answer(request.encode(errors="replace").decode()))
            finally:
                transcript.end_line()
            if args.json:
                print(json.dumps({"answer": text, "box": upstream.box}), flush=True)

        if task is not None:
            answer(task)
            return 0
        return _converse(answer, conversation.forget, transcript)


def _refuse_if_mounted(vault: Path, sources: list[str]) -> None:
    for source in sources:
        if vault.resolve().is_relative_to(Path(source).resolve()):
            message = f"The box has {source}, so it could read your keys in {vault}. Work in another folder."
            raise DeskboxError("forbidden", message)


def _converse(answer: Callable[[str], None], forget: Callable[[], None], transcript: Transcript) -> int:
    """A person can try again after a failure. A script's next line would build on what was not done."""
    is_person = sys.stdin.isatty()
    if is_person:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (it gives input() editing and a history)
        transcript.note("Ctrl+C interrupts it, /new forgets the conversation, and Ctrl+D leaves.")
    while (request := _next_request(is_person)) not in (None, "/exit"):
        try:
            if request == "/new":
                forget()
            elif request:
                answer(request)
        except (KeyboardInterrupt, DeskboxError) as error:
            if not is_person:
                raise
            show.problem(error) if isinstance(error, DeskboxError) else transcript.note("\nInterrupted.")
    return 0


def _next_request(is_person: bool) -> str | None:
    prompt = "\n> " if is_person and sys.stdout.isatty() else ""
    try:
        return input(prompt).strip()
    except EOFError:
        print(end=prompt[:1])
        return None
