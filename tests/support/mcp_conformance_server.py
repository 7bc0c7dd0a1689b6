"""The real server, with the tools and prompts that MCP's conformance suite calls by name."""

import base64
import runpy

from mcp import types

from deskbox.api.mcp.prompt import PROMPTS
from deskbox.api.mcp.tool import ToolModel, tool
from deskbox.base.errors import DeskboxError
from deskbox.server import mcp

DATA = base64.b64encode(b"some bytes").decode()
TEXT, IMAGE = types.TextContent(text="some words"), types.ImageContent(data=DATA, mime_type="image/png")


def resource(uri="test://one"):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="words"))


def fixed_result_tool(name, *content):
    """Builds a tool that returns `content`, or fails if there is none."""

    async def handler(caller, args: ToolModel):
        """Gives what it was made with, or fails."""
        if not content:
            raise DeskboxError("invalid_request", "It was made to fail.")
        return types.CallToolResult(content=list(content))

    return tool(name, read_only=True)(handler)


def add_prompt(name, content_for):
    async def handler(caller, arguments):
        messages = [types.PromptMessage(role="user", content=content) for content in content_for(arguments)]
        return types.GetPromptResult(messages=messages)

    PROMPTS[name] = types.Prompt(name=name, description="For the suite."), handler


mcp.CORE_TOOLS += (
    fixed_result_tool("test_simple_text", TEXT),
    fixed_result_tool("test_image_content", IMAGE),
    fixed_result_tool("test_audio_content", types.AudioContent(data=DATA, mime_type="audio/wav")),
    fixed_result_tool("test_embedded_resource", resource()),
    fixed_result_tool("test_multiple_content_types", TEXT, IMAGE, resource()),
    fixed_result_tool("test_error_handling"),
)
add_prompt("test_simple_prompt", lambda _: [TEXT])
add_prompt("test_prompt_with_arguments", lambda given: [types.TextContent(text=" ".join(given.values()))])
add_prompt("test_prompt_with_embedded_resource", lambda given: [resource(given["resourceUri"]), TEXT])
add_prompt("test_prompt_with_image", lambda _: [IMAGE, TEXT])
runpy.run_module("deskbox", run_name="__main__")
