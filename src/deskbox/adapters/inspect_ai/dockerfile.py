"""Reading the Dockerfiles that are simple enough to build without an engine."""

import contextlib
import dataclasses
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...base.errors import DeskboxError
from .service import Build
from .variables import REFERENCE, value_of

_BUILT = ("FROM", "ARG", "ENV", "WORKDIR", "USER", "RUN", "COPY")
# These have no effect on a box, whoever builds the image.
_IDLE = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")
_FLAGS = {"COPY": ("chown", "chmod")}
_FLAG = re.compile(r"--([\w-]+)(?:=(\S*))?\s*")
_HEREDOC = re.compile(r"(?:^|\s)\d*<<-?[\"']?[A-Za-z_]")
_PIECE = re.compile(rf"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|{REFERENCE}|\s+|.""")


class Line(NamedTuple):
    number: int
    instruction: str
    flags: dict[str, str]
    text: str


class Run(NamedTuple):
    line: int
    argv: list[str]
    env: dict[str, str]
    cwd: str
    user: str | None


class Folder(NamedTuple):
    line: int
    path: str
    owner: str | None


class Copy(NamedTuple):
    line: int
    sources: list[str]
    target: str
    """Absolute. It ends in a slash if it must be a folder."""
    owner: str | None
    mode: int | None


@dataclasses.dataclass
class Plan:
    working_dir: str
    user: str | None = None
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    steps: list[Run | Folder | Copy] = dataclasses.field(default_factory=list)


class Dockerfile:
    """Raises DeskboxError, with the line, for whatever it could not build as Docker does."""

    def __init__(self, build: Build) -> None:
        self._path, self._given = build.dockerfile, dict(build.args)
        self._outer_args: dict[str, str] = {}
        self._lines: list[Line] = []
        self.base = ""
        for number, text in _joined(self._path.read_text("utf-8-sig", "replace")):
            with self.at(number):
                self._take(_parsed(number, text))
        if not self.base:
            raise DeskboxError("invalid_settings", f"{self._path} has no FROM line.")

    @contextlib.contextmanager
    def at(self, number: int) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise DeskboxError("setup_failed", f"{self._path}, line {number}: {error}") from None

    def plan(self, base_env: Mapping[str, str], base_folder: str) -> Plan:
        plan, args = Plan(base_folder), dict[str, str]()
        for line in self._lines:
            known = {**args, **base_env, **plan.env}
            with self.at(line.number):
                match line.instruction:
                    case "ARG":
                        args |= self._args(line, known)
                    case "ENV":
                        plan.env |= _assignments(line.text, known)
                    case "USER":
                        plan.user = _word(line.text, known)
                    case "WORKDIR":
                        plan.working_dir = _joined_path(plan.working_dir, _word(line.text, known))
                        plan.steps.append(Folder(line.number, plan.working_dir, plan.user))
                    case "RUN":
                        argv = _json_form(line.text) or ["/bin/sh", "-c", line.text]
                        env = {name: known[name] for name in (*args, *plan.env)}
                        plan.steps.append(Run(line.number, argv, env, plan.working_dir, plan.user))
                    case "COPY":
                        plan.steps.append(_copy(line, known, plan.working_dir))
        return plan

    def _take(self, line: Line) -> None:
        if line.instruction == "FROM":
            if self.base:
                raise _needs_engine("a second FROM")
            self.base = _word(line.text.split()[0], self._outer_args)
            if self.base == "scratch":
                raise _needs_engine("FROM scratch")
        elif self.base:
            self._lines.append(line)
        elif line.instruction == "ARG":
            self._outer_args |= self._args(line, self._outer_args)
        else:
            raise ValueError(f"{line.instruction} comes before FROM.")

    def _args(self, line: Line, known: Mapping[str, str]) -> dict[str, str]:
        found = {}
        for name, equals, default in (word.partition("=") for word in _words(line.text, known)):
            if (value := self._given.get(name, default if equals else self._outer_args.get(name))) is not None:
                found[name] = value
        return found


