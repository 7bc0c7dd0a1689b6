"""The SDK as a whole: route coverage, types, import cost, and tolerance of unexpected responses."""

import ast
import builtins
import errno
import http.server
import json
import pickle
import re
import runpy
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import deskbox
from deskbox.base.errors import STATUS_OF_CODE
from deskbox.client.exceptions import error_of
from deskbox.client.options import BoxOptions, TemplateOptions

from ..support.beds import DEADLINE
from ..support.sdk import VARIANTS, client_of

pytestmark = pytest.mark.anyio

ROOT = Path(__file__).parents[2]
CLIENT = ROOT / "src/deskbox/client"
WITHOUT_A_METHOD = {
    "another spelling of a route that has one": r"POST /v1/(shell/run|files/upload|browser/scroll)|GET /cdp/.*",
    "another product's shape of what `accounts` does": (
        r"\w+ /(whatsapp-mcp|gmessages|v1/smyth)/.*|POST /v1/((whatsapp|google-messages)/read|outlook/(list|filter))"
    ),
    "for the dashboard and for monitoring": r"\w+ /v1/oauth/.*|GET /(metrics|readyz)",
    "what the client calls by itself": "POST /v1/(leases|server/compare-settings)",
}


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "scripts/generate_sdk.py"))


def plain(route):
    """Normalises a route, so that a box's and the default box's compare equal whatever their placeholders."""
    return re.sub(r"\{\w+\}", "{}", route.replace("…", "/v1/boxes/{box}")).replace("/v1/boxes/{}/", "/v1/")


def calls():
    """Each route that a method names, with the keywords that it sends."""
    for path in [*CLIENT.glob("aio/*.py"), CLIENT / "sandbox.py"]:
        for function in ast.walk(ast.parse(path.read_text())):
            if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
                nodes = list(ast.walk(function))
                texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
                sent = {
                    keyword.arg
                    for node in nodes
                    if isinstance(node, ast.Call) and getattr(node.func, "attr", "").startswith("_")
                    for keyword in node.keywords
                    if keyword.arg and not keyword.arg.startswith("_")
                }
                for route in filter(re.compile(r"(GET|POST|PUT|PATCH|DELETE) [/…]").match, texts):
                    yield plain(route), sent - set(re.findall(r"\{(\w+)\}", route)) - {"box"}


def test_every_route_has_a_method_and_every_method_sends_what_its_route_takes(generator):
    schema = generator["api_schema"]()
    takes = {}
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json", {}).get("schema", {})
            named = [schema["components"]["schemas"][name] for name in re.findall(r"schemas/([\w-]+)", str(body))]
            fields = {field for shape in (body, *named) for field in shape.get("properties", ())}
            query = {parameter["name"] for parameter in operation.get("parameters", ())}
            takes[plain(f"{method.upper()} {path}")] = fields if body else query

    excused = re.compile("|".join(WITHOUT_A_METHOD.values()))
    assert {route for route, _ in calls()} == {route for route in takes if not excused.fullmatch(route)}
    assert {route: sent - takes[route] for route, sent in calls() if sent - takes[route]} == {}
    for shared, name in {BoxOptions: "BoxSpec", TemplateOptions: "Template"}.items():
        offered = set(shared.__annotations__) | {"image"}
        assert offered == set(schema["components"]["schemas"][name]["properties"]) - {"lease_seconds"}


def test_the_generated_files_are_up_to_date(generator):
    there = {path: path.read_text() for path in [*CLIENT.glob("sync/*.py"), CLIENT / "models.py"]}
    fresh = generator["generate"]()
    stale = [path.name for path in there | fresh if there.get(path) != fresh.get(path)]
    assert stale == [], "run python scripts/generate_sdk.py"


def test_the_package_and_the_plugin_load_nothing_until_a_name_is_used():
    script = """
import sys
before = set(sys.modules)
import deskbox
loaded = set(sys.modules) - before
assert loaded == {"deskbox", "deskbox.base", "deskbox.base.errors", "deskbox.base.version"}, loaded
import deskbox.adapters.pytest_plugin, deskbox.cli.main, deskbox.cli.commands.boxes
from deskbox import agent
assert not {"pydantic", "httpcore2", "anyio"} & set(sys.modules)
from deskbox import *
assert Box and AsyncBox and models.BoxInfo and DeskboxError and "Box" in dir(deskbox) and not hasattr(deskbox, "Bx")
assert not {"fastapi", "deskbox.manager", "deskbox.api"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=DEADLINE)


def test_every_error_is_exported_is_a_deskbox_error_and_survives_pickling():
    for code in STATUS_OF_CODE:
        error = error_of(code, "Try this.")
        back = pickle.loads(pickle.dumps(error))
        assert (type(back), back.code, str(back)) == (getattr(deskbox, type(error).__name__), code, "Try this.")
        assert isinstance(back, deskbox.DeskboxError)
    kinds = {"timeout": "TimeoutError", "server_unavailable": "ConnectionError", "box_not_found": "LookupError"}
    assert all(isinstance(error_of(code, ""), getattr(builtins, kind)) for code, kind in kinds.items())
    assert pickle.loads(pickle.dumps(error_of("permission_denied", ""))).errno == errno.EACCES


class OddServerHandler(http.server.BaseHTTPRequestHandler):
    """Answers as a server that is newer than the SDK, or faulty."""

    def do_GET(self):
        token = {"id": "a", "role": "auditor", "colour": "teal"}
        status, body = {
            "tokens": (200, json.dumps({"tokens": [token], "next": None})),
            "volumes": (429, json.dumps({"code": "too_many_moons", "detail": "Wait."})),
            "secrets": (200, json.dumps({"secrets": [{}]})),
            "templates": (200, "<html>"),
            "images": (200, '{"images": []}'),
        }.get(self.path.rpartition("/")[2], (None, ""))
        if status is None:
            self.rfile.read(1)  # until the client hangs up
            return
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + self.path.endswith("images")))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize("variant", VARIANTS)
async def test_new_fields_are_ignored_and_every_failure_to_answer_is_one_of_our_errors(variant, tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), OddServerHandler) as unusual:
        threading.Thread(target=unusual.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{unusual.server_port}"
        async with client_of(variant, url, "token") as client:
            assert [token.role for token in await client.tokens.list()] == ["auditor"]
            for part, kind, said in [
                (client.volumes, deskbox.CapacityError, "Wait"),
                (client.secrets, deskbox.DeskboxError, "SecretInfo.name"),
                (client.templates, deskbox.ServerUnavailableError, "is not Deskbox"),
                (client.images, deskbox.OutcomeUnknownError, "may or may not"),
            ]:
                with pytest.raises(kind, match=said):
                    await part.list()
        async with client_of(variant, url, "token", timeout=0.05) as client:
            with pytest.raises(deskbox.TimedOutError):
                await client.health()
        unusual.shutdown()

    for way, said in [({"url": url}, "Cannot reach"), ({"home": tmp_path, "start_server": False}, "deskbox serve")]:
        async with client_of(variant, **way) as client:
            with pytest.raises(deskbox.ServerUnavailableError, match=said):
                await client.health()
    for bad in [("localhost:80",), ("http://127.0.0.1:port",), ("http://[::1",), (url, "two\nlines")]:
        with pytest.raises(deskbox.InvalidRequestError):
            deskbox.Client(*bad)
