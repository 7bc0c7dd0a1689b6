"""Real coding agents from npm, and a server whose boxes reach stand-ins for their services."""

import contextlib
import hashlib
import os
import subprocess
from typing import NamedTuple

from . import conda, internet, roots
from .agent_services import Services
from .beds import need, need_programs, need_root
from .server import SYSTEM_PATH, Server


class Agent(NamedTuple):
    package: str
    key_variable: str
    key_host: str
    command: str
    """A shell command that runs the prompt in `$PROMPT` and asks nothing."""


AGENTS = {
    "claude": Agent(
        "@anthropic-ai/claude-code@2.1.358",
        "ANTHROPIC_API_KEY",
        "api.anthropic.com",
        'claude --dangerously-skip-permissions -p "$PROMPT"',
    ),
    "codex": Agent(
        "@openai/codex@0.177.4",
        "CODEX_API_KEY",
        "api.openai.com",
        'codex exec --dangerously-bypass-approvals-and-sandbox "$PROMPT"',
    ),
    "gemini": Agent(
        "@google/gemini-cli@0.72.0",
        "GEMINI_API_KEY",
        "generativelanguage.googleapis.com",
        'gemini --yolo --skip-trust -p "$PROMPT"',
    ),
    "opencode": Agent("opencode-ai@1.19.5", "ANTHROPIC_API_KEY", "api.anthropic.com", 'opencode run "$PROMPT"'),
}


def installed():
    """Returns the `bin` folder of a conda environment with Node and the agents. On PATH, it reaches boxes too."""
    packages = [agent.package for agent in AGENTS.values()]
    name = f"agents-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    programs = conda.environment(name, "nodejs=22") / "bin"

    def install(marker):
        argv = [programs / "npm", "install", "--global", "--prefix", programs.parent, *packages]
        env = os.environ | {"PATH": f"{programs}:{SYSTEM_PATH}"}
        done = subprocess.run(argv, env=env, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        need(done.returncode == 0, f"the coding agents from npm ({done.stderr.strip()})")
        marker.touch()

    roots.cached(name, install)
    return programs


@contextlib.contextmanager
def agents_bed(folder, *flags, env=None):
    """Yields a started server with the agents on its PATH, and the `Services` in its network, which has no way out."""
    need_root()
    need_programs("unshare", "ip", "git")
    services = Services(folder)
    trust = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(services.authority))
    env = {"PATH": f"{installed()}:{SYSTEM_PATH}", **trust, **(env or {})}
    server = Server(folder, *flags, env=env, prefix=internet.PREFIX)
    (server.user_home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    with contextlib.closing(server), services.running_beside(server.start()):
        yield server, services
