"""The git commands that the server runs in a branch's box. They run there, as only the box may run its filters."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from ...base.errors import DeskboxError
from ...box.box import Box
from ...guest.shared import names
from ...projects.files.generated import NAMES
from ..files.paths import Scope
from ..shell import commands

_TIMEOUT_SECONDS, _MAX_OUTPUT_BYTES = 1800, 64 << 10

# Every script gets the branch's full ref as $1. A hook could refuse or change what the server has to do.
_PREAMBLE = r"""
set -e
command -v git > /dev/null || { echo "it has no git. Install git in the project's box" >&2; exit 1; }
git() { command git -c core.hooksPath=/dev/null -c commit.gpgSign=false "$@"; }
ignore() {
    patterns=$(sed 's|[][*?\\ ]|\\&|g; s|^|/|')
    [ -z "$patterns" ] || printf '\n%s\n' "$patterns" >> "$(git rev-parse --git-path info/exclude)"
}
untracked() { git -c core.quotePath=false ls-files --others --exclude-standard --full-name "$@"; }
ignore_generated() {
    untracked | awk -F/ -v names=" $GENERATED " '{
        folder = ""
        for (i = 1; i < NF; i++) {
            folder = folder $i "/"
            if (index(names, " " $i " ") || $(i + 1) == "pyvenv.cfg") { if (!seen[folder]++) print folder; next }
        }
    }' | while read -r folder; do
        [ -n "$(git ls-files -- ":(top,literal)$folder")" ] || printf '%s\n' "$folder"
    done | ignore
}
"""

# The copy starts with the person's files. What is ignored stays, and so do dependencies that nobody has ignored.
# Outside a subfolder the box sees the person's own files, which are no part of the branch.
CHECK_OUT = r"""
git update-ref "$1" "$2"
git symbolic-ref HEAD "$1"
git reset -q
git ls-files -z --modified | git checkout-index -z --force -u --stdin
ignore_generated
git clean -qfd
git submodule -q update --force --no-fetch --recursive 2> /dev/null || true
git submodule -q foreach --recursive 'git clean -qfd' 2> /dev/null || true
if [ -n "$(git rev-parse --show-prefix)" ]; then
    git ls-files -z -- :/ ':!.' | git update-index -z --skip-worktree --stdin
fi
untracked --directory -- :/ | ignore
"""

MOVE_TO = r"""
[ "$(git symbolic-ref -q HEAD)" = "$1" ] || git checkout -q "${1#refs/heads/}" --
git reset -q --keep "$2"
"""

# An agent may have made a branch of its own, whose work is meant all the same if that goes on from this one.
# Of a repository inside this one, git stores only a commit's id. The script prints those that are not the person's.
COMMIT_THE_REST = r"""
git_without() {
    paths=$1; shift
    printf '%s\n' "$paths" | {
        set -- "$@" -- .
        while IFS= read -r path; do [ -z "$path" ] || set -- "$@" ":(exclude,literal)$path"; done
        git "$@"
    }
}
if [ "$(git symbolic-ref -q HEAD)" != "$1" ]; then
    if git rev-parse -q --verify "$1" > /dev/null && ! git merge-base --is-ancestor "$1" HEAD; then
        echo "the box has left the branch" >&2; exit 1
    fi
    git update-ref "$1" HEAD
    git symbolic-ref HEAD "$1"
fi
ignore_generated
new=$(git ls-files -z --others --exclude-standard | tr '\0' '\n' | sed -n 's|/$||p')
git_without "$new" add -A
if ! git diff --cached --quiet; then
    git var GIT_COMMITTER_IDENT > /dev/null 2>&1 || export GIT_AUTHOR_NAME=Deskbox GIT_COMMITTER_NAME=Deskbox \
        GIT_AUTHOR_EMAIL=deskbox@localhost GIT_COMMITTER_EMAIL=deskbox@localhost
    git commit -q -m "$2"
fi
own=$({ git ls-files -z --stage | tr '\0' '\n' | grep '^160000 ' | cut -f2-; printf '%s\n' "$new"; } |
    while IFS= read -r path; do
        [ -n "$path" ] && [ -e "$path/.git" ] || continue
        printf '%s\n' "$PERSONS" | grep -qxFe "$path" || printf '%s\n' "$path"
    done)
printf '%s' "$own"
[ -z "$(git_without "$own" status --porcelain --ignore-submodules=none)" ] ||
    { echo "a submodule has changes" >&2; exit 1; }
"""


class Outcome(NamedTuple):
    """Both parts are the box's text."""

    problem: str | None
    output: str = ""


async def run(box: Box, script: str, branch: str, argument: str, persons_repositories: Iterable[str] = ()) -> Outcome:
    """Runs one of the scripts."""
    env = {"GENERATED": " ".join(NAMES), "PERSONS": "\n".join(map(names.spell, persons_repositories))}
    argv = ["sh", "-c", _PREAMBLE + script, "deskbox", f"refs/heads/{branch}", argument]
    try:
        command = commands.Command(argv=argv, env=env, timeout=_TIMEOUT_SECONDS)
        result = await commands.run(await Scope.of(box), command, _MAX_OUTPUT_BYTES)
    except DeskboxError as error:
        return Outcome(error.message.rstrip("."))
    output = result.streams[0].text("")
    if result.process.exit_code == 0:
        return Outcome(None, output)
    lines = result.streams[1].text("").strip().splitlines() or [f"git ended with code {result.process.exit_code}"]
    return Outcome(lines[0].removeprefix("fatal: ").removeprefix("error: ")[:300].rstrip("."), output)


def run_command(branch: str) -> str:
    return shlex.join(["deskbox", "run", "--branch", branch])
