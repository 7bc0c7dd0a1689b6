"""skill ls and skill install."""

import os
import re
from argparse import Namespace
from pathlib import Path

from ..base.errors import DeskboxError
from . import show

SKILLS = Path(__file__).parents[1] / "agent" / "skills"
_FILE = "SKILL.md"


def _shipped() -> list[Path]:
    return sorted(SKILLS.glob(f"*/{_FILE}"))


def list_skills(args: Namespace) -> None:
    skills = [
        {
            "name": path.parent.name,
            "description": re.findall(r"^description: (.*)", path.read_text("utf-8"), re.MULTILINE)[0],
            "path": str(path),
        }
        for path in _shipped()
    ]
    rows = [[skill["name"], skill["description"].partition(". ")[0]] for skill in skills]
    return show.as_json({"skills": skills}) if args.json else show.table([["NAME", "TEACHES HOW TO"], *rows])


def install(args: Namespace) -> None:
    folder = Path(os.path.abspath(os.path.expanduser(args.folder)))
    copies = {folder / path.parent.name / _FILE: path.read_bytes() for path in _shipped()}
    for target, content in copies.items():
        if not args.overwrite and target.exists() and target.read_bytes() != content:
            message = f"{target} differs: it is another version's, or was edited. To replace it, pass --overwrite."
            raise DeskboxError("already_exists", message)
    for target, content in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # in a project it may be a link that a box left
        with target.open("xb") as file:
            file.write(content)
    if args.json:
        return show.as_json({"installed": [str(target) for target in copies]})
    return show.table([[str(target)] for target in copies])
