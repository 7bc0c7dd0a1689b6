"""A terminal's input in the timeline. Only what the program echoed at once is kept, so a password is not."""

import contextlib
import re
from collections.abc import Sequence

from ...auth import calls
from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...timeline.store import MAX_FACT_CHARS
from . import keys
from .session import Activity, Terminal

NOT_ECHOED = "(not echoed)"

_MAX_KEYS = 20
# A line editor may break up a longer line as it draws it.
_MAX_UNWRAPPED_LENGTH = 60
_ECHO_TIMEOUT = 2


def record_input(
    terminal: Terminal, principal: Principal, typed: str, pressed: Sequence[str], before: Activity
) -> None:
    """Records input in the timeline, once its echo has arrived or the wait for it has timed out."""
    box, clock = terminal.box, terminal.box.run_clock.now
    if call := calls.CURRENT.get():
        call.is_audited = True
    if principal.is_person:
        box.timeline.record(box.record, principal, "terminal", action="input", **terminal.audit_fields)
        return
    line, *others = (each.strip() for each in re.split(r"[\r\n]+", typed.strip()))
    named = [f"<{key}>" for key in pressed[:_MAX_KEYS] if not keys.types_a_character(key)]
    if len(line) == 1 and line < " ":
        line, named = "", [*named, f"<Ctrl+{chr(ord(line) + 64)}>"]
    may_echo, deadline, echoed = before.echo or not before.line_mode, clock() + _ECHO_TIMEOUT, ""

    async def watch_for_echo() -> None:
        nonlocal echoed
        while True:
            count = terminal.changes.count
            for part in (line[:MAX_FACT_CHARS], line[:_MAX_UNWRAPPED_LENGTH]) if terminal.offset > before.size else ():
                if (await terminal.ask("echoed", since=before.size, typed=part))["echoed"]:
                    echoed = part
                    break
            if echoed == line[:MAX_FACT_CHARS] or clock() >= deadline:
                return
            await terminal.changes.after(count, deadline - clock())

    async def record() -> None:
        try:
            async with terminal.audit_lock:
                with contextlib.suppress(DeskboxError):
                    if line and may_echo:
                        await watch_for_echo()
        finally:
            shown = line
            if echoed != line:
                shown = f"{echoed}…" if echoed else NOT_ECHOED
            more = f"(and {len(others)} more {'lines' if len(others) > 1 else 'line'})" if others else ""
            text = " ".join(filter(None, [shown, more, *named]))
            box.timeline.record(box.record, principal, "terminal", action="input", input=text, **terminal.audit_fields)

    box.tasks.spawn(record())
