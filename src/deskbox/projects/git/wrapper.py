"""The script that stands in front of git in a box with protected paths, and hands it to the guest where it needs help.

Starting the guest's program takes longer than most git commands, so the shell decides.
"""

import os
import shlex
from pathlib import Path
from typing import NamedTuple, Self

from ...guest.shared.git_patterns import DELETED_FILES
from ...guest.shared.locations import GIT_IN_PLACE, GIT_WRAPPERS
from ..files.folder import Folder

# `commit` is not among them, as hooks such as pre-commit's check files out.
_LEAVE_TRACKED_FILES = (
    *("''", "add", "blame", "branch", "cat-file", "check-*", "clone", "config", "describe", "diff*", "fetch"),
    *("for-each-ref", "gc", "grep", "init", "log", "ls-*", "merge-base", "push", "reflog", "remote", "rev-*"),
    *("shortlog", "show*", "status", "symbolic-ref", "tag", "version", "worktree"),
)
_MAX_ARGUMENT_BYTES = 1 << 16  # Linux refuses twice as much
_TRACKS = "#!/bin/sh\ntracks_protected_file() { true; }"
_SCRIPT = f"""
choose() {{
    while case $1 in -C | -c | --git-dir | --work-tree) [ $# -gt 1 ] && shift ;; -*) ;; *) false ;; esac; do shift; done
    deskbox_words=$# deskbox_help=
    case "$# $*" in
    "3 switch -c "* | "3 checkout -b "* | [0-9]" stash list"* | [0-9]" stash show"* | [0-9]" stash drop"*) return ;;
    *" stash"*" -"*[ua]*) [ "$1" = stash ] && deskbox_help=trace && return ;;
    esac
    case $1 in
    {" | ".join(_LEAVE_TRACKED_FILES)}) ;;
    clean) deskbox_help=run ;;
    *) tracks_protected_file && deskbox_help=trace ;;
    esac
}}
has_deleted_file() {{
    for deskbox_path in $deskbox_protected; do [ -k "$deskbox_path" ] && [ -f "$deskbox_path" ] && return; done
    for deskbox_path in $deskbox_excludes; do
        [ -r "$deskbox_path" ] && read -r deskbox_line < "$deskbox_path" && [ "$deskbox_line" = '{DELETED_FILES}' ] &&
            return
    done
    false
}}
choose "$@"
set -f
IFS='
'
if [ -n "$deskbox_help" ] || has_deleted_file; then
    exec {GIT_IN_PLACE} "$deskbox_help" "$deskbox_protected" "$deskbox_excludes" "$deskbox_words" "$@"
fi
PATH=:$PATH:
case $PATH in *:{GIT_WRAPPERS}:*) PATH=${{PATH%%:{GIT_WRAPPERS}:*}}:${{PATH#*:{GIT_WRAPPERS}:}} ;; esac
PATH=${{PATH#:}}
PATH=${{PATH%:}}
exec git "$@"
"""


class Covered(NamedTuple):
    """What git in a box must know of the covers. The paths are the box's."""

    protected: tuple[str, ...] = ()
    """Those that git is likeliest to write come first, as a long list is cut."""
    excludes: tuple[str, ...] = ()
    """The `info/exclude` of each repository."""
    tracks_protected_file: bool = False

    def joined(self, other: Self) -> "Covered":
        tracks = self.tracks_protected_file or other.tracks_protected_file
        return Covered(self.protected + other.protected, self.excludes + other.excludes, tracks)


def install(owners_git: Path, covered: Covered) -> None:
    """It stays for good, as a shell remembers where it found a program, and another commit may track a file again."""
    with Folder(owners_git) as folder:
        old = os.fsdecode(folder.read("git", 16 << 20) or b"")
        script = (
            _TRACKS if covered.tracks_protected_file or old.startswith(_TRACKS) else _TRACKS.replace("true", "false")
        )
        script += (
            f"\ndeskbox_protected={_lines(covered.protected)}\ndeskbox_excludes={_lines(covered.excludes)}{_SCRIPT}"
        )
        if script != old and (old or covered.protected):
            folder.write("git", os.fsencode(script), 0o755)


def _lines(paths: tuple[str, ...]) -> str:
    lines = os.fsencode("".join(f"{path}\n" for path in paths if "\n" not in path))
    return shlex.quote(os.fsdecode(lines[:_MAX_ARGUMENT_BYTES].rpartition(b"\n")[0]))
