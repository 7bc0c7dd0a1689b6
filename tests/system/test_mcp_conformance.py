"""MCP's own conformance suite, against our real transport."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ..support import conda, roots
from ..support.beds import DEADLINE, need

SUITE = "@modelcontextprotocol/conformance"
VERSION = "0.2.0-alpha.12"
# The checks that fail, under what Deskbox does not offer. It declares none of these.
NOT_OFFERED = {
    "resources: files are read by tools": r"resources-.*|sep-2549-resources-.*",
    "completion: the one prompt takes free text": r"completion-complete",
    "logs, and progress towards a total: a slow call reports the seconds that it has taken": (
        r"logging-set-level|tools-call-with-(logging|progress)|sep-2575-server-no-log-without-loglevel"
    ),
    "questions to the client: a person is asked in the dashboard": (
        r"tools-call-(sampling|elicitation)|elicitation-.*|sep-2322-.*|sep-2575-server-rejects-undeclared-capability"
        r"|sep-2575-missing-capability-http-400|sep-2575-http-server-no-independent-requests-on-stream"
    ),
}


@pytest.fixture(scope="module")
def suite():
    programs = conda.environment("node-22", "nodejs=22") / "bin"

    def install(draft):
        argv = [
            programs / "node",
            programs / "npm",
            "install",
            "--ignore-scripts",
            "--prefix",
            draft,
            f"{SUITE}@{VERSION}",
        ]
        done = subprocess.run(argv, capture_output=True, text=True)
        need(done.returncode == 0, f"{SUITE} from npm ({done.stderr.strip()})")

    return programs / "node", roots.cached(f"mcp-conformance-{VERSION}", install) / "node_modules" / SUITE


@pytest.mark.xdist_group("mcp-conformance")
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_every_check_passes_except_for_unsupported_features(suite, new_server, tmp_path, revision):
    node, package = suite
    # The suite sends no token.
    server = new_server(
        "--no-auth", program=[sys.executable, Path(__file__).parents[1] / "support/mcp_conformance_server.py"]
    )
    argv = [node, package / "dist/index.js", "server", f"--url={server.start().url}/mcp", f"--requirements={revision}"]
    subprocess.run([*argv, "-o", tmp_path / "results"], env={}, capture_output=True, timeout=2 * DEADLINE)

    failed, passed = {}, 0
    for scenario in yaml.safe_load((package / f"requirements/{revision}.yaml").read_text())["server"]:
        (results,) = tmp_path.glob(f"results/server-{scenario}-2*/checks.json")
        checks = json.loads(results.read_text())
        failed |= {check["id"]: check.get("errorMessage") for check in checks if check["status"] == "FAILURE"}
        passed += sum(check["status"] == "SUCCESS" for check in checks)
    assert {name: why for name, why in failed.items() if not re.fullmatch("|".join(NOT_OFFERED.values()), name)} == {}
    assert passed > 2 * len(failed)
    assert "Traceback" not in server.log