def _needs_engine(what: str) -> ValueError:
    return ValueError(f"{what} needs a Docker engine, and none answers. Start one, or keep to {', '.join(_BUILT)}.")


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Each instruction on one line, with the number of its first."""
    first, whole = 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        if not first and re.match(r"\s*#\s*escape\s*=\s*`", line, re.IGNORECASE):
            yield number, "#escape"
        if line.strip() and not line.lstrip().startswith("#"):
            first = first if whole else number
            whole += line.rstrip().removesuffix("\\")
            if not line.rstrip().endswith("\\"):
                yield first, whole.strip()
                whole = ""
    if whole.strip():
        yield first, whole.strip()


def _parsed(number: int, whole: str) -> Line:
    instruction, text = (*whole.split(maxsplit=1), "")[:2]
    instruction, flags = instruction.upper(), {}
    if instruction not in (*_BUILT, *_IDLE):
        raise _needs_engine(instruction)
    while flag := _FLAG.match(text):
        if flag[1] not in _FLAGS.get(instruction, ()):
            raise _needs_engine(f"{instruction} --{flag[1]}")
        flags[flag[1]], text = flag[2] or "", text[flag.end() :]
    if instruction in ("RUN", "COPY") and _HEREDOC.search(text):
        raise _needs_engine(f"{instruction} with a here-document")
    if not text:
        raise ValueError(f"{instruction} has no argument.")
    return Line(number, instruction, flags, text)


def _json_form(text: str) -> list[str] | None:
    with contextlib.suppress(ValueError):
        if isinstance(items := json.loads(text), list) and all(isinstance(item, str) for item in items):
            return items
    return None


def _words(text: str, known: Mapping[str, str]) -> list[str]:
    words = [""]
    for piece in _PIECE.findall(text):
        if piece.isspace():
            words.append("")
        else:
            words[-1] += _meaning(piece, known)
    return words


def _word(text: str, known: Mapping[str, str]) -> str:
    return "".join(_meaning(piece, known) for piece in _PIECE.findall(text))


def _meaning(piece: str, known: Mapping[str, str]) -> str:
    if piece in ("'", '"'):
        raise ValueError("a quote is not closed.")
    if piece[0] == "'":
        return piece[1:-1]
    if piece[0] == '"':
        return re.sub(rf'\\["$\\]|{REFERENCE}', lambda found: _meaning(found[0], known), piece[1:-1])
    if len(piece) > 1 and piece[0] in "\\$":
        return piece[1] if piece[0] == "\\" else value_of(piece, known)
    return piece


def _assignments(text: str, known: Mapping[str, str]) -> dict[str, str]:
    first, *rest = text.split(maxsplit=1)
    if "=" not in first and rest:
        return {first: _word(rest[0], known)}
    parts = [word.partition("=") for word in _words(text, known)]
    if not all(name and equals for name, equals, _ in parts):
        raise ValueError("write each variable as NAME=VALUE, in quotes if it has a space.")
    return {name: value for name, _, value in parts}


def _joined_path(folder: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")


def _copy(line: Line, known: Mapping[str, str], folder: str) -> Copy:
    listed = _json_form(line.text)
    *sources, target = [_word(item, known) for item in listed] if listed else _words(line.text, known)
    if not sources:
        raise ValueError("COPY needs a source and a target.")
    owner, mode = (_word(line.flags.get(name, ""), known) for name in ("chown", "chmod"))
    if not re.fullmatch(r"(0?[0-7]{3})?", mode):
        raise _needs_engine(f"COPY --chmod={mode}")
    slash = "/" if posixpath.basename(target) in ("", ".", "..") else ""
    return Copy(
        line.number, sources, _joined_path(folder, target) + slash, owner or None, int(mode, 8) if mode else None
    )
