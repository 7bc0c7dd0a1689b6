"""`git deskbox-rebase ONTO BRANCH`, with which a box in review mode rebases on the person's commits.

The files of those commits have reached the box already, where they look like uncommitted changes and stop `git rebase`.
A stash would mix them with the box's own, so the rebase runs in a temporary worktree and leaves them where they are.
"""

import shlex

NAME = "deskbox-rebase"
SCRIPT = rb"""set -eu
unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE
export GIT_LITERAL_PATHSPECS=1

blob() { git rev-parse -q --verify "$1:$path" || true; }

# A file lacks the machine's lines only if they conflicted with the box's, so only a resolution has to be written.
if [ "${1-}" = --files ]; then
    base=$2 old=$3 new=$4 scratch=$5
    shift 5
    for path; do
        [ "$(blob "$old")" != "$(blob "$new")" ] || continue
        now=$(git hash-object -- "$path" 2>/dev/null || true)
        [ "$now" != "$(blob "$new")" ] || continue
        is_own=$([ "$(blob "$base")" = "$(blob "$old")" ] || echo yes)
        if [ "$now" = "$(blob "$old")" ]; then
            if [ -z "$is_own" ]; then :
            elif [ -n "$(blob "$new")" ]; then git checkout-index -f -- "$path"
            else rm -f -- "$path"
            fi
        elif git cat-file --filters "$old:$path" > "$scratch/old" 2>/dev/null &&
            git cat-file --filters "$new:$path" > "$scratch/new" 2>/dev/null && [ ! -L "$path" ] &&
            git merge-file -qp -- "$path" "$scratch/old" "$scratch/new" > "$scratch/merged" 2>/dev/null; then
            [ -z "$is_own" ] || cat "$scratch/merged" > "$path"
        else
            echo "$path has uncommitted changes, and was left as it is. Check its diff before you commit it." >&2
        fi
    done
    exit
fi

[ $# = 2 ] || { echo "usage: git deskbox-rebase ONTO BRANCH" >&2; exit 2; }
onto=$(git rev-parse --verify "$1^{commit}") branch=refs/heads/$2
old=$(git rev-parse --verify "$branch")
scratch=${TMPDIR:-/tmp}/deskbox-rebase-$(git rev-parse --short "$old")
tree=$scratch/tree

is_stopped() {
    [ -d "$(git -C "$tree" rev-parse --git-path rebase-merge)" ]
}

if ! git -C "$tree" rev-parse -q --verify HEAD > /dev/null 2>&1; then
    rm -rf "$scratch"
    git -c core.hooksPath=/dev/null worktree add -qf --detach "$tree" "$old"
fi
if ! is_stopped && ! git -C "$tree" merge-base --is-ancestor "$onto" HEAD; then
    git -C "$tree" rebase -q --merge "$onto" || is_stopped || exit 1
fi
if is_stopped; then
    echo "Resolve the conflicts in $tree, run \`git rebase --continue\` there, and then this command again here." >&2
    exit 1
fi

new=$(git -C "$tree" rev-parse HEAD)
if [ "$(git symbolic-ref -q HEAD || true)" = "$branch" ]; then
    git diff-tree -r -z --name-only "$old" "$new" > "$scratch/paths"
    if [ -s "$scratch/paths" ]; then
        git reset -q --pathspec-from-file="$scratch/paths" --pathspec-file-nul "$new"
        base=$(git merge-base "$old" "$onto" || echo "$onto")
        { git diff -z --name-only --no-renames; git diff-tree -r -z --name-only --diff-filter=D "$old" "$new"; } |
            xargs -0 sh "$0" --files "$base" "$old" "$new" "$scratch"
    fi
fi
git update-ref -m "rebase (finish): $branch onto $onto" "$branch" "$new" "$old"
git worktree remove --force "$tree"
rm -rf "$scratch"
echo "Rebased $2 onto $1."
"""


def alias(folder_in_box: str) -> tuple[str, str]:
    return f"alias.{NAME}", f"!sh {shlex.quote(f'{folder_in_box}/{NAME}')}"


def command(onto: str, branch: str, *, follows: bool) -> str:
    """Returns what the box should run. A box that does not follow the person's files needs only git's own rebase."""
    return f"git {NAME if follows else 'rebase --autostash'} {onto[:12]} {shlex.quote(branch)}"
