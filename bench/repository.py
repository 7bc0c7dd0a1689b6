"""Checkpoints, diffs and git in a real repository of 50,000 files: Linux, less `arch` and `Documentation`."""

import subprocess
import tempfile
import time

from tests.support.roots import cached
from tests.support.server import ok

from .core import user_env
from .everyday import Job, job_times, project_spec
from .measuring import Figure, Http, at_most, medians, milliseconds

_GIT = "git -c user.name=Bench -c user.email=bench@example.test -c gc.auto=0"
_DOWNLOAD = """
    apt-get download -qq $(apt-cache search --names-only '^linux-source-[0-9.]*$' | cut -d' ' -f1 | tail -1)
    dpkg-deb --fsys-tarfile *.deb | tar -xO --wildcards '*.tar.xz' | xz -d > $0"""
# Debian's .gitignore leaves out everything but its own folder.
_SET_UP = f"""
    tar -xf $0 --strip-components=1 --exclude='*/arch' --exclude='*/Documentation'
    sed -i '\\|^/\\*$|d' .gitignore; sleep 1  # git reads a file again for as long as it is no older than the index
    git init -qb main; git add -f .; {_GIT} commit -qm all; git -c pack.window=0 repack -adq
    git switch -qc other; for file in kernel/sched/*.c; do echo >> $file; done; {_GIT} commit -qam other
    git switch -q main; git ls-files | wc -l"""
_TRACK_PROTECTED_FILE = f"""
    git restore .
    for branch in other main; do
        git switch -q $branch; echo $branch > .envrc; git add -f .envrc; {_GIT} commit -qm envrc
    done"""
_EDIT = "echo // >> kernel/fork.c"
# What runs first on the same side, and the command that is timed.
_GIT_JOBS = {
    "`git status`": ("git status", "git status"),
    "`git diff`": (f"{_EDIT}; git status", "git diff"),
    "`git commit -a`": (f"{_EDIT}; git status", f"{_GIT} commit -qam more"),
    "`git switch` and back": ("git restore .; git status", "git switch -q other; git switch -q main"),
    "`git stash` and `pop`": (f"{_EDIT}; git status", f"{_GIT} stash -q; git stash pop -q"),
}


def _download(archive):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        subprocess.run(["bash", "-eo", "pipefail", "-c", _DOWNLOAD, archive], cwd=folder, check=True)


def repository(server):
    (project := server.folder / "linux").mkdir()
    http = Http(server.url, server.owner_token)

    def on_machine(script, *arguments):
        argv = ["bash", "-ec", script, *arguments]
        return subprocess.run(argv, cwd=project, env=user_env(), check=True, capture_output=True, text=True).stdout

    def run(box, script):
        result = http.call("POST", f"{box.path}/shell/execute", {"cmd": f"set -e; {script}", "timeout": 600})
        assert result["exit_code"] == 0, result

    def git_status():
        on_machine("git status")

    files = int(on_machine(_SET_UP, cached("linux", _download)))
    status = medians(10, git_status)[0]
    began = time.perf_counter()
    box = server.create(**project_spec(project))
    started = time.perf_counter()
    assert box.output("ls kernel")
    has_read = time.perf_counter()
    run(box, "touch Makefile")
    has_changed = time.perf_counter()
    yield at_most(f"starting the first box on {files:,} files, against `git status`", started - began, status)
    yield at_most("its first `ls`, during the first checkpoint, against the same", has_read - started, status, 1)
    yield at_most("its first change, which waits for that checkpoint, against the same", has_changed - started, status)

    plain = server.create(user="user")
    ours, theirs = medians(500, lambda: run(box, "echo hi"), lambda: run(plain, "echo hi"))
    measure = "`echo hi` with nothing to checkpoint, against a box with no mount"
    more = f"{milliseconds(ours - theirs)} more"
    yield Figure(measure, milliseconds(ours), milliseconds(theirs), more, "under 2 ms more", ours - theirs < 0.002)
    ok(plain.request("DELETE"))

    def diff():
        assert http.call("GET", f"{box.path}/diff?since=last_run&patch=true")["changes"][0]["patch"]

    def diff_command():
        assert "fork.c" in server.cli("diff", cwd=project).stdout

    edit, by_rest, by_command, status = medians(30, lambda: run(box, _EDIT), diff, diff_command, git_status)
    yield at_most("a command that edits a file, with its checkpoint, against `git status`", edit, status, 1)
    yield at_most("its diff over REST, against the same", by_rest, status, 1)
    yield at_most("`deskbox diff`, against the same", by_command, status, 1)

    def git_job(name, before, command):
        # Each side's turn ends by preparing the other's, which includes carrying its own work across.
        def in_the_box():
            run(box, command)
            return lambda: (on_machine(before), run(box, "true"))

        def on_the_machine():
            on_machine(command)
            return lambda: run(box, before)

        run(box, before)
        measure = f"{name} in that box, until the machine has the result, against the machine"
        return at_most(measure, *medians(10, in_the_box, on_the_machine), 1.2)

    for name, job in _GIT_JOBS.items():
        yield git_job(name, *job)
    alone = Job("`git commit -a`", 10, "", *_GIT_JOBS["`git commit -a`"])
    yield at_most(
        "`git commit -a` itself, as the shell times it, against the machine", *job_times(alone, box, project), 1.2
    )
    on_machine(_TRACK_PROTECTED_FILE)
    yield git_job("`git switch` and back across a change to a protected file,", *_GIT_JOBS["`git switch` and back"])
    ok(box.request("DELETE"))
