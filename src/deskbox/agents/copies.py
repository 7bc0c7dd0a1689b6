"""Giving a box copies of the person's instructions and skills, without any credential that is among them."""

import asyncio
import io
import itertools
import re
import tarfile
from collections.abc import AsyncIterator, Iterable
from pathlib import PurePosixPath

from ..abilities.files import filesystem
from ..base.errors import DeskboxError
from ..projects.files.placeholder import PLACEHOLDER_PREFIX
from ..projects.protection.credentials import without_provider_tokens
from ..projects.protection.redaction import MAX_BYTES, redact
from ..projects.protection.secret_names import secret_name
from . import references
from .box_home import BoxHome, Given
from .person import Found, Person, read

MAX_FILES = 20_000
MAX_TOTAL_BYTES = 200 << 20
_DELETIONS_PER_COMMAND = 200
_TIMEOUT = 60
_IN_THE_WAY = ("invalid_request", "is_directory", "not_directory", "not_empty", "permission_denied")


async def update(person: Person, home: BoxHome, given: Given) -> None:
    """Sends the files that have changed on the machine, and deletes those that have gone."""
    found = [each for each in await asyncio.to_thread(_find, person) if not home.is_mounted(each.path)]
    versions = {each.path: f"{each.info.st_size} {each.info.st_ctime_ns}" for each in found}
    gone = [home.absolute(path) for path in given.copies if not (path in versions or home.is_mounted(path))][:MAX_FILES]
    for start in range(0, len(gone), _DELETIONS_PER_COMMAND):
        script = 'rm -f -- "$@"; for path; do rmdir -p -- "${path%/*}"; done'
        await home.run(script, gone[start : start + _DELETIONS_PER_COMMAND], _TIMEOUT)
    if changed := [each for each in found if given.copies.get(each.path) != versions[each.path]]:

        async def archive() -> AsyncIterator[bytes]:
            yield await asyncio.to_thread(_pack, changed, person, home)

        try:
            await filesystem.unpack(home.scope, home.absolute(""), archive())
        except DeskboxError as error:
            if error.code not in _IN_THE_WAY:
                raise
            person.problems.append(f"The box has only some of your files. Remove what is in their way there: {error}")
            versions |= dict.fromkeys((each.path for each in changed), "")
    given.copies = versions
    for path, text in person.agent.files.items():
        if not (home.is_mounted(path) or await home.describe(home.absolute(path))):
            await home.write(path, text.encode(), 0o644)


def with_box_paths(text: str, person: Person, home: BoxHome) -> str:
    """Points paths into the agent's folders, such as that of a hook's script, at the box's copies."""
    tops = {*person.agent.folders, *(path.partition("/")[0] for path in person.agent.copy_paths)}
    tops |= {path for path in person.referenced if path.partition("/")[0] not in tops}
    for top in sorted(tops, reverse=True):
        pattern = rf"(?<![\w.-]){re.escape(str(person.locate(top)))}(?![\w.-])"
        text = re.sub(pattern, home.absolute(top).replace("\\", r"\\"), text)
    return text


def _find(person: Person) -> list[Found]:
    found: list[Found] = []
    for pattern in person.agent.copy_paths:
        more = [*found, *itertools.islice(person.walk(pattern), MAX_FILES + 1)]
        if len(more) > MAX_FILES or sum(each.info.st_size for each in more) > MAX_TOTAL_BYTES:
            limit = f"{MAX_FILES:,} files and {MAX_TOTAL_BYTES >> 20} MB"
            person.problems.append(f"{person.locate(pattern)} is left out, as the copies can have {limit} in all.")
        else:
            found = more
    instructions = [each for each in found if each.path.endswith(".md") and _is_named(each, person)]
    referenced = references.find(person, instructions)
    person.referenced = [each.path for each in referenced]
    return list({each.path: each for each in (*found, *referenced)}.values())


def _is_named(file: Found, person: Person) -> bool:
    """Returns whether the agent's file lists this file itself, and not a folder that holds it."""
    path = PurePosixPath("/", file.path)
    return any(path.match(f"/{pattern}") for pattern in person.agent.copy_paths)


def _pack(files: Iterable[Found], person: Person, home: BoxHome) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for each in files:
            try:
                data = _for_box(each, read(each.source, MAX_TOTAL_BYTES) or b"", person, home)
            except OSError as error:
                person.problems.append(f"{each.source} is left out: {error.strerror}.")
                continue
            member = tarfile.TarInfo(each.path)
            member.size, member.mode, member.mtime = len(data), each.info.st_mode & 0o755 | 0o600, each.info.st_mtime
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def _for_box(file: Found, data: bytes, person: Person, home: BoxHome) -> bytes:
    name = secret_name(str(file.source)) or secret_name(file.path)
    # A file that is listed by itself holds settings. One in a skill or a plugin is data, with checksums that must stay.
    is_settings = _is_named(file, person) and not file.path.endswith((".md", ".sh"))
    safe = redact(data, name.layout if name else "settings") if name or is_settings else data
    if len(safe) > MAX_BYTES or b"\0" in safe:
        text = None
    else:
        text = without_provider_tokens(safe.decode(errors="surrogateescape"), f"{PLACEHOLDER_PREFIX}token")
        safe = text.encode(errors="surrogateescape")
    if safe != data:
        person.problems.append(f"The box's copy of {person.locate(file.path)} has placeholders for what looks secret.")
    return safe if text is None else with_box_paths(text, person, home).encode(errors="surrogateescape")
