"""Handover: an agent asks for a person, or a person takes control, so that no agent can change the box."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from ..auth import calls
from ..auth.principal import Principal
from ..base.errors import DeskboxError
from ..base.tasks import BackgroundTasks, Changes
from ..state.records import BoxRecord, Handover
from ..timeline.recorder import Timeline


class _Box(Protocol):
    """The part of a box that `Control` uses."""

    record: BoxRecord
    tasks: BackgroundTasks

    @property
    def state(self) -> str: ...

    def unusable(self) -> DeskboxError: ...

    async def exclusively(self, work: Callable[[], Awaitable[None]]) -> None: ...

    async def update_record(self, **changes: Any) -> None: ...

    async def change_record(self, is_safer: bool, /, **changes: Any) -> None: ...

    async def confirm_saved(self) -> None: ...


class Control:
    """A box's handover state. It is stored with the box, so that a crash does not return control to the agent."""

    def __init__(self, box: _Box, timeline: Timeline) -> None:
        self.changes = Changes()
        self.on_take: Callable[[], Awaitable[None]] | None = None
        self._box, self._timeline = box, timeline
        self._refused: set[str] = set()
        """The tokens that were refused during the last takeover, and have not been given its note."""
        self._note_given: Handover | None = None

    @property
    def handover(self) -> Handover:
        return self._box.record.handover

    def require(self, principal: Principal) -> None:
        """Refuses an agent while a person has control."""
        if self.handover.state == "person" and not principal.is_person:
            self._refused.add(principal.token_id)
            message = f"{self.handover.person} has taken control of box {self._box.record.name!r}, so this is refused."
            advice = "You can still read. Wait until they give it back (AskPerson with no message, or GET control)."
            raise DeskboxError("person_in_control", f"{message} {advice}")

    def require_caller(self) -> None:
        """Does the same for the current call's principal. The server's own work has none."""
        if caller := calls.caller():
            self.require(caller)

    def deliver_note(self, principal: Principal) -> str | None:
        """Returns the note from the last release once: to the first agent that calls, and to each that was refused."""
        handover = self.handover
        if not handover.note or principal.is_person:
            return None
        if handover.note_is_unread and handover is not self._note_given:
            self._note_given, read = handover, handover.model_copy(update={"note_is_unread": False})

            async def mark_read() -> None:
                if self.handover is handover:
                    await self._box.update_record(handover=read)

            self._box.tasks.spawn(self._box.exclusively(mark_read), quiet=True)
        elif principal.token_id not in self._refused:
            return None
        self._refused.discard(principal.token_id)
        return f"{handover.person} gave control of box {self._box.record.name!r} back, with this note: {handover.note}"

    async def ask(self, message: str, terminal: str | None) -> Handover:
        request = {"message": message, "terminal": terminal}
        return await self._set(
            "ask", lambda now: (now if now.state == "person" else Handover(state="asked")).model_copy(update=request)
        )

    async def withdraw(self) -> Handover:
        return await self._set("withdraw", lambda now: Handover() if now.state == "asked" else now)

    async def take(self, principal: Principal, person: str) -> Handover:
        principal.require_owner("take control")
        was_free, taken = self.handover.state != "person", {"state": "person", "person": person}
        if was_free:
            self._refused.clear()
        await self._set("take", lambda now: (Handover() if now.state == "agent" else now).model_copy(update=taken))
        if was_free and self.on_take:
            await self.on_take()
        await self._box.confirm_saved()
        return self.handover

    async def release(self, principal: Principal, person: str, note: str | None) -> Handover:
        principal.require_owner("give control back")
        released = Handover(person=person, note=note, note_is_unread=bool(note))
        return await self._set(
            "release", lambda now: now if now.state == "agent" else released.model_copy(update={"message": now.message})
        )

    async def wait(self, seconds: float) -> Handover:
        """Waits up to `seconds` for the agent to have control again."""
        await self.changes.until(lambda: self.handover.state == "agent" or self._box.state == "gone", seconds)
        if self._box.state == "gone":
            raise self._box.unusable()
        return self.handover

    async def _set(self, action: str, change: Callable[[Handover], Handover]) -> Handover:
        async def save() -> None:
            await self._box.change_record(action == "take", handover=change(self.handover))
            self.changes.notify()

        before = self.handover
        await self._box.exclusively(save)
        if self.handover != before:
            facts = {"message": self.handover.message} if action == "ask" else {"person": self.handover.person}
            self._timeline.record(self._box.record, calls.caller(), "control", action=action, **facts)
        return self.handover
