"""Recognising the shell commands that only read, which need not wait for a folder's first checkpoint."""

import re
import shlex

_PROGRAMS = frozenset(
    {"cat", "cd", "cut", "df", "du", "echo", "find", "git", "grep", "head", "id", "ls", "nl", "pwd", "realpath", "rg"}
    | {"stat", "tail", "test", "true", "uname", "wc", "which", "whoami"}
)
_GIT_COMMANDS = frozenset({"status", "log", "diff", "show", "blame", "grep", "ls-files", "ls-tree", "rev-parse"})
# The options by which one of those programs writes a file or runs another program.
_WRITING_OPTION = re.compile(r"-(delete|exec|ok|fprint|fls|O)|--(o|pre|ext|hostname-bin|textconv)")
_HARMLESS_REDIRECT = re.compile(r"(?<=\s)2>(&1|/dev/null)(?=[\s;|]|$)")
_SHELL_SYNTAX = re.compile(r"[<>$`(){}\n\\#]")
_SEPARATORS = ("|", "&&", "||", ";")
_MAX_LENGTH = 500


def only_reads(script: str) -> bool:
    """Returns True only for simple uses of well-known programs. Anything in doubt may write."""
    if len(script) > _MAX_LENGTH or _SHELL_SYNTAX.search(script := _HARMLESS_REDIRECT.sub("", script)):
        return False
    words = shlex.shlex(script, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    commands: list[list[str]] = [[]]
    try:
        for word in words:
            if word in _SEPARATORS:
                commands.append([])
            else:
                commands[-1].append(word)
    except ValueError:
        return False
    return all(map(_is_reader, commands))


def _is_reader(words: list[str]) -> bool:
    if not words or words[0] not in _PROGRAMS or (words[0] == "git" and not _GIT_COMMANDS.intersection(words[1:2])):
        return False
    return not any((_WRITING_OPTION.match(word) and word != "--oneline") or not word.strip("&|;") for word in words)
