"""A person and two boxes at random git and file operations in one folder, while the server and guests are killed."""

import collections
import contextlib
import random
import subprocess
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from urllib.parse import urlsplit

import httpx2

from tests.support.beds import DEADLINE, eventually
from tests.support.server import Server, ok

from .chaos import Killer

_FILES = ("a.txt", "b.txt", "src/c.txt", "src/deep/d.txt", "ignored.log")
_IDENTITY = "[user]\n name = Person\n email = person@example.test\n[gc]\n auto = 0\n"
# A script may have {name}, which is new each time, {file}, and {branch}, which is one of a few.
_GIT_WORK = (
    *("git status", "git add -A", "git commit -qm {name}", "git commit -q --allow-empty -m {name}", "git tag {name}"),
    *("git commit -q --amend --allow-empty -m {name}", "git branch {branch}", "git branch -D {branch}"),
    *("git branch -f {branch} HEAD~1", "git reset -q --soft HEAD~1", "git gc -q --prune=now", "git pack-refs --all"),
    *("git config core.fsmonitor 'touch {canary}'", "mkdir -p new && echo {name} > new/{name}"),
)
_DESTRUCTIVE_WORK = (
    *("echo {name} > {file}", "echo {name} >> {file}; git commit -qam {name}", "rm -f {file}", "mv src {name}"),
    *("git reset -q --hard HEAD~1", "git clean -fdxq", "git stash -uq", "git stash pop -q", "git stash clear"),
    *("git checkout -qf {branch}", "git checkout -qf main", "git rebase -q {branch} || git rebase --abort"),
    *("rm -rf * .git", "git init -q nested && git -C nested config core.fsmonitor 'touch {canary}'; git add -A"),
)
_PERSONS_GIT_WORK = ("git status", "git add -A", "git branch mine-{name}", "git gc -q", "git fetch -q . HEAD:f-{name}")
_AFTER_A_KILL = ("server_unavailable", "outcome_unknown", "box_stopped", "guest_failed", "runtime_unavailable")


