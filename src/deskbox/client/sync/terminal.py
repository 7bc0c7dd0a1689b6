# Generated from ../aio/terminal.py by scripts/generate_sdk.py. Do not edit.
"""Terminals, which a person can share, and their recordings."""

import contextlib
from collections.abc import Sequence
from typing import Self, Unpack

from .. import models
from ..exceptions import NotFoundError
from ..options import AnyPath, TerminalOptions, WaitOptions, check_options
from ..primitives import shielded
from .connection import Connection
from .resource import Resource

_DEFAULT_TIMEOUT = 30


class Terminal(Resource):
    """An interactive terminal. It lasts until it is closed, as at the end of a `with` block, or its box stops."""

    def __init__(self, connection: Connection, box: str, info: models.TerminalInfo) -> None:
        super().__init__(connection, box=box, name=info.name)
        self.name = info.name
        self.info = info
        """The terminal as it was last seen."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with shielded(), contextlib.suppress(NotFoundError):
            self.close()

    def run(self, line: str, *, timeout: float = _DEFAULT_TIMEOUT, **until: Unpack[WaitOptions]) -> models.WaitResult:
        """Types a line and Enter, then waits. The result's `reason` says what ended the wait."""
        return self.send(line, keys=["Enter"], timeout=timeout, **until)

    def send(
        self,
        text: str = "",
        *,
        paste: str = "",
        keys: Sequence[str] = (),
        timeout: float = _DEFAULT_TIMEOUT,
        **until: Unpack[WaitOptions],
    ) -> models.WaitResult:
        """Types `text`, pastes, presses `keys` such as Enter, Ctrl+C or Up, then waits."""
        route = "POST …/terminals/{name}/input"
        check_options(WaitOptions, until)
        return self._model(
            models.WaitResult, route, text=text, paste=paste, keys=keys, timeout=timeout, _wait=timeout, **until
        )

    def wait(
        self, *, since: int | None = None, timeout: float = _DEFAULT_TIMEOUT, **until: Unpack[WaitOptions]
    ) -> models.WaitResult:
        """Waits without sending anything. A pattern is looked for on the screen, or from the offset `since` on."""
        check_options(WaitOptions, until)
        route = "POST …/terminals/{name}/wait"
        return self._model(models.WaitResult, route, since=since, timeout=timeout, _wait=timeout, **until)

    def screen(self) -> models.TerminalScreen:
        return self._model(models.TerminalScreen, "GET …/terminals/{name}/screen")

    def scrollback(self, lines: int | None = None) -> str:
        """Returns the last lines, on the screen and above it."""
        return self._field(str, "text", "GET …/terminals/{name}/scrollback", lines=lines)

    def output(self, since: int = 0, *, wait: float = 0) -> models.TerminalOutput:
        """Returns the plain text from the offset `since` on, after waiting up to `wait` seconds for there to be any."""
        route = "GET …/terminals/{name}/output"
        return self._model(models.TerminalOutput, route, since=since, wait=wait, _wait=wait)

    def resize(self, cols: int, rows: int) -> None:
        self.info = self._model(models.TerminalInfo, "POST …/terminals/{name}/resize", cols=cols, rows=rows)

    def close(self) -> None:
        """Hangs up the terminal, and terminates everything that was started in it."""
        self._json("DELETE …/terminals/{name}")


class Terminals(Resource):
    def open(self, name: str = "main", **options: Unpack[TerminalOptions]) -> Terminal:
        """Opens a terminal that runs an interactive shell, or `command`."""
        check_options(TerminalOptions, options)
        return self._wrap(self._model(models.TerminalInfo, "POST …/terminals", name=name, **options))

    def get(self, name: str = "main") -> Terminal:
        return self._wrap(self._model(models.TerminalInfo, "GET …/terminals/{name}", name=name))

    def list(self) -> list[Terminal]:
        """Lists the terminals, including those that have ended."""
        return [self._wrap(info) for info in self._models(models.TerminalInfo, "terminals", "GET …/terminals")]

    def _wrap(self, info: models.TerminalInfo) -> Terminal:
        return Terminal(self._connection, self._path_values["box"], info)


class Recordings(Resource):
    """The recordings of terminals."""

    def download(self, recording_id: str, target: AnyPath) -> None:
        """Writes a recording to a local file, as asciicast v2."""
        self._download(target, "GET /v1/recordings/{recording_id}", recording_id=recording_id)

    def delete(self, recording_id: str) -> None:
        self._json("DELETE /v1/recordings/{recording_id}", recording_id=recording_id)

    def list(self) -> list[models.Recording]:
        """Lists the recordings, oldest first."""
        return self._models(models.Recording, "recordings", "GET /v1/recordings")
