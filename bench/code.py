"""The code interpreter."""

from jupyter_client.manager import KernelManager

from .measuring import Http, at_most, medians


def code(server):
    rest = Http(server.url, server.agent_token)
    manager = KernelManager(transport="ipc", ip=str(server.folder / "kernel"))
    # Like ours, it keeps no history on disk.
    manager.start_kernel(extra_arguments=["--HistoryManager.enabled=False"], cwd=server.workspace)
    client = manager.blocking_client()
    client.start_channels()

    def ours():
        assert rest.call("POST", "/v1/code/run", {"code": "1+1"})["results"][0]["text"] == "2"

    def theirs():
        messages = []
        client.execute_interactive("1+1", output_hook=messages.append, allow_stdin=False, timeout=60)
        assert [each["content"]["data"]["text/plain"] for each in messages if "data" in each["content"]] == ["2"]

    try:
        client.wait_for_ready(60)
        yield at_most("a warm `1+1` in the interpreter, against `jupyter_client`", *medians(500, ours, theirs), 2)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    rest.call("DELETE", "/v1/code/contexts/python")
