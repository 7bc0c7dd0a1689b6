"""Parsing the Dockerfiles that are simple enough to build without Docker."""

import contextlib
import dataclasses
import json
import posixpath
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ...base.errors import DeskboxError
from .interpolation import REFERENCE, resolve
from .service import Build

_SUPPORTED = ("FROM", "ARG", "ENV", "WORKDIR", "USER", "RUN", "COPY")
# These have no effect on a box, whoever builds the image.
_IGNORED = ("CMD", "EXPOSE", "LABEL", "MAINTAINER")
_FLAGS = {"COPY": ("chown", "chmod")}
_FLAG = re.compile(r"--([\w-]+)(?:=(\S*))?\s*")
_HEREDOC = re.compile(r"(?:^|\s)\d*<<-?[\"']?[A-Za-z_]")
_TOKEN = re.compile(rf"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|{REFERENCE}|\s+|.""")


class Line(NamedTuple):
    """One instruction, with its continuation lines joined."""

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


class Workdir(NamedTuple):
    line: int
    path: str
    owner: str | None


class Copy(NamedTuple):
    line: int
    sources: list[str]
    target: str
    """An absolute path. It ends in a slash if it must be a folder."""
    owner: str | None
    mode: int | None


@dataclasses.dataclass
class Plan:
    working_dir: str
    user: str | None = None
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    steps: list[Run | Workdir | Copy] = dataclasses.field(default_factory=list)


class Dockerfile:
    """A parsed Dockerfile. Raises DeskboxError, naming the line, for anything it could not build as Docker does."""

    def __init__(self, build: Build) -> None:
        self._path = build.dockerfile
        self._build_args = dict(build.args)
        self._global_args: dict[str, str] = {}
        self._lines: list[Line] = []
        self.base = ""
        for number, text in _logical_lines(self._path.read_text("utf-8-sig", "replace")):
            with self.at(number):
                self._add_line(_parse_line(number, text))
        if not self.base:
            raise DeskboxError("invalid_settings", f"{self._path} has no FROM line.")

    @contextlib.contextmanager
    def at(self, number: int) -> Iterator[None]:
        """Turns a ValueError in the block into a DeskboxError that names this line."""
        try:
            yield
        except ValueError as error:
            raise DeskboxError("setup_failed", f"{self._path}, line {number}: {error}") from None

    def plan(self, base_env: Mapping[str, str], base_working_dir: str) -> Plan:
        """Expands the variables and returns the steps, given the base image's environment and working directory."""
        plan = Plan(base_working_dir)
        args: dict[str, str] = {}
        for line in self._lines:
            variables = {**args, **base_env, **plan.env}
            with self.at(line.number):
                match line.instruction:
                    case "ARG":
                        args |= self._parse_args(line, variables)
                    case "ENV":
                        plan.env |= _parse_env(line.text, variables)
                    case "USER":
                        plan.user = _expand_word(line.text, variables)
                    case "WORKDIR":
                        plan.working_dir = _absolute_path(plan.working_dir, _expand_word(line.text, variables))
                        plan.steps.append(Workdir(line.number, plan.working_dir, plan.user))
                    case "RUN":
                        argv = _json_form(line.text) or ["/bin/sh", "-c", line.text]
                        env = {name: variables[name] for name in (*args, *plan.env)}
                        plan.steps.append(Run(line.number, argv, env, plan.working_dir, plan.user))
                    case "COPY":
                        plan.steps.append(_parse_copy(line, variables, plan.working_dir))
        return plan

    def _add_line(self, line: Line) -> None:
        if line.instruction == "FROM":
            if self.base:
                raise _needs_engine("a second FROM")
            self.base = _expand_word(line.text.split()[0], self._global_args)
            if self.base == "scratch":
                raise _needs_engine("FROM scratch")
        elif self.base:
            self._lines.append(line)
        elif line.instruction == "ARG":
            self._global_args |= self._parse_args(line, self._global_args)
        else:
            raise ValueError(f"{line.instruction} comes before FROM.")

    def _parse_args(self, line: Line, variables: Mapping[str, str]) -> dict[str, str]:
        found = {}
        for name, equals, default in (word.partition("=") for word in _expand_words(line.text, variables)):
            if (value := self._build_args.get(name, default if equals else self._global_args.get(name))) is not None:
                found[name] = value
        return found


def _needs_engine(what: str) -> ValueError:
    return ValueError(f"{what} needs a Docker engine, and none answers. Start one, or keep to {', '.join(_SUPPORTED)}.")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each instruction as one line, with the number of its first line."""
    first, joined = 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        if not first and re.match(r"\s*#\s*escape\s*=\s*`", line, re.IGNORECASE):
            yield number, "#escape"
        if line.strip() and not line.lstrip().startswith("#"):
            first = first if joined else number
            joined += line.rstrip().removesuffix("\\")
            if not line.rstrip().endswith("\\"):
                yield first, joined.strip()
                joined = ""
    if joined.strip():
        yield first, joined.strip()


def _parse_line(number: int, joined: str) -> Line:
    instruction, text = (*joined.split(maxsplit=1), "")[:2]
    instruction, flags = instruction.upper(), {}
    if instruction not in (*_SUPPORTED, *_IGNORED):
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


def _expand_words(text: str, variables: Mapping[str, str]) -> list[str]:
    words = [""]
    for token in _TOKEN.findall(text):
        if token.isspace():
            words.append("")
        else:
            words[-1] += _expand_token(token, variables)
    return words


def _expand_word(text: str, variables: Mapping[str, str]) -> str:
    return "".join(_expand_token(token, variables) for token in _TOKEN.findall(text))


def _expand_token(token: str, variables: Mapping[str, str]) -> str:
    """Returns a token's text with its quotes and escapes removed and its variables expanded."""
    if token in ("'", '"'):
        raise ValueError("a quote is not closed.")
    if token[0] == "'":
        return token[1:-1]
    if token[0] == '"':
        return re.sub(rf'\\["$\\]|{REFERENCE}', lambda found: _expand_token(found[0], variables), token[1:-1])
    if len(token) > 1 and token[0] in "\\$":
        return token[1] if token[0] == "\\" else resolve(token, variables)
    return token


def _parse_env(text: str, variables: Mapping[str, str]) -> dict[str, str]:
    first, *rest = text.split(maxsplit=1)
    if "=" not in first and rest:
        return {first: _expand_word(rest[0], variables)}
    parts = [word.partition("=") for word in _expand_words(text, variables)]
    if not all(name and equals for name, equals, _ in parts):
        raise ValueError("write each variable as NAME=VALUE, in quotes if it has a space.")
    return {name: value for name, _, value in parts}


def _absolute_path(folder: str, path: str) -> str:
    return "/" + posixpath.normpath(posixpath.join(folder, path)).lstrip("/")


def _parse_copy(line: Line, variables: Mapping[str, str], folder: str) -> Copy:
    listed = _json_form(line.text)
    *sources, target = (
        [_expand_word(item, variables) for item in listed] if listed else _expand_words(line.text, variables)
    )
    if not sources:
        raise ValueError("COPY needs a source and a target.")
    owner, mode = (_expand_word(line.flags.get(name, ""), variables) for name in ("chown", "chmod"))
    if not re.fullmatch(r"(0?[0-7]{3})?", mode):
        raise _needs_engine(f"COPY --chmod={mode}")
    slash = "/" if posixpath.basename(target) in ("", ".", "..") else ""
    return Copy(
        line.number, sources, _absolute_path(folder, target) + slash, owner or None, int(mode, 8) if mode else None
    )
