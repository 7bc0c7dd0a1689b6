"""MCP requests made by hand, without the SDK."""

import json

ACCEPT = {"Accept": "application/json, text/event-stream"}


def initialize(revision="2025-06-18"):
    params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    return {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}


def rpc_result(response):
    assert response.status_code == 200, response.text
    return json.loads(response.text.partition("data: ")[2] or response.text)["result"]
