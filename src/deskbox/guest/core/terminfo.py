"""Finding out whether programs in the box can know a kind of terminal."""

import os

_SYSTEM_FOLDERS = ("/etc/terminfo", "/lib/terminfo", "/usr/share/terminfo", "/usr/lib/terminfo")


def has_entry(term: str, env: dict[str, str]) -> bool:
    folders = [env.get("TERMINFO", ""), f"{env.get('HOME', '')}/.terminfo", *env.get("TERMINFO_DIRS", "").split(":")]
    return any(
        os.path.isfile(f"{folder}/{initial}/{term}")
        for folder in (*filter(None, folders), *_SYSTEM_FOLDERS)
        for initial in (term[0], f"{ord(term[0]):x}")  # macOS names the subfolders in hexadecimal
    )
