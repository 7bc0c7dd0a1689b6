"""The standalone agent and the skills."""

import argparse

from ...base.settings import ACCOUNTS
from . import Command, Group


def _steps(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError("give a whole number above 0")
    return int(text)


def add(command: Command, group: Group) -> None:
    agent = command("agent", "agent:run", "Give a model a task in a box for the current folder, or talk with it.")
    agent.add_argument("task", nargs="?", help="- reads it from stdin. Without one it is a conversation.")
    agent.add_argument("-m", "--model", help="Default: one of the provider's. [DESKBOX_AGENT_MODEL]")
    agent.add_argument(
        "--provider", metavar="NAME", help="openai, anthropic or openai-compatible. [DESKBOX_AGENT_PROVIDER]"
    )
    agent.add_argument("--base-url", metavar="URL", help="Where the model is served. [DESKBOX_AGENT_BASE_URL]")
    agent.add_argument(
        "--max-steps", type=_steps, default=50, metavar="N", help="Requests to the model for one task. Default: 50."
    )
    agent.add_argument("--root", metavar="FOLDER", help="The project, if not the current folder. [SANDBOX_ROOT]")
    agent.add_argument("-b", "--box", help="Use this box instead.")
    agent.add_argument("--tools", default="", metavar="SETS", help="Tool sets, with commas between them.")
    agent.add_argument(
        "--account", action="append", default=[], choices=ACCOUNTS, help="Let it read and send in this account."
    )

    skill = group("skill", "Teach your own agent to use Deskbox.")
    skill("ls", "skills:list_skills", "List the skills that come with Deskbox.")
    install = skill("install", "skills:install", "Copy the skills to where an agent looks for them.")
    install.add_argument(
        "folder",
        nargs="?",
        default="~/.agents/skills",
        help="Default: ~/.agents/skills. Claude Code: ~/.claude/skills.",
    )
    install.add_argument("--overwrite", action="store_true", help="Also over copies that differ, as after an upgrade.")
