"""The git commands that the server runs in a branch's box. They run there, as only the box may run its filters."""

import shlex

from ...base.errors import DeskboxError
from ...box.box import Box
from ...projects.files.generated import NAMES
from ..files.paths import Scope
from ..shell import commands

_TIMEOUT_SECONDS, _MAX_OUTPUT_BYTES = 1800, 2000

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
COMMIT_THE_REST = r"""
if [ "$(git symbolic-ref -q HEAD)" != "$1" ]; then
    if git rev-parse -q --verify "$1" > /dev/null && ! git merge-base --is-ancestor "$1" HEAD; then
        echo "the box has left the branch" >&2; exit 1
    fi
    git update-ref "$1" HEAD
    git symbolic-ref HEAD "$1"
fi
ignore_generated
git add -A .
if ! git diff --cached --quiet; then
    git var GIT_COMMITTER_IDENT > /dev/null 2>&1 || export GIT_AUTHOR_NAME=Deskbox GIT_COMMITTER_NAME=Deskbox \
        GIT_AUTHOR_EMAIL=deskbox@localhost GIT_COMMITTER_EMAIL=deskbox@localhost
    git commit -q -m "$2"
fi
[ -z "$(git status --porcelain --ignore-submodules=none .)" ] || { echo "a submodule has changes" >&2; exit 1; }
"""


async def run(box: Box, script: str, branch: str, argument: str) -> str | None:
    """Runs one of the scripts. Returns the reason if it fails, which is the box's text."""
    argv = ["sh", "-c", _PREAMBLE + script, "deskbox", f"refs/heads/{branch}", argument]
    try:
        command = commands.Command(argv=argv, env={"GENERATED": " ".join(NAMES)}, timeout=_TIMEOUT_SECONDS)
        result = await commands.run(await Scope.of(box), command, _MAX_OUTPUT_BYTES)
    except DeskboxError as error:
        return error.message.rstrip(".")
    if result.process.exit_code == 0:
        return None
    lines = result.streams[1].text("").strip().splitlines() or [f"git ended with code {result.process.exit_code}"]
    return lines[0].removeprefix("fatal: ").removeprefix("error: ")[:300].rstrip(".")


def run_command(branch: str) -> str:
    return shlex.join(["deskbox", "run", "--branch", branch])
