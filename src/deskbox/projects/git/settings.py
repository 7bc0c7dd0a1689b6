"""Which of git's settings go into a box, and the few that may come out."""

import os
import re
from collections.abc import Iterable, Mapping

from .values import Key, Values, is_ref_name

_HARMLESS = re.compile(
    r"""
    (user|author|committer)\.(name|email|useconfigonly) | init\.defaultbranch
    | (alias|pull|rebase|rerere|status|stash|apply|am|grep|pretty|versionsort|advice|notes)\.[^.]+
    | push\.(default|autosetupremote|followtags|recursesubmodules|useforceifincludes)
    | fetch\.(prune|prunetags|all|recursesubmodules) | checkout\.(defaultremote|guess) | clean\.requireforce
    | merge\.(ff|conflictstyle|log|renames|renamelimit|renormalize|directoryrenames|autostash|stat|ours\.driver)
    | diff\.(algorithm|renames|renamelimit|context|indentheuristic|mnemonicprefix|noprefix|submodule|ignoresubmodules)
    | log\.(date|decorate|follow|abbrevcommit|mailmap) | format\.(pretty|signoff) | commit\.(verbose|cleanup)
    | (branch|tag)\.sort | branch\.autosetup(merge|rebase) | i18n\.[^.]+
    | core\.(autocrlf|eol|safecrlf|filemode|ignorecase|symlinks|precomposeunicode|quotepath|whitespace|commentchar)
    | core\.(abbrev|sparsecheckout|sparsecheckoutcone|hookspath|excludesfile|attributesfile)
    | filter\..+\.(clean|smudge|process|required) | lfs\.(url|pushurl|fetchinclude|fetchexclude)
    | submodule\.(active|recurse) | submodule\..+\.(url|active|branch|ignore|update)
    | remote\.pushdefault | remote\..+\.(url|pushurl|fetch|push|tagopt|prune|promisor|partialclonefilter)
    | branch\..+\.(remote|pushremote|merge|rebase|description) | url\.https?://[^@?]+\.insteadof
    """,
    re.VERBOSE,
)
_OUTWARD = re.compile(r"remote\.(?P<remote>.+)\.(url|fetch)|branch\.(?P<branch>.+)\.(remote|merge|rebase)")
_LOGIN = re.compile(r"(?<=://)[^/]*@")
_HOST = r"(\w[\w.-]*@)?\w[\w.-]*"
_PLAIN_URL = re.compile(
    rf"(https?://\w[\w.-]*|git://\w[\w.-]*|ssh://{_HOST})(:\d+)?/[\w./~+%-]*|{_HOST}:(?!//)[\w./~][\w./~+-]*", re.ASCII
)
_REMOTE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_REFSPEC = re.compile(r"\+?refs/[\w./*-]+:refs/remotes/[\w./*-]+")

Entries = list[tuple[str, str]]


def parse(record: str) -> tuple[str, str]:
    """Splits one record of `git config -z --list`. A key alone means true."""
    key, has_value, value = record.partition("\n")
    return key, value if has_value else "true"


def for_box(key: str, value: str) -> str | None:
    """Returns one of the person's settings as a box gets it, or None if it does not."""
    # A shell command or a `-c` is where people put tokens.
    if not _HARMLESS.fullmatch(key) or "\n" in value or value.startswith(("!", "-c")):
        return None
    if "://" not in value:
        return value
    login = _LOGIN.search(value)
    keeps_user = value.startswith("ssh://") and login and ":" not in login[0]
    return (value if keeps_user else _LOGIN.sub("", value)).partition("?")[0]


def to_values(entries: Iterable[tuple[str, str]]) -> Values:
    values: Values = {}
    for name, value in entries:
        if _HARMLESS.fullmatch(name):
            key = Key("setting", name)
            values[key] = f"{values[key]}\n{value}" if key in values else value
    return values


def to_entries(values: Values) -> Entries:
    return [(key.name, each) for key, value in values.items() if key.kind == "setting" for each in value.split("\n")]


def render(entries: Iterable[tuple[str, str]]) -> bytes:
    lines, heading = [], ""
    for key, value in entries:
        group, _, name = key.rpartition(".")
        section, _, subsection = group.partition(".")
        if heading != (heading := f"[{section} {_quoted(subsection)}]" if subsection else f"[{section}]"):
            lines.append(f"{heading}\n")
        lines.append(f"\t{name} = {_quoted(value)}\n")
    return os.fsencode("".join(lines))


def commands(key: str, value: str | None) -> list[tuple[str, ...]]:
    """Returns the arguments of the `git config` commands that give a key these values. Code 5 is no failure."""
    if value is None:
        return [("--unset-all", "--", key)]
    first, *others = value.split("\n")
    return [("--replace-all", "--", key, first), *(("--add", "--", key, other) for other in others)]


def may_leave_box(key: str) -> bool:
    return bool(_OUTWARD.fullmatch(key))


def objection(key: str, value: str | None, machine: Mapping[Key, str], box: Mapping[Key, str]) -> str | None:
    """Returns why the machine does not get this value of a setting that `may_leave_box`, or None if it does.

    Git takes the name of a remote that has no URL for a path. A box could put a repository with hooks there.
    """
    found = _OUTWARD.fullmatch(key)
    assert found is not None
    field = key.rpartition(".")[2]
    if remote := found["remote"]:
        if (url := box.get(Key("setting", f"remote.{remote}.url"))) is None:
            return f"The remote {remote} stays on the machine, as only the owner can remove one there."
        is_known = url == machine.get(Key("setting", f"remote.{remote}.url"))
        if not is_known and not _is_plain_remote(remote, url):
            return f"The remote {remote} exists only in the box, as its URL is not a plain https, ssh or git URL."
        is_plain = field == "url" or value is None or all(map(_REFSPEC.fullmatch, value.split("\n")))
    elif value is None:
        return None
    else:
        remote = box.get(Key("setting", f"branch.{found['branch']}.remote"), ".")
        url_key = Key("setting", f"remote.{remote}.url")
        if remote != "." and url_key not in machine and not _is_plain_remote(remote, box.get(url_key, "")):
            return f"The upstream of {found['branch']} is set only in the box, as the machine lacks that remote."
        allowed = {"remote": True, "merge": is_ref_name(value), "rebase": value in ("true", "false", "merges")}
        is_plain = allowed[field] and is_ref_name(f"refs/heads/{found['branch']}")
    return None if is_plain else f"This value of {key} applies only in the box. The owner can set it on the machine."


def _is_plain_remote(name: str, urls: str) -> bool:
    return bool(_REMOTE_NAME.fullmatch(name)) and all(map(_PLAIN_URL.fullmatch, urls.split("\n")))


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
