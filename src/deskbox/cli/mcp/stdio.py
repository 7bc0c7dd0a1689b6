"""`deskbox mcp`: it answers the handshake at once, and prepares the server and the box meanwhile."""

import contextlib
import itertools
import os
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote, urlsplit

from ...base.errors import DeskboxError
from ...base.mcp_instructions import INSTRUCTIONS
from ...base.version import __version__
from ...client.rest import box_path
from ...guest.shared.mcp_relay import Exchange, Relay, RelayError
from .. import output
from .post import NotRunError, post
from .upstream import Upstream

Message = dict[str, Any]

_ROOTS_TIMEOUT = 10
_SECONDS_BETWEEN_REPORTS = 1
_LISTS = ("tools/list", "prompts/list")


class _Preparation(threading.Thread):
    """One attempt to prepare, for which any number of requests wait."""

    def __init__(self, prepare: Callable[[], None]) -> None:
        super().__init__(daemon=True)
        self.error: DeskboxError | None = None
        self._prepare = prepare
        self.start()

    def run(self) -> None:
        self.error = DeskboxError("internal", "Deskbox could not prepare the box. Its MCP log in this client says why.")
        try:
            self._prepare()
        except (DeskboxError, OSError) as error:
            self.error = error if isinstance(error, DeskboxError) else DeskboxError("file_error", f"{error}.")
            output.print_error(self.error)
        else:
            self.error = None


class StdioServer:
    """A failure to prepare does not end it: a client shows its user a request's error, but not why a program ended."""

    def __init__(self, args: Namespace) -> None:
        self._upstream = Upstream(args)
        self._relay = Relay(self._exchange, __version__, ["tools", "prompts"], INSTRUCTIONS)
        self._has_project = not args.box
        self._asks_for_root = args.client_root and not (args.box or args.root)
        self._roots: Message = {}
        self._has_roots = threading.Event()
        self._lock = threading.Lock()
        self._preparation: _Preparation | None = None
        self._unread_notes: list[str] = []

    def run(self) -> int:
        if self._asks_for_root:
            self._relay.on_open = self._on_open
        else:
            self._prepare_again()
        self._relay.run()
        if self._preparation:
            self._preparation.join()
        return 1 if self._preparation and self._preparation.error else 0

    def _on_open(self, client_capabilities: Message) -> None:
        def on_roots(response: Message) -> None:
            self._roots = response
            self._has_roots.set()

        if "roots" in client_capabilities:
            self._relay.ask("roots/list", on_roots)
        else:
            self._has_roots.set()
        self._prepare_again()

    def _prepare(self) -> None:
        if self._asks_for_root:
            if not self._has_roots.wait(_ROOTS_TIMEOUT):
                raise DeskboxError("timeout", "The client did not say which folder is open. Try again, or pass --root.")
            # Not as --root, which would share a folder that is unsafe to share, such as an open home.
            if folder := _first_folder(self._roots):
                os.chdir(folder)
                os.environ["PWD"] = folder
        self._unread_notes += self._upstream.prepare()

    def _prepare_again(self, outdated: _Preparation | None = None) -> _Preparation:
        """Returns the latest attempt. It starts another if that one has failed or is `outdated`."""
        with self._lock:
            latest = self._preparation
            if latest is None or latest is outdated or (latest.error and not latest.is_alive()):
                latest = self._preparation = _Preparation(self._prepare)
            return latest

    def _exchange(self, exchange: Exchange) -> Iterator[Message]:
        ticks = itertools.count(1)
        try:
            preparation = self._prepare_again()
            try:
                yield from self._post_when_prepared(preparation, exchange, ticks)
            except NotRunError:  # the server has ended, or the box was deleted
                yield from self._post_when_prepared(self._prepare_again(preparation), exchange, ticks)
        except DeskboxError as error:
            raise RelayError(error.code, error.message) from None

    def _post_when_prepared(
        self, preparation: _Preparation, exchange: Exchange, ticks: Iterator[int]
    ) -> Iterator[Message]:
        upstream, method = self._upstream, exchange.request["method"]
        preparation.join(_SECONDS_BETWEEN_REPORTS)
        while preparation.is_alive():
            if exchange.is_cancelled:
                return
            # A pull can take minutes, and a client gives up on a server that does not list its tools in seconds.
            if method in _LISTS and self._has_project:
                with contextlib.suppress(DeskboxError, OSError):
                    upstream.settings_check.require()
                    yield from post(upstream.rest, f"/v1/mcp?one_box=true&{upstream.query}", exchange)
            if (token := exchange.request["params"]["_meta"].get("progressToken")) is not None:
                # Progress must grow, and the server's own numbers for this call will start from 2.
                params = {"progressToken": token, "progress": next(ticks) / 10_000, "message": "Preparing the box"}
                yield {"method": "notifications/progress", "params": params}
            preparation.join(_SECONDS_BETWEEN_REPORTS)
        if preparation.error:
            raise preparation.error
        upstream.settings_check.require()
        for message in post(upstream.rest, f"{box_path(upstream.box, '/mcp')}?{upstream.query}", exchange):
            if method == "tools/call" and "result" in message:
                self._add_notes(message["result"])
            yield message

    def _add_notes(self, result: Message) -> None:
        """Gives the model what was printed for the person, since few clients show a server's stderr."""
        with self._lock:
            notes, self._unread_notes = self._unread_notes, []
        if notes:
            note = f"Tell your user: {' '.join(notes)}"
            result["content"].append({"type": "text", "text": f"[{note}]"})
            if (structured := result.get("structuredContent")) is not None:  # some clients show a model nothing else
                structured["note"] = "\n".join(filter(None, [structured.get("note"), note]))


def _first_folder(response: Message) -> str | None:
    """Returns the first folder of this machine in a response to `roots/list`."""
    match response:
        case {"result": {"roots": list(roots)}}:
            for root in roots:
                match root:
                    case {"uri": str(uri)} if uri.startswith(("file:///", "file://localhost/")):
                        return unquote(urlsplit(uri).path, errors="surrogateescape")
    return None
