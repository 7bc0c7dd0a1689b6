"""Schemathesis makes requests from our OpenAPI description, good and bad, for a real server in a network of its own."""

import contextlib
import re
from collections import Counter

import hypothesis
import requests
import schemathesis
from schemathesis.specs.openapi.checks import response_schema_conformance

from tests.support.beds import run_in_new_netns
from tests.support.server import Server, ok

# The owner can mount any folder, and end the server. Elsewhere an agent asks.
_AS_THE_OWNER = re.compile(r"/v1/(templates/\{name\}$|secrets|volumes|recordings|sends|oauth|tokens$|tokens/.*/quota)")
_BOX = "target"
# Some requests are meant to wait, and hanging up on them is fair too.
_TIMEOUT = 1

schemathesis.serializer.alias(
    ["application/x-tar", "application/vnd.android.package-archive"], "application/octet-stream"
)


def fuzz(folder, seed, examples):
    """Fuzzes every route, and returns how often each status came. It raises the faults of all routes together."""
    return run_in_new_netns(lambda: _fuzz(folder, seed, examples))


def _fuzz(folder, seed, examples):
    statuses, faults = Counter(), {}
    with contextlib.closing(Server(folder).start()) as server, requests.Session() as session:
        session.trust_env = False
        description = ok(server.owner.get("/v1/openapi.json"))
        for operation in (each for methods in description["paths"].values() for each in methods.values()):
            operation.pop("security", None)  # or half of the bad requests would only lack their token
        for operation in (result.ok() for result in schemathesis.openapi.from_dict(description).get_all_operations()):
            if operation.path.replace("/v1", "/v1/boxes/{box}", 1) not in description["paths"]:
                _restore(server)
                for case in _cases(operation, seed, examples):
                    status, fault = _try(server, session, case)
                    statuses[status] += 1
                    if fault:
                        faults[operation.label] = f"{fault}\n{case.path_parameters} {case.query} {case.body!r}"[:900]
        assert not faults, "\n\n".join(f"{route}: {fault}" for route, fault in faults.items()) + server.log[-9000:]
        assert "Traceback" not in server.log, server.log
    return dict(statuses)


def _restore(server):
    boxes = {box["name"]: box for box in ok(server.owner.get("/v1/boxes"))["boxes"]}
    for name, box in boxes.items():
        if name != "default" and (name, box["state"], box["expires_at"]) != (_BOX, "running", None):
            server.owner.delete(f"/v1/boxes/{box['id']}")
    server.owner.post("/v1/boxes", json={"name": _BOX, "shared": True})


def _cases(operation, seed, examples):
    cases = []
    for mode in schemathesis.GenerationMode:

        @hypothesis.seed(seed)
        @hypothesis.settings(
            max_examples=examples,
            phases=[hypothesis.Phase.generate],
            suppress_health_check=list(hypothesis.HealthCheck),
            database=None,
            deadline=None,
        )
        @hypothesis.given(operation.as_strategy(mode))
        def collect(case):
            cases.append(case)

        with contextlib.suppress(hypothesis.errors.Unsatisfiable, schemathesis.core.control.SkipTest):
            collect()  # a route that takes nothing has no bad request
    return cases


def _try(server, session, case):
    if "{box}" in case.path:
        case.path_parameters["box"] = _BOX
    token = server.owner_token if _AS_THE_OWNER.match(case.path) else server.agent_token
    try:
        response = case.call(server.url, session, {"Authorization": f"Bearer {token}"}, timeout=_TIMEOUT)
    except (requests.Timeout, requests.ConnectionError, schemathesis.core.failures.ResponseTimeExceeded):
        return "waited", server.process.poll() is not None and "the server ended"
    if response.status_code >= 400 and "/cdp/" not in case.path:  # where the words are Chromium's
        body = response.json() if "json" in response.headers.get("content-type", [""])[0] else {}
        has_message = body.get("detail") and body.get("code") not in (None, "internal")
        return response.status_code, not has_message and f"{response.status_code} {response.text[:300]}"
    try:
        case.validate_response(response, checks=[response_schema_conformance])
    except BaseExceptionGroup as failures:
        return response.status_code, str(failures.exceptions[0])[:500]
    return response.status_code, None
