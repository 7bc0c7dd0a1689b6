"""A box whose life cycle is in its timeline, whatever brought each change about."""

from ..auth import calls
from ..auth.principal import Principal
from .box import Box, State

_ACTIONS = {"running": "start", "paused": "pause", "stopped": "stop", "gone": "delete"}


class NotedBox(Box):
    def on_new_state(self, before: State, by: Principal | None) -> None:
        if self.record.is_spare:
            return
        action = "resume" if (before, self.state) == ("paused", "running") else _ACTIONS[self.state]
        reason = self.record.stop_reason if action == "stop" else None
        by = calls.caller() if action == "pause" else by
        self.services.timeline.note(self.record, by, "box", action=action, reason=reason)
