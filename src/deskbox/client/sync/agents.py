# Generated from ../aio/agents.py by scripts/generate_sdk.py. Do not edit.
"""The SDK's methods for the coding agents that run in a box."""

from collections.abc import Mapping

from .. import models
from ..responses import parse_response
from .resource import OnProgress, Resource


class Agents(Resource):
    """The agents that `deskbox run` knows. Owner only."""

    def get(self, name: str) -> models.AgentInfo:
        return self._model(models.AgentInfo, "GET /v1/agents/{name}", name=name)

    def prepare(
        self,
        name: str,
        box: str,
        *,
        env: Mapping[str, str] | None = None,
        home: str | None = None,
        search_path: str | None = None,
        on_progress: OnProgress | None = None,
    ) -> models.Launch:
        """Gives a box an agent's program, settings and keys, and returns the command that starts it.

        `env` has the agent's `variables`, such as its API key. `home` and `search_path` are the server's by default.
        """
        route = "POST /v1/boxes/{box}/agents/{name}"
        launch = self._run_job(on_progress, route, name=name, box=box, env=env, home=home, search_path=search_path)
        return parse_response(models.Launch, launch)

    def begin_sign_in(
        self, name: str, *, search_path: str | None = None, on_progress: OnProgress | None = None
    ) -> models.Login:
        """Creates a box for an agent's login, and returns the command that a person has to run on its terminal."""
        login = self._run_job(on_progress, "POST /v1/agents/{name}/sign-in", name=name, search_path=search_path)
        return parse_response(models.Login, login)

    def finish_sign_in(self, name: str, box: str) -> None:
        """Stores the tokens of that login for all projects, and deletes its box."""
        self._json("PUT /v1/agents/{name}/sign-in", name=name, box=box)

    def list(self) -> list[models.AgentInfo]:
        return self._models(models.AgentInfo, "agents", "GET /v1/agents")
