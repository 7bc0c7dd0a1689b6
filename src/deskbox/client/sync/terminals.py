# Generated from ../aio/terminals.py by scripts/generate_sdk.py. Do not edit.
"""Terminals, which a person can share."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Self, Unpack

from .. import models
from ..exceptions import NotFoundError
from ..options import AnyPath, TerminalWait, only
from ..primitives import shielded
from .connection import Connection
from .resource import Part

_WAIT_SECONDS = 30


class Terminal(Part):
    """It lasts until it is closed, which the end of a `with` block does, or until its box stops."""

    def __init__(self, connection: Connection, box: str, info: models.TerminalInfo) -> None:
        super().__init__(connection, box=box, name=info.name)
        self.name = info.name
        self.info = info
        """As it was last seen."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with shielded(), contextlib.suppress(NotFoundError):
            self.close()

    def run(self, line: str, *, timeout: float = _WAIT_SECONDS, **until: Unpack[TerminalWait]) -> models.Turn:
        """Types a line and Enter, then waits. The answer's `reason` says what ended the wait."""
        return self.send(line, keys=["Enter"], timeout=timeout, **until)

    def send(
        self,
        text: str = "",
        *,
        paste: str = "",
        keys: Sequence[str] = (),
        timeout: float = _WAIT_SECONDS,
        **until: Unpack[TerminalWait],
    ) -> models.Turn:
        """Types `text`, pastes, presses `keys` such as Enter, Ctrl+C or Up, then waits."""
        route = "POST …/terminals/{name}/input"
        return self._one(
            models.Turn,
            route,
            text=text,
            paste=paste,
            keys=keys,
            timeout=timeout,
            _wait=timeout,
            **only(TerminalWait, until),
        )

    def wait(
        self, *, since: int | None = None, timeout: float = _WAIT_SECONDS, **until: Unpack[TerminalWait]
    ) -> models.Turn:
        """Waits without sending anything. A pattern is looked for on the screen, or from the offset `since` on."""
        return self._one(
            models.Turn,
            "POST …/terminals/{name}/wait",
            since=since,
            timeout=timeout,
            _wait=timeout,
            **only(TerminalWait, until),
        )

    def screen(self) -> models.TerminalScreen:
        """What a person would see now."""
        return self._one(models.TerminalScreen, "GET …/terminals/{name}/screen")

    def scrollback(self, lines: int | None = None) -> str:
        """The last lines, on the screen and above it."""
        return (self._one(models.Scrollback, "GET …/terminals/{name}/scrollback", lines=lines)).text

    def output(self, since: int = 0, *, wait: float = 0) -> models.TerminalOutput:
        """Plain text from an offset on, after waiting up to `wait` seconds for there to be any."""
        return self._one(models.TerminalOutput, "GET …/terminals/{name}/output", since=since, wait=wait, _wait=wait)

    def resize(self, cols: int, rows: int) -> None:
        self.info = self._one(models.TerminalInfo, "POST …/terminals/{name}/resize", cols=cols, rows=rows)

    def close(self) -> None:
        """Hangs up, and ends all that was started in it."""
        self._json("DELETE …/terminals/{name}")


class Terminals(Part):
    def open(
        self,
        name: str = "main",
        *,
        command: str | None = None,
        cwd: AnyPath | None = None,
        env: Mapping[str, str] | None = None,
        cols: int | None = None,
        rows: int | None = None,
    ) -> Terminal:
        """With an interactive shell, or `command`."""
        return self._handle(
            self._one(
                models.TerminalInfo,
                "POST …/terminals",
                name=name,
                command=command,
                cwd=cwd,
                env=env,
                cols=cols,
                rows=rows,
            )
        )

    def get(self, name: str = "main") -> Terminal:
        return self._handle(self._one(models.TerminalInfo, "GET …/terminals/{name}", name=name))

    def list(self) -> list[Terminal]:
        """Ended ones too."""
        return [self._handle(info) for info in self._many(models.TerminalInfo, "terminals", "GET …/terminals")]

    def _handle(self, info: models.TerminalInfo) -> Terminal:
        return Terminal(self._connection, self._names["box"], info)
