"""The process that emulates one terminal. It answers the server's requests in order."""

import contextlib
import re
import resource
import signal
from typing import Any

from ....base import rpc
from ....base.rpc import Fields
from . import transcript
from .modes import APPLICATION_CURSOR, BRACKETED_PASTE
from .recorder import Recorder
from .redraw import redraw
from .renderer import Renderer
from .screen import Screen
from .transcript import Transcript

# Past this it aborts, and the server starts another.
_MAX_MEMORY = 1 << 30
_PATTERN_SECONDS = 2
_MAX_CHARACTER_BYTES = 4


class Emulation:
    """Each public method is a request. It gets the message's fields, and its bytes as `blob`."""

    def begin(self, size: list[int], offset: int, recording: Fields | None, **_: Any) -> Fields:
        self._screen = Screen(size[0], size[1], offset)
        self._transcript = Transcript(offset)
        self._renderers: dict[int, Renderer] = {}
        self._recorder = Recorder(**recording) if recording else None
        return {}

    def feed(self, start: int, size: list[int], new_from: int, blob: bytes) -> Fields:
        """Draws and records output. What precedes `new_from` is a replay after a restart, and is recorded already."""
        screen, old = self._screen, max(0, new_from - start)
        screen.offset = start
        before = screen.vt.size
        screen.resize(*size)
        if self._recorder and not old and screen.vt.size != before:
            self._recorder.resize(screen)
        screen.feed(blob[:old])
        if self._recorder and blob[old:]:
            self._recorder.output(blob[old:], screen)
        answers = screen.feed(blob[old:])
        self._transcript.append(start, blob)
        for renderer in self._renderers.values():
            renderer.mark_stale(screen.changed_rows)
        screen.changed_rows.clear()
        return {
            "answers": [answer for answer in answers if answer[0] > screen.shell.ended_at],
            "shell": vars(screen.shell),
            "application_cursor": APPLICATION_CURSOR in screen.modes.on,
            "bracketed_paste": BRACKETED_PASTE in screen.modes.on,
        }

    def look(self, **_: Any) -> Fields:
        (cols, rows), cursor = self._screen.vt.size, self._screen.vt.cursor
        return {
            "text": "\n".join(self._screen.lines()).rstrip("\n"),
            "cols": cols,
            "rows": rows,
            "cursor": {"row": cursor.row, "col": min(cursor.col, cols - 1), "visible": cursor.visible},
            "full_screen": self._screen.modes.is_full_screen,
            "offset": self._transcript.end,
        }

    def history(self, lines: int, **_: Any) -> Fields:
        return {"text": "\n".join(self._screen.history()[-lines:])}

    def text(self, since: int, limit: int, command_only: bool, **_: Any) -> Fields:
        """Returns plain text from `since` on, within `limit` characters: its head and tail if it is longer."""
        log, shell = self._transcript, self._screen.shell
        start, end = min(since, log.end), log.end
        if command_only and (began := log.command_start(start)) is not None:
            start, end = began, shell.ended_at if shell.at_prompt and shell.ended_at >= began else end
        data, lost = log.between(start, end), max(0, log.start - start)
        if len(data) > 16 * limit:
            head, tail = transcript.plain(data[: 8 * limit]), transcript.plain(data[-8 * limit :])
        else:
            head = tail = transcript.plain(data)
            if len(head) <= limit:
                return {"head": "", "tail": tail, "cut": lost > 0, "redrawn": transcript.redraws(data)}
        head = "" if lost else head[: limit // 2]
        tail = tail[len(head) - limit :]
        return {"head": head, "tail": tail, "cut": True, "redrawn": transcript.redraws(data[-limit:])}

    def page(self, since: int, limit: int, **_: Any) -> Fields:
        """Returns plain text from `since` on, for up to `limit` bytes, ending with a whole line if it can."""
        start = min(max(since, self._transcript.start), self._transcript.end)
        data = self._transcript.between(start, start + limit)
        if start + len(data) < self._transcript.end:
            data = data[: data.rfind(b"\n") + 1] or data
        data = data[: transcript.complete_length(data)] or (data if len(data) == limit else b"")
        return {"text": transcript.plain(data), "next_offset": start + len(data), "skipped": max(0, start - since)}

    def raw(self, since: int, characters: int, **_: Any) -> Fields:
        start = max(since, self._transcript.start, self._transcript.end - (characters + 1) * _MAX_CHARACTER_BYTES)
        data = self._transcript.between(start, self._transcript.end)
        text = data[: transcript.complete_length(data)].decode(errors="surrogateescape")
        if len(text) > characters:
            start += len(text[: -(characters // 2)].encode(errors="surrogateescape"))
            text = text[-(characters // 2) :]
        return {"text": text.encode(errors="surrogateescape").decode(errors="replace"), "start": start}

    def match(self, pattern: str, since: int, window: int, typed: str, on_screen: bool, **_: Any) -> Fields:
        """Looks in the output from `window` on, though never in the echo of what was typed at `since`."""
        log = self._transcript
        signal.setitimer(signal.ITIMER_VIRTUAL, _PATTERN_SECONDS)
        try:
            wanted = re.compile(pattern, re.MULTILINE)
            text = transcript.plain(log.without_command_lines(max(since, window)))
            texts = [transcript.without_echo(text, typed) if window <= since else text]
            if on_screen or (self._screen.modes.is_full_screen and log.end > since):
                texts.append("\n".join(self._screen.lines()))
            found = next(filter(None, map(wanted.search, texts)), None)
        except (re.error, OverflowError, RecursionError) as error:
            return {"problem": f"is not valid: {error}. Escape special characters such as ( [ and *"}
        except TimeoutError:
            return {"problem": f"is too slow: it took more than {_PATTERN_SECONDS} s to try. Use a simpler one"}
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return {"match": found and found.group()[:1000]}

    def echoed(self, since: int, typed: str, **_: Any) -> Fields:
        """Returns whether `typed` is the very next thing printed. Later output may hold the same word by chance."""
        first_line = transcript.plain(self._transcript.between(since, since + 4096)).partition("\n")[0]
        return {"echoed": "".join(first_line.split()).startswith("".join(typed.split()))}

    def is_blank(self, since: int, typed: str, **_: Any) -> Fields:
        text = transcript.plain(self._transcript.between(since, since + 8192))
        return {"blank": not transcript.without_echo(text, typed).strip()}

    def clear(self, **_: Any) -> Fields:
        self._transcript.forget_before(self._transcript.end)
        self._screen.scrollback.clear()
        return {}

    def draw(self, viewer: int, size: list[int], **_: Any) -> Fields:
        if viewer not in self._renderers or self._renderers[viewer].size != tuple(size):
            self._renderers[viewer] = Renderer(size[0], size[1], after=self._renderers.get(viewer))
        return {"blob": self._renderers[viewer].frame(self._screen).encode()}

    def redraw(self, **_: Any) -> Fields:
        return {"blob": redraw(self._screen), "offset": self._screen.offset}

    def forget_viewer(self, viewer: int, **_: Any) -> Fields:
        self._renderers.pop(viewer, None)
        return {}


def _too_slow(*_: object) -> None:
    raise TimeoutError


def main() -> None:
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGVTALRM, _too_slow)
    emulation = Emulation()
    with rpc.server_socket() as server, contextlib.suppress(ConnectionError):
        for request, blob in rpc.requests(server):
            result = getattr(emulation, request["op"])(**request["args"], blob=blob)
            blob = result.pop("blob", b"")
            server.sendall(rpc.encode(rpc.result_reply(request, result), blob))


if __name__ == "__main__":
    main()
