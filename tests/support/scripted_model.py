"""A model that takes a real coding agent through a list of steps, in Anthropic's, OpenAI's or Google's API.

The prompt names the script, and the ids of the calls in a conversation tell how far it has come. So agents can share
the model, and can repeat a request or make others, such as for a title, in between.
"""

import dataclasses
import json
import re
from typing import NamedTuple

from .model_provider import Call, Raw, stream


class Shell(NamedTuple):
    """Runs a command with the agent's own shell tool."""

    command: str


class Tool(NamedTuple):
    """Calls an MCP tool, whatever prefix the agent has given its name."""

    name: str
    arguments: dict


@dataclasses.dataclass
class Script:
    prompt: str
    steps: tuple
    requests: list = dataclasses.field(default_factory=list)
    results: dict = dataclasses.field(default_factory=dict)
    """What the agent sent back for each step, by the step's index, as JSON text."""

    @property
    def credentials(self):
        return {request.credential for request in self.requests}


_SHELLS = {"Bash": "command", "bash": "command", "run_shell_command": "command", "exec_command": "cmd"}
# Gemini CLI first asks how hard the task is, to choose a model.
_SCORE = json.dumps({"complexity_reasoning": "It is scripted.", "complexity_score": 1})
_ANSWER = {"candidates": [{"content": {"role": "model", "parts": [{"text": _SCORE}]}, "finishReason": "STOP"}]}
_ROUTING = _ANSWER | {"response": _ANSWER}
_MODEL_PATH = re.compile(r".*(/messages|/responses|[gG]enerateContent)")


class ScriptedModel:
    def __init__(self):
        self._scripts = []

    def script(self, *steps):
        """Returns a `Script`, whose `prompt` is for the agent. The steps are `Shell` and `Tool`, and last a text."""
        self._scripts.append(Script(f"Follow script number {len(self._scripts)}.", steps))
        return self._scripts[-1]

    def answer(self, request):
        if request.method != "POST" or not _MODEL_PATH.fullmatch(request.path):
            return None
        body = json.loads(request.body)
        conversation = body.get("request", body)  # Code Assist wraps Gemini's request
        if request.path.endswith(":generateContent"):
            return Raw(200, _ROUTING)
        item, call_id = self._next_item(request, conversation)
        return stream(request.path, item, call_id, body.get("model"))

    def _next_item(self, request, conversation):
        numbers = re.findall(rb"Follow script number (\d+)\.", request.body)
        tools = dict(_tools(conversation))
        if not (numbers and tools):
            return "{}", "aside"
        script, prefix = self._scripts[int(numbers[-1])], f"script{int(numbers[-1])}step"
        script.requests.append(request)
        results = {
            int(found[1]): result
            for key, result in _results(conversation)
            if (found := re.search(rf"{prefix}(\d+)", key))
        }
        script.results |= results
        index = max(results, default=-1) + 1
        return _item_for(script.steps[index], tools, request.body.decode()), f"{prefix}{index}"


def _item_for(step, tools, request_text):
    if isinstance(step, str):
        return step
    if "exec" in tools:
        return Call("exec", _as_javascript(step), tools["exec"])
    # Claude Code only names MCP tools, until the model asks for their schemas.
    tools = tools | dict.fromkeys(re.findall(r"mcp__\w+", request_text) if "ToolSearch" in tools else ())
    for name, namespace in tools.items():
        if isinstance(step, Shell) and name in _SHELLS:
            return Call(name, {_SHELLS[name]: step.command}, namespace)
        if isinstance(step, Tool) and re.fullmatch(rf"(.*_)?{step.name}", name):
            return Call(name, step.arguments, namespace)
    return f"There is no tool for {step} among {', '.join(tools)}."


def _as_javascript(step):
    """Codex gives current models one tool, which runs a program that calls the others."""
    if isinstance(step, Shell):
        return f"text(await tools.exec_command({json.dumps({'cmd': step.command, 'yield_time_ms': 30000})}))"
    name = f"ALL_TOOLS.find(tool => tool.name.endsWith('__{step.name}')).name"
    return f"text(await tools[{name}]({json.dumps(step.arguments)}))"


def _tools(conversation):
    """Yields the name and the namespace of each tool that the agent offers."""
    holders = [conversation, *conversation.get("input", ())]
    for tool in (tool for holder in holders for tool in holder.get("tools") or ()):
        for each in tool.get("functionDeclarations") or tool.get("tools") or [tool]:
            yield each.get("name", each.get("type", "")), tool["name"] if "tools" in tool else None


def _results(value):
    """Yields the call's id and the content of each tool result, wherever the API puts them."""
    if isinstance(value, dict):
        if value.get("type") == "tool_result":
            yield value["tool_use_id"], json.dumps(value.get("content"))
        elif value.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield value["call_id"], json.dumps(value["output"])
        elif "functionResponse" in value:
            yield value["functionResponse"]["id"], json.dumps(value["functionResponse"]["response"])
        else:
            yield from _results(list(value.values()))
    elif isinstance(value, list):
        for each in value:
            yield from _results(each)
