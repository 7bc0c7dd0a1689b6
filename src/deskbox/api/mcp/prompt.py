"""The `exec_task` prompt, which describes the caller's box and tools."""

from collections.abc import Mapping

from mcp import types

from ...abilities import status
from ...box import info
from .shell import DEFAULT_TIMEOUT
from .tool import Caller

EXEC_TASK = types.Prompt(
    name="exec_task",
    description="Explains the box and its tools, then gives a task.",
    arguments=[types.PromptArgument(name="task", description="What to do.", required=False)],
)
_NETWORKS = {
    "public": "It reaches the internet, but not private networks.",
    "allowlist": "It reaches only the hosts that its owner allows.",
    "none": "It has no network.",
}


async def exec_task(caller: Caller, arguments: Mapping[str, str]) -> types.GetPromptResult:
    scope = await caller.scope(None)
    tools = (f"- {name}: {tool.definition.description}" for name, tool in caller.tools.items())
    at_timeout = f"is ended after {DEFAULT_TIMEOUT} s"
    if "ReadProcess" in caller.tools:
        at_timeout = f"goes on in the background after {caller.boxes.settings.background_after_seconds:g} s"
    paragraphs = [
        f"You have a computer of your own. Its workspace is {scope.workspace}. "
        f"{_NETWORKS[info.describe(scope.box).network]}",
        "\n".join(["Your tools:", *tools]),
        f"Installed: {', '.join(await status.installed_programs(scope))}.",
        f"Unless you set timeoutSeconds, a command {at_timeout}. Its output is cut at "
        f"{caller.budget.sent_twice().size} bytes. Check what you change by running it.",
    ]
    if task := arguments.get("task", "").strip():
        paragraphs.append(f"Your task:\n{task}")
    message = types.PromptMessage(role="user", content=types.TextContent(text="\n\n".join(paragraphs)))
    return types.GetPromptResult(description=EXEC_TASK.description, messages=[message])


PROMPTS = {EXEC_TASK.name: (EXEC_TASK, exec_task)}
