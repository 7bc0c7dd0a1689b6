"""The script that stands in front of git in a box with protected paths, and runs it under a tracer where it needs one.

Starting the tracer takes longer than most git commands, so the shell decides.
"""

from pathlib import Path

from ...guest.shared.locations import GIT_IN_PLACE, GIT_WRAPPERS
from ..files.folder import Folder

_LEAVE_TRACKED_FILES = (
    *("''", "add", "blame", "branch", "cat-file", "check-*", "clean", "clone", "commit", "config", "describe", "diff*"),
    *("fetch", "for-each-ref", "gc", "grep", "init", "log", "ls-*", "merge-base", "push", "reflog", "remote", "rev-*"),
    *("shortlog", "show*", "status", "symbolic-ref", "tag", "version", "worktree"),
)
_SCRIPT = f"""
needs_tracer() {{
    while case $1 in -C | -c | --git-dir | --work-tree) [ $# -gt 1 ] && shift ;; -*) ;; *) false ;; esac; do shift; done
    deskbox_words=$#
    case "$# $*" in
    "3 switch -c "* | "3 checkout -b "* | [0-9]" stash list"* | [0-9]" stash show"* | [0-9]" stash drop"*) return 1 ;;
    *" stash"*" -"*[ua]*) [ "$1" = stash ] && return 0 ;;
    esac
    case $1 in {" | ".join(_LEAVE_TRACKED_FILES)}) return 1 ;; esac
    tracks_protected_file
}}
needs_tracer "$@" && exec {GIT_IN_PLACE} "$deskbox_words" "$@"
PATH=:$PATH:
case $PATH in *:{GIT_WRAPPERS}:*) PATH=${{PATH%%:{GIT_WRAPPERS}:*}}:${{PATH#*:{GIT_WRAPPERS}:}} ;; esac
PATH=${{PATH#:}}
PATH=${{PATH%:}}
exec git "$@"
"""


def install(owners_git: Path, *, tracks_protected_file: bool) -> None:
    """It stays for good, as a shell remembers where it found a program, and another commit may track the file again."""
    with Folder(owners_git) as folder:
        old = folder.read("git", 1 << 16) or b""
        is_tracked = tracks_protected_file or old.startswith(_first_lines(True))
        if old != (script := _first_lines(is_tracked) + _SCRIPT.encode()):
            folder.write("git", script, 0o755)


def _first_lines(tracks_protected_file: bool) -> bytes:
    return b"#!/bin/sh\ntracks_protected_file() { %s; }" % (b"true" if tracks_protected_file else b"false")
