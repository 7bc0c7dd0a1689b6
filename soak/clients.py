"""A client that works in a box of its own through the SDK, and remembers what it was promised."""

import collections
import contextlib
import random
import re

import deskbox

# What a kill can cause. Any other error is a fault.
_AFTER_A_KILL = frozenset(
    {
        "server_unavailable",
        "outcome_unknown",
        "box_stopped",
        "box_paused",
        "process_not_found",
        "terminal_not_found",
        "terminal_ended",
        "guest_failed",
        "browser_failed",
    }
)
_KILLED_AS_IT_STARTED = re.compile("did not start. (it exited with -9|Its guest was killed)")
_MISSING = None
_WEIGHTS = {
    "write": 250,
    "read": 200,
    "command": 250,
    "edit": 50,
    "listing": 80,
    "remove": 30,
    "stream": 50,
    "background": 40,
    "inspect": 30,
    "terminal": 5,
    "pause": 5,
    "restart": 3,
    "rollback": 2,
    "fork": 2,
    "replace": 3,
}


class Client:
    def __init__(self, url, token, seed, *, browses):
        self.outcomes = collections.Counter()
        self.faults = []
        """Errors that no kill explains. They fail the run at its end, so that a long one shows them all."""
        self.is_cancelled = False
        self._sdk, self._random, self._name = deskbox.Client(url, token), random.Random(seed), f"client-{seed}"
        self._weights = _WEIGHTS | {"browse": 100 if browses else 0}
        self._box, self._is_ready, self._count = None, False, 0

    def work(self, operations):
        with contextlib.closing(self._sdk):
            for name in self._random.choices(list(self._weights), list(self._weights.values()), k=operations):
                if self.is_cancelled:
                    return
                self._ensure_ready()
                self._attempt(getattr(self, name))
            for _ in range(50):
                self._ensure_ready()
                if self._attempt(self._audit):
                    return
            raise AssertionError(f"the box of {self._name} cannot be checked: {self.faults[-1:]}")

    def _attempt(self, operation):
        try:
            operation()
        except deskbox.DeskboxError as error:
            if error.code not in _AFTER_A_KILL and not _KILLED_AS_IT_STARTED.search(error.message):
                self.faults.append(f"{operation.__name__} of {self._name}: {error.code}: {error}")
            self.outcomes[error.code] += 1
            self._is_ready = False
            return False
        self.outcomes["ok"] += not operation.__name__.startswith("_")
        return True

    def _ensure_ready(self):
        for _ in range(50):
            if self._is_ready or self._attempt(self._start):
                return
        raise AssertionError(f"the box of {self._name} does not start: {self.outcomes} {self.faults[-1:]}")

    def _start(self):
        """A create, a fork or a deletion that was cut short may have left a box."""
        for info in self._sdk.boxes.list({"client": self._name}):
            if not (self._box and self._box.id == info.id):
                with contextlib.suppress(deskbox.BoxNotFoundError):
                    self._sdk.boxes.delete(info.id)
        if self._box is None:
            self._box = self._sdk.boxes.create(keep=True, labels={"client": self._name})
            self._files = collections.defaultdict(lambda: {_MISSING})
            """Each file's possible contents: several, after a write whose outcome is unknown."""
            self._ran = set()
        self._box.start()
        self._is_ready = True

    def _audit(self, box=None):
        box = box or self._box
        for name in list(self._files):
            self._check(box, name)
        lines = collections.Counter(box.run("cat ran 2>/dev/null; true").stdout.split())
        assert max(lines.values(), default=1) == 1, f"{self._name} had a command run twice"
        assert self._ran <= lines.keys(), f"{self._name} lost the commands {self._ran - lines.keys()}"

    def _check(self, box, name):
        try:
            found = box.files.read(name)
        except deskbox.PathNotFoundError:
            found = _MISSING
        assert found in self._files[name], f"{self._name} has the wrong {name}: {found and found[:40]!r}"
        return found

    def _new_marker(self):
        self._count += 1
        return f"m{self._count}."

    def _file(self):
        return f"file-{self._random.randrange(8)}"

    @contextlib.contextmanager
    def _changing(self, name, content):
        self._files[name].add(content)
        yield
        self._files[name] = {content}

    def write(self):
        name, content = self._file(), self._new_marker() * self._random.choice((1, 1, 100, 40_000))
        with self._changing(name, content):
            self._box.files.write(name, content)

    def read(self):
        self._check(self._box, self._file())

    def edit(self):
        if before := self._check(self._box, name := self._file()):
            old, new = before.partition(".")[0] + ".", self._new_marker()
            with self._changing(name, before.replace(old, new)):
                self._box.files.edit(name, old, new, replace_all=True)

    def remove(self):
        with self._changing(name := self._file(), _MISSING), contextlib.suppress(deskbox.PathNotFoundError):
            self._box.files.delete(name)

    def listing(self):
        names = {entry.name for entry in self._box.files.list()}
        assert {name for name, contents in self._files.items() if _MISSING not in contents} <= names

    def command(self):
        result = self._box.run(f"echo {(marker := self._new_marker())} | tee -a ran; exit 7")
        self._record_run(marker, result.exit_code == 7, result.stdout == f"{marker}\n")

    def stream(self):
        with self._box.stream(f"echo {(marker := self._new_marker())} >> ran; seq 20000") as stream:
            result = stream.wait()
        self._record_run(marker, result.ok, result.stdout.split() == [str(number) for number in range(1, 20001)])

    def background(self):
        process = self._box.spawn("read line; echo $line | tee -a ran", keep_stdin_open=True)
        process.write(f"{(marker := self._new_marker())}\n")
        result = process.wait()
        self._record_run(marker, result.ok, result.stdout == f"{marker}\n")

    def terminal(self):
        terminal = self._box.terminals.open(f"t{(marker := self._new_marker())[:-1]}")
        turn = terminal.run(f"echo {marker} >> ran", timeout=120)
        if turn.exit_code == 0:
            self._ran.add(marker)
        terminal.close()

    def _record_run(self, marker, has_ended_well, has_its_output):
        assert has_ended_well, f"a command of {self._name} failed"
        assert has_its_output, f"a command of {self._name} has the wrong output"
        self._ran.add(marker)

    def inspect(self):
        self._box.inspect()
        self._box.timeline.page()

    def pause(self):
        self._box.pause()
        self._box.resume()

    def restart(self):
        self._box.stop()
        self._box.start()

    def rollback(self):
        self._box.stop()  # or a command that was given up on could write after the snapshot
        self._box.start()
        snapshot = self._box.snapshot()
        self._box.files.write(marker := self._new_marker(), "undone")
        self._box.rollback(snapshot, keep_previous=False)
        assert not self._box.files.exists(marker)
        self._sdk.snapshots.delete(snapshot.id)

    def fork(self):
        twin = self._box.fork(keep=True)
        self._audit(twin)
        twin.delete()

    def replace(self):
        self._audit()
        box, self._box, self._is_ready = self._box, None, False
        box.delete()

    def browse(self):
        self._box.browser.navigate(f"data:text/html,<title>{(marker := self._new_marker())}</title>")
        # A browser that has been replaced meanwhile shows an empty page.
        assert self._box.browser.evaluate("document.title") in (marker, "")
