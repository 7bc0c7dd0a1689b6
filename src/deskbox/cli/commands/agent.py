"""`agent`, which runs the built-in agent, and `skill`, which teaches another agent to use Deskbox."""

import os
import re
from argparse import Namespace
from pathlib import Path

from ...base.errors import DeskboxError
from ...base.settings import ACCOUNTS
from .. import output
from ..arguments import MCP_ARGUMENTS, CommandSet, argument, flag, positive_integer, repeated

SKILLS = Path(__file__).parents[2] / "agent" / "skills"
_SKILL_FILE = "SKILL.md"

commands = CommandSet()
skill_actions = commands.group("skill")


@commands.command(
    "agent",
    argument("task", nargs="?", help="- reads the task from stdin. Without a task, it starts a conversation."),
    argument("-m", "--model", help="Default: one of the provider's. [DESKBOX_AGENT_MODEL]"),
    argument("--provider", metavar="NAME", help="openai, anthropic or openai-compatible. [DESKBOX_AGENT_PROVIDER]"),
    argument("--base-url", metavar="URL", help="Where the model is served. [DESKBOX_AGENT_BASE_URL]"),
    argument(
        "--max-steps", type=positive_integer, default=50, metavar="N", help="Model requests per task. Default: 50."
    ),
    *MCP_ARGUMENTS,
    repeated("--account", default=[], choices=ACCOUNTS, help="Let it read and send in this account."),
)
def run_agent(args: Namespace) -> None:
    from .. import agent_session

    agent_session.run(args)


@skill_actions.action("ls", "List the skills that come with Deskbox.")
def list_skills(args: Namespace) -> None:
    skills = [
        {
            "name": path.parent.name,
            "description": re.findall(r"^description: (.*)", path.read_text("utf-8"), re.MULTILINE)[0],
            "path": str(path),
        }
        for path in _skill_files()
    ]
    rows = [[skill["name"], skill["description"].partition(". ")[0]] for skill in skills]
    output.print_listing(args, {"skills": skills}, ["NAME", "TEACHES HOW TO"], rows)


@skill_actions.action(
    "install",
    "Copy the skills to where an agent looks for them.",
    argument(
        "folder", nargs="?", default="~/.agents/skills", help="Default: %(default)s. Claude Code: ~/.claude/skills."
    ),
    flag("--overwrite", help="Also replace copies that differ, as after an upgrade."),
)
def install_skills(args: Namespace) -> None:
    folder = Path(os.path.abspath(os.path.expanduser(args.folder)))
    copies = {folder / path.parent.name / _SKILL_FILE: path.read_bytes() for path in _skill_files()}
    for target, content in copies.items():
        if not args.overwrite and target.exists() and target.read_bytes() != content:
            message = f"{target} differs: it is another version's, or was edited. To replace it, pass --overwrite."
            raise DeskboxError("already_exists", message)
    for target, content in copies.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # in a project it may be a symlink that a box left
        with target.open("xb") as file:
            file.write(content)
    installed = [str(target) for target in copies]
    output.print_result(args, {"installed": installed}, "\n".join(map(output.printable, installed)))


def _skill_files() -> list[Path]:
    return sorted(SKILLS.glob(f"*/{_SKILL_FILE}"))
