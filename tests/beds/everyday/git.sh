# A day with git: a hook, a branch, a rebase, a worktree, a clone and housekeeping.
export GIT_{AUTHOR,COMMITTER}_{NAME=Test,EMAIL=test@example.test,DATE=2001-02-03T04:05:06Z}
git init -q -b main shop
cd shop
printf '#!/bin/sh\necho checked\n' > .git/hooks/pre-commit
chmod +x .git/hooks/pre-commit
commit() { echo "$1" > "$1" && chmod "$2" "$1" && git add "$1" && git commit -qm "$1"; }
commit first 644
git worktree add -q ../feature
(cd ../feature && commit program 755)
commit second 644
git -C ../feature rebase -q main
git merge -q feature
git gc -q
git clone -q . ../clone
git -C ../clone fsck
git status --short --branch
git ls-files --stage
git log --format='%H %s'
