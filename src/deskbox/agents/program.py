"""Getting an agent's program into a box: the machine's own if it runs there, and otherwise a new installation."""

import asyncio
import dataclasses
import os
import shlex
import shutil
import threading
from pathlib import Path

from ..base.errors import DeskboxError
from ..base.state_file import disk_errors
from ..runtimes import Progress, Report, build_cache, host_programs
from ..transport import sanitize
from .box_home import BoxHome, Given
from .person import Person

_CHECK_TIMEOUT = 120
_INSTALL_TIMEOUT = 1800
# An agent that was started before an update may still load files of its own version.
_KEPT_VERSIONS = 3
_LAUNCHER_MARK = "# Written by deskbox run."
_REMOVE_LAUNCHER = f'! grep -qsx "{_LAUNCHER_MARK}" "$1" || rm -f "$1"'
_NPM_INSTALL = """
if ! command -v npm >/dev/null; then
    [ "$(id -u)" = 0 ] && sudo= || sudo=sudo
    if command -v apk >/dev/null; then $sudo apk add nodejs npm
    else $sudo sh -c 'apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qqy nodejs npm'
    fi || { echo 'The box has no npm.'; exit 1; }
fi
npm install --global --prefix "$HOME/.local" --engine-strict --no-fund --no-audit --no-update-notifier -- "$1"
"""

_cache_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Installed:
    """A program on the machine. Deskbox never runs it there."""

    file: Path
    top: Path
    """The folder with all that it needs, or the file itself."""
    size: int
    modified: float
    is_node_script: bool


async def ensure(person: Person, home: BoxHome, given: Given, report: Report) -> list[str]:
    """Sets `given.program` to a path in the box that starts the agent. Returns notes for the person."""
    agent, launcher = person.agent, f".local/bin/{person.agent.command}"
    programs = await asyncio.to_thread(_on_machine, person)
    paths = [await _path_in_box(program, home) for program in programs]
    source = ascii((programs, paths))
    if given.program_source == source and given.program and await home.describe(given.program):
        return []
    if home.is_mounted(launcher):  # what is there is the person's own
        launcher = f".local/state/deskbox/bin/{agent.command}"
    given.program_source, given.program = source, home.absolute(launcher)
    await home.run(_REMOVE_LAUNCHER, [given.program], _CHECK_TIMEOUT)
    notes = []
    if programs:
        # Where the machine's Node does not run, such as in another distribution, the box's own may.
        for argv in [paths, ["node", paths[1]]] if len(paths) > 1 else [paths]:
            if all(argv) and (await home.run('exec "$@" --version', argv, _CHECK_TIMEOUT))[0]:
                await home.run('rm -f "$1"', [given.program], _CHECK_TIMEOUT)  # a write would follow npm's symlink
                script = f'#!/bin/sh\n{_LAUNCHER_MARK}\nexec {shlex.join(argv)} "$@"\n'
                await home.write(launcher, os.fsencode(script), 0o755)
                return []
        notes.append(f"The {agent.title} on your machine does not run in this box, so the box has its own.")
    given.program = await _find_in_box(agent.command, home) or await _install(person, home, report)
    return notes


def _on_machine(person: Person) -> list[Installed]:
    """Returns the agent, after Node if it needs that, or nothing if the machine has none that a box could use."""
    agent = _installed(person, person.agent.command)
    if agent and agent.is_node_script:
        node = _installed(person, "node")
        return [node, agent] if node else []
    return [agent] if agent else []


def _installed(person: Person, command: str) -> Installed | None:
    # A wrapper script or a version manager's shim is passed over. It needs the machine, and may hold a key.
    for folder in filter(os.path.isabs, person.search_path.split(":")):
        found = shutil.which(command, path=folder)
        file = person.resolve(Path(found)) if found else None
        # A program that one box can write must not run in the others.
        if not (file and os.access(file, os.R_OK)) or person.is_writable_by_a_box(file):
            continue
        with file.open("rb") as opened:
            first_line, info = opened.readline(200), os.fstat(opened.fileno())
        is_node_script = first_line.startswith(b"#!") and b"node" in first_line
        if is_node_script and person.agent.npm:
            top = next((each for each in file.parents if each.match(f"node_modules/{person.agent.npm}")), None)
        elif first_line.startswith(b"\x7fELF") and Path(folder).name != "shims":
            mark = person.agent.package_file if command != "node" else None
            top = next((each for each in file.parents[:2] if mark and (each / mark).is_file()), file)
        else:
            top = None
        if top:
            return Installed(file, top, info.st_size, info.st_mtime, is_node_script)
    return None


async def _path_in_box(program: Installed, home: BoxHome) -> str:
    """Returns where the box sees the program, or an empty string if it cannot."""
    entry = await home.describe(str(program.file))
    if entry and entry.size == program.size and abs(entry.modified - program.modified) < 1:
        return str(program.file)
    if not await home.describe(host_programs.MOUNT_POINT):
        return ""
    cache = host_programs.cache_folder(home.scope.box.settings.home)
    with disk_errors():
        copy = await asyncio.to_thread(_cached_copy, program, cache)
    return str(Path(host_programs.MOUNT_POINT, copy.relative_to(cache), program.file.relative_to(program.top.parent)))


def _cached_copy(program: Installed, cache: Path) -> Path:
    def build(folder: Path) -> None:
        if program.top == program.file:
            shutil.copy(program.file, folder)
        else:
            shutil.copytree(
                program.top, folder / program.top.name, symlinks=True, ignore=shutil.ignore_patterns(".npmrc")
            )

    # Claude Code's executable is named after its version, so the versions of one program are told by their folder.
    versions = cache / build_cache.name_for(program.top.parent)
    with _cache_lock:
        copy = build_cache.ensure(versions, program, build)
        versions.chmod(0o755)
        os.utime(copy)
        newest = sorted(versions.iterdir(), key=os.path.getmtime)[-_KEPT_VERSIONS:]
        build_cache.prune(versions, list(map(str, newest)))
    return copy


async def _find_in_box(command: str, home: BoxHome) -> str | None:
    script = 'PATH=$HOME/.local/bin:$PATH; "$1" --version >/dev/null 2>&1 && command -v "$1"'
    is_present, path = await home.run(script, [command], _CHECK_TIMEOUT)
    return path.partition("\n")[0] if is_present else None


async def _install(person: Person, home: BoxHome, report: Report) -> str:
    agent = person.agent
    advice = (
        f"Install {agent.command} in the box with `deskbox run`, and try again. One on your machine is used only if it "
        "is an executable or an npm package, not a script."
    )
    if not (agent.install or agent.npm):
        raise DeskboxError("setup_failed", f"The box has no {agent.title}. {advice}")
    report(Progress(f"installing {agent.title} in the box"))
    is_done, output = await home.run(agent.install or _NPM_INSTALL, [agent.npm or ""], _INSTALL_TIMEOUT)
    if is_done and (path := await _find_in_box(agent.command, home)):
        return path
    if is_done:
        output = (await home.run('PATH=$HOME/.local/bin:$PATH; "$1" --version', [agent.command], _CHECK_TIMEOUT))[1]
    lines = "\n".join(map(sanitize, output.splitlines()))
    raise DeskboxError("setup_failed", f"{agent.title} could not be installed in the box. {advice}\n{lines}".strip())
