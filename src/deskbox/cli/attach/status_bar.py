"""The status bar in the bottom two lines of an attached terminal."""

import textwrap
from typing import Any

from .. import console
from ..output import printable

HEIGHT = 2

_TRUNCATION_MARK = "... (F12 MORE)"
_PAGE_PREFIX_WIDTH = len(" Status: (10/10) ")
# SGR parameters.
_HEADER_STYLE = "0;7"
_STATUS_STYLE = "0;30;46"
_URGENT_STYLE = "0;1;30;43"


class StatusBar:
    """Shows who is attached, and below that who has control, a notice or the command line."""

    def __init__(self) -> None:
        self.status: dict[str, Any] = {}
        self._page = 0
        self.notice = ""
        """A message that stays until the next key, or until control changes hands."""

    @property
    def control_state(self) -> str | None:
        state: str | None = self.status.get("control", {}).get("state")
        return state

    def update(self, status: dict[str, Any]) -> None:
        if self.status and any(status[key] != self.status[key] for key in ("control", "agent_input")):
            self.notice = ""
            self._page = 0
        self.status = status

    def next_page(self) -> str:
        """Returns the next page of the agent's request for help, for a request that does not fit on the bar."""
        request = self.status.get("control", {}).get("message") or "The agent has asked for nothing."
        pages = textwrap.wrap(request, max(10, console.size()[0] - _PAGE_PREFIX_WIDTH)) or [""]
        self._page = self._page % len(pages) + 1
        return f"({self._page}/{len(pages)}) {pages[self._page - 1]}"

    def render(self, command_line: bytes | None) -> str:
        """Returns the escape sequences that draw the bar.

        They leave the cursor at the command line if that is open, and otherwise where the last frame saved it.
        """
        cols, rows = console.size()
        message, style = self._message()
        header, header_style = self._header(), _HEADER_STYLE
        if style == _URGENT_STYLE and len(message) > cols:
            header, header_style, message = message[:cols], style, message[cols:]
            message = (
                message[: max(0, cols - len(_TRUNCATION_MARK))] + _TRUNCATION_MARK if len(message) > cols else message
            )
        if command_line is not None:
            message = f" Command: {printable(command_line.decode(errors='ignore'))}"[-(cols - 1) :]
        lines = ((rows - 1, header_style, header), (rows, style, message))
        drawn = "".join(
            f"\x1b[{row}H\x1b[{colour}m{' ' * cols}\r{printable(text)[:cols]}" for row, colour, text in lines
        )
        return f"\x1b[?7l{drawn}\x1b[0m" + ("\x1b8\x1b[?7h" if command_line is None else "\x1b[?7h\x1b[?25h")

    def _header(self) -> str:
        if not self.status:
            return " deskbox"
        people = ", ".join(
            f"{viewer['name']} (read-only)" if viewer["read_only"] else viewer["name"]
            for viewer in self.status["viewers"]
        )
        agent_input = f" | agent: {self.status['agent_input']}" if self.status["agent_input"] else ""
        private = "" if self.status["shared"] else " (hidden from agents)"
        return f" {self.status['box']}/{self.status['terminal']}{private} | attached: {people}{agent_input}"

    def _message(self) -> tuple[str, str]:
        """Returns the second line and its style."""
        control = self.status.get("control", {"state": "agent"})
        if self.notice or control["state"] == "agent":
            return f" Status: {self.notice or 'Shared with the agent. F12 for commands.'} ", _STATUS_STYLE
        if control["state"] == "asked" and control["terminal"] not in (None, self.status["terminal"]):
            return (
                f" Status: The agent asks for help in another terminal: attach with -t {control['terminal']} ",
                _URGENT_STYLE,
            )
        if control["state"] == "asked":
            return f" Status: The agent asks: {control['message']} ", _URGENT_STYLE
        request = f" Asked: {control['message']}" if control["message"] else ""
        return f" Status: {control['person']} has control; F12 RELEASE gives it back.{request} ", _URGENT_STYLE