def soak(folder, seed, operations, *, operations_per_kill=60):
    server = Server(folder, "--log-level=warning", "--spare-boxes=0")
    (server.user_home / ".gitconfig").write_text(_IDENTITY)
    person = _Person(server, random.Random(seed))
    server.start()
    server.env["MCP_ADDR"] = urlsplit(server.url).netloc
    killer, started = Killer(server, seed, ["server", "guest"]), time.monotonic()
    with contextlib.closing(server), ThreadPoolExecutor() as threads:
        agents = [_Agent(server, person, random.Random(f"{seed} {number}"), number) for number in range(2)]
        team, last_kill = [person, *agents], 0
        futures = [threads.submit(each.work, operations // len(team)) for each in team]
        while (done := wait(futures, 0.05, FIRST_EXCEPTION)).not_done and not any(f.exception() for f in done.done):
            if (count := sum(each.count for each in team)) >= last_kill + operations_per_kill:
                last_kill = count
                killer.kill_one()
        person.is_cancelled = True
        for work in futures:
            work.result()
        for agent in agents:
            agent.finish()
        person.check(agents[0].path)
        assert "Traceback" not in server.log, server.log
    outcomes = sum((each.outcomes for each in team), collections.Counter())
    figures = {"commits": len(person.commits), "edits": len(person.edits), "outcomes": dict(outcomes)}
    return {"seconds": round(time.monotonic() - started), **figures, "killed": dict(killer.kills)}


class _Person:
    def __init__(self, server, generator):
        self.count, self.outcomes, self.is_cancelled = 0, collections.Counter(), False
        self.commits, self.edits = [], []
        self.canary = server.folder / "canary"
        self.saving = threading.Lock()
        """Held for a save, and for a command that overwrites files. Nothing can keep what is overwritten at once."""
        self._server, self._random = server, generator
        self.git("git init -qb main; echo '*.log' > .gitignore; git add .; git commit -qm first", check=True)

    def git(self, script, **options):
        options |= {"cwd": self._server.workspace, "env": self._server.env, "timeout": DEADLINE}
        return subprocess.run(["sh", "-ec", script], capture_output=True, text=True, **options)

    def work(self, operations):
        while self.count < operations and not self.is_cancelled:
            self.count += 1
            name = f"person-{self.count}"
            action = self._random.choice([self._save, self._commit, self._use_git])
            self.outcomes["person's ok" if action(name) else "person's refused by git"] += 1
            time.sleep(self._random.uniform(0, 0.2))  # a person is slower than a box

    def _save(self, name):
        """Saves a new file, in place or by a rename."""
        path = self._server.workspace / self._random.choice(_FILES).replace(".", f"-{name}.")
        draft = self._random.choice([path, path.with_suffix(".tmp")])
        with self.saving:
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(f"saved by {name}\n")
            draft.rename(path)
        self.edits.append(f"saved by {name}\n")
        return True

    def _commit(self, name):
        done = self.git(f"git commit --allow-empty -am {name}")
        if not done.returncode:
            self.commits.append(done.stdout.partition("]")[0].split()[-1])
        return not done.returncode

    def _use_git(self, name):
        return not self.git(self._random.choice(_PERSONS_GIT_WORK).format(name=name)).returncode

    def check(self, box_path):
        self.git("git status", check=True)
        assert not self.canary.exists(), "the person's git ran what a box had set"
        fsck = self.git("git fsck --full --strict --no-dangling")
        assert (fsck.returncode, fsck.stdout + fsck.stderr) == (0, ""), fsck
        reachable = self.git("git rev-list --all", check=True).stdout.split()
        lost = [commit for commit in self.commits if not any(each.startswith(commit) for each in reachable)]
        assert not lost, f"no ref leads to these commits: {lost}"

        # Going back to each checkpoint in turn must bring each edit into the folder at some point.
        missing, owner = set(self.edits), self._server.owner
        numbers = [each["number"] for each in ok(owner.get(f"{box_path}/checkpoints?limit=10000"))["checkpoints"]]
        for number in reversed(numbers):
            for path in self._server.workspace.rglob("*-person-*"):
                missing.discard(path.is_file() and ".git" not in path.parts and path.read_text())
            if missing:
                ok(owner.post(f"{box_path}/undo", json={"to": number, "everything": True, "paths": ["."]}))
        assert not missing, f"no checkpoint has these edits: {sorted(missing)}"


class _Agent:
    def __init__(self, server, person, generator, number):
        self.count, self.outcomes = 0, collections.Counter()
        self._person, self._random, self._name = person, generator, f"box{number}"
        folder = str(server.workspace)
        spec = {"mounts": [{"source": folder}], "workspace": folder, "user": "user", "start_on_use": True}
        self.path, self._http = server.create(**spec).path, server.client(server.owner_token)

    def work(self, operations):
        while self.count < operations and not self._person.is_cancelled:
            self.count += 1
            script = self._random.choice([*_GIT_WORK, *_DESTRUCTIVE_WORK, "undo"])
            is_harmless = script in _GIT_WORK
            with contextlib.nullcontext() if is_harmless else self._person.saving:
                outcome = self._call("/undo", {}) if script == "undo" else self._run(self._filled(script))
                if outcome in _AFTER_A_KILL:
                    self.finish()
            self.outcomes[outcome] += 1

    def _filled(self, script):
        choices = {"file": self._random.choice(_FILES), "branch": self._random.choice(["one", "two"])}
        return script.format(name=f"{self._name}-{self.count}", canary=self._person.canary, **choices)

    def finish(self):
        """Waits until the box works again, and a command that outlived its server has ended."""
        others = "for pid in /proc/[0-9]*; do case $pid in /proc/1|/proc/$$) ;; *) exit 1; esac; done"
        eventually(lambda: self._run(others) == "ok")

    def _run(self, script):
        return self._call("/shell/execute", {"cmd": script})

    def _call(self, route, body):
        try:
            response = self._http.post(self.path + route, json=body)
        except httpx2.TransportError:
            return "server_unavailable"
        result = response.json()
        assert response.is_success or result["code"] in _AFTER_A_KILL, (body, result)
        return result.get("code") or ("refused by git" if result.get("exit_code") else "ok")
