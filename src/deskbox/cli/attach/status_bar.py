"""The bottom two lines."""

import textwrap
from typing import Any

from .. import console
from ..show import printable

HEIGHT = 2

_CUT = "... (F12 MORE)"
_BESIDE_A_PAGE = len(" Status: (10/10) ")
_FACTS, _STATUS, _URGENT = "0;7", "0;30;46", "0;1;30;43"


class StatusBar:
    def __init__(self) -> None:
        self.status: dict[str, Any] = {}
        self._page = 0
        self.notice = ""
        """Stands until the next key, or until control changes hands."""

    def update(self, status: dict[str, Any]) -> None:
        if self.status and (status["control"], status["agent_input"]) != (
            self.status["control"],
            self.status["agent_input"],
        ):
            self.notice, self._page = "", 0
        self.status = status

    def next_page(self) -> str:
        """Of what the agent asked, for a request that does not fit."""
        request = self.status.get("control", {}).get("message") or "The agent has asked for nothing."
        pages = textwrap.wrap(request, max(10, console.size()[0] - _BESIDE_A_PAGE)) or [""]
        self._page = self._page % len(pages) + 1
        return f"({self._page}/{len(pages)}) {pages[self._page - 1]}"

    def drawing(self, command_line: bytes | None) -> str:
        """It ends at the command line if that is open, and otherwise at the cursor that the last frame saved."""
        cols, rows = console.size()
        message, style = self._message()
        facts, facts_style = self._facts(), _FACTS
        if style == _URGENT and len(message) > cols:
            facts, facts_style, message = message[:cols], style, message[cols:]
            message = message[: max(0, cols - len(_CUT))] + _CUT if len(message) > cols else message
        if command_line is not None:
            message = f" Command: {printable(command_line.decode(errors='ignore'))}"[-(cols - 1) :]
        lines = ((rows - 1, facts_style, facts), (rows, style, message))
        drawn = "".join(
            f"\x1b[{row}H\x1b[{colour}m{' ' * cols}\r{printable(text)[:cols]}" for row, colour, text in lines
        )
        return f"\x1b[?7l{drawn}\x1b[0m" + ("\x1b8\x1b[?7h" if command_line is None else "\x1b[?7h\x1b[?25h")

    def _facts(self) -> str:
        if not self.status:
            return " deskbox"
        people = ", ".join(viewer["name"] + " (read-only)" * viewer["read_only"] for viewer in self.status["viewers"])
        typed = f" | agent: {self.status['agent_input']}" if self.status["agent_input"] else ""
        return f" {self.status['box']}/{self.status['terminal']} | attached: {people}{typed}"

    def _message(self) -> tuple[str, str]:
        control = self.status.get("control", {"state": "agent"})
        if self.notice or control["state"] == "agent":
            return f" Status: {self.notice or 'Shared with the agent. F12 for commands.'} ", _STATUS
        if control["state"] == "asked" and control["terminal"] not in (None, self.status["terminal"]):
            return (
                f" Status: The agent asks for help in another terminal: attach with -t {control['terminal']} ",
                _URGENT,
            )
        if control["state"] == "asked":
            return f" Status: The agent asks: {control['message']} ", _URGENT
        asked = f" Asked: {control['message']}" if control["message"] else ""
        return f" Status: {control['person']} has control; F12 RELEASE gives it back.{asked} ", _URGENT
