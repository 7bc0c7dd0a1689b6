"""Metrics, readiness, logs and the idle exit."""

import asyncio
import json
import signal
import subprocess
from pathlib import Path

import pytest
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from deskbox.base import logs
from deskbox.base.home import listen_at
from deskbox.images.engine_address import Address

from ..support.beds import DEADLINE, eventually
from ..support.server import ok, refused


def samples(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


@pytest.mark.anyio
async def test_a_server_can_be_watched(new_server):
    env = {"DESKBOX_METRICS_TOKEN": "scrape-me", "DESKBOX_LOG_FORMAT": "json", "DESKBOX_LOG_REQUESTS": "1"}
    server = new_server(env=env).start()
    scraper, stranger, box = server.client("scrape-me"), server.client(None), server.create(name="hush")
    assert ok(stranger.get("/readyz")) == {"ready": True}
    refused(stranger.get("/metrics"), 401, "unauthorized")
    refused(server.client("scrape-m").get("/metrics"), 401, "unauthorized")
    refused(server.agent.get("/metrics"), 403, "forbidden")
    assert scraper.get("/v1/boxes").status_code == 401

    box.output("true")
    answer = box.request(
        "GET", "/files/read", params={"path": "private-name"}, headers={"X-Request-Id": "from-a-proxy"}
    )
    odd = server.owner.get("/nowhere%0Aforged", headers={"X-Request-Id": "two words"})
    code = server.owner.post("/v1/boxes", json={"user": "Nobody Here"}).json()["code"]
    async with server.mcp() as client:
        await client.call_tool("ReadFile", {"path": "missing", "box": "hush"})

    seen = samples(scraper)
    assert seen["deskbox_boxes", "namespaces", "running"] == seen["deskbox_boxes", "namespaces", "stopped"] == 1
    assert seen["deskbox_http_requests_total", "POST", "/shell/execute", "200"] == 1
    assert seen["deskbox_http_requests_total", "GET", "/files/read", "404"] == 1
    assert seen["deskbox_http_request_seconds_count", "mcp"] >= 1
    assert seen["deskbox_box_creates_total", "ok", "namespaces"] == 1
    assert seen["deskbox_box_creates_total", code, "namespaces"] == 1
    assert seen["deskbox_events_total", "run", "command"] == 1
    assert seen["deskbox_tool_calls_total", "not_found", "ReadFile"] == 1
    assert seen["process_resident_memory_bytes",] > 0
    assert not any(word in str(list(samples(server.owner))) for word in ("hush", box.id, "nowhere"))

    # A box that takes its time over SIGTERM keeps the server in its shutdown.
    box.start("trap '' TERM; echo stubborn; sleep 600")
    server.process.send_signal(signal.SIGTERM)
    eventually(lambda: stranger.get("/readyz").status_code == 503)
    assert stranger.get("/healthz").status_code == 200
    server.process.wait(DEADLINE)

    lines = [json.loads(line) for line in server.log.splitlines()]
    by_id = {line.get("request_id"): line for line in lines}
    assert answer.headers["x-request-id"] == "from-a-proxy"
    assert {"level": "info", "status": 404, "token_id": "owner"}.items() <= by_id["from-a-proxy"].items()
    assert by_id[odd.headers["x-request-id"]]["path"] == "/nowhere\nforged"
    assert "two words" not in by_id
    assert not any(secret in server.log for secret in ("private-name", "scrape-me", server.owner_token))


def test_json_logs_have_no_banner_and_an_idle_server_ends_once_its_boxes_are_gone(new_server, server):
    idle = new_server(env={"DESKBOX_LOG_FORMAT": "json"})
    taken = idle.cli("serve", "--addr", server.url.removeprefix("http://"))
    assert (taken.returncode, json.loads(taken.stderr)["code"]) == (1, "invalid_settings")

    idle.start().create(name="kept").output("true")
    idle.stop(signal.SIGKILL)
    argv = [*idle.program, "serve", "--idle-exit-seconds", "0.05"]
    with subprocess.Popen(
        argv, env=idle.env, cwd=idle.workspace, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        try:
            assert json.loads(run.stderr.readline())["message"].startswith("Serving at")
            assert idle.cli("exec", "kept", "echo still here").stdout == "still here\n"
            idle.cli("stop", "kept", check=True)
            assert (run.wait(DEADLINE), run.stdout.read()) == (0, b"")
        finally:
            run.terminate()


def test_a_call_to_docker_that_is_cancelled_as_its_answer_comes_is_no_error_for_the_log(tmp_path, caplog, monkeypatch):
    """A stand-in for the engine, as the answer has to come in one certain turn of the loop."""

    async def cancel_as_it_answers(listener):
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(logs.report_loop_error)
        async with Address("unix://engine").client() as client:
            call = asyncio.create_task(client.get("/_ping"))
            with (await loop.sock_accept(listener))[0] as engine:
                await loop.sock_recv(engine, 4096)
                for _ in range(100):  # turns, in which the caller gets as far as reading
                    await asyncio.sleep(0)
                engine.send(b"HTTP/1.1 200 OK\r\n")
                call.cancel()
                await asyncio.wait([call])
        loop.call_soon(loop.create_future().result)  # the same exception, from a real mistake
        await asyncio.sleep(0)

    monkeypatch.chdir(tmp_path)
    with listen_at(Path("engine")) as listener:
        listener.setblocking(False)
        uvloop.run(cancel_as_it_answers(listener))
    assert [str(record.exc_info[1]) for record in caplog.records if record.exc_info] == ["Result is not set."]
