"""The bottom two lines."""

from typing import Any

from .. import console
from ..show import printable

HEIGHT = 2

_FACTS, _STATUS, _URGENT = "0;7", "0;30;46", "0;1;30;43"


class StatusBar:
    def __init__(self) -> None:
        self.status: dict[str, Any] = {}
        self.notice = ""
        """Stands until the next key, or until control changes hands."""

    def update(self, status: dict[str, Any]) -> None:
        if self.status and (status["control"], status["agent_input"]) != (
            self.status["control"],
            self.status["agent_input"],
        ):
            self.notice = ""
        self.status = status

    def drawing(self, command_line: bytes | None) -> str:
        """It ends at the command line if that is open, and otherwise at the cursor that the last frame saved."""
        cols, rows = console.size()
        message, style = self._message()
        if command_line is not None:
            message = f" Command: {printable(command_line.decode(errors='ignore'))}"[-(cols - 1) :]
        lines = ((rows - 1, _FACTS, self._facts()), (rows, style, message))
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
        if control["state"] == "asked":
            return f" Status: The agent asks: {control['message']} ", _URGENT
        asked = f" Asked: {control['message']}" if control["message"] else ""
        return f" Status: {control['person']} has control; F12 RELEASE gives it back.{asked} ", _URGENT
