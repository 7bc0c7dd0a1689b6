"""MCP inside a box whose image has no Python."""

from ..support.inside_mcp import TOOLS, Session, enable


def test_a_bare_image_with_no_network_has_the_tools(image_server):
    box = image_server.create(network="none")
    assert Session(box, enable(box)).tool_names() == TOOLS
