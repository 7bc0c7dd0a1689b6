"""`SandboxClient`, for programs that were written for Agent Sandbox's SDK."""

import base64
import os
from pathlib import Path
from typing import Any

from .exceptions import InvalidRequestError
from .options import AnyPath
from .responses import ResponseModel
from .sync.client import Client
from .sync.resource import Resource


class ShellResult(ResponseModel):
    stdout: str
    stderr: str
    exit_code: int | None
    timed_out: bool


class FileEntry(ResponseModel):
    name: str
    type: str
    size: int
    modified: float


class ScreenshotResult(ResponseModel):
    data: str
    encoding: str

    def save(self, path: AnyPath) -> None:
        Path(path).write_bytes(base64.b64decode(self.data))


class EvaluateResult(ResponseModel):
    result: Any
    type: str
    status: str


class _Shell(Resource):
    def execute(self, cmd: str, cwd: str = "/root", timeout: float = 30) -> ShellResult:
        return self._model(ShellResult, "POST /v1/shell/execute", cmd=cmd, cwd=cwd, timeout=timeout, _wait=timeout)


class _Files(Resource):
    def read(self, path: str) -> str:
        return str(self._json("GET /v1/files/read", path=path)["content"])

    def write(self, path: str, content: str) -> int:
        """Writes a text file, and returns the number of bytes written."""
        return int(self._json("POST /v1/files/write", path=path, content=content)["bytes"])

    def delete(self, path: str) -> bool:
        return bool(self._json("DELETE /v1/files/delete", path=path)["deleted"])

    def list(self, path: str) -> list[FileEntry]:
        return self._models(FileEntry, "entries", "GET /v1/files/list", path=path)


class _Browser(Resource):
    def navigate(self, url: str) -> str:
        return str(self._json("POST /v1/browser/navigate", url=url)["status"])

    def navigate_if_needed(self, url: str, match: str | None = None) -> str:
        """Navigates to `url`, or returns `already_there` if the current URL contains `match` (by default `url`)."""
        return "already_there" if (match or url) in self.get_url() else self.navigate(url)

    def click(self, selector: str | None = None, x: float | None = None, y: float | None = None) -> str:
        if not selector and (x is None or y is None):
            raise InvalidRequestError("invalid_request", "Give a selector, or x and y.")
        return str(self._json("POST /v1/browser/click", selector=selector, x=x, y=y)["status"])

    def type(self, selector: str, text: str) -> int:
        """Types text into an element, and returns the number of characters typed."""
        return int(self._json("POST /v1/browser/type", selector=selector, text=text)["chars_typed"])

    def press_key(self, key: str) -> str:
        self._json("POST /v1/browser/act", action="press", text="Space" if key == " " else key)
        return "ok"

    def screenshot(self) -> ScreenshotResult:
        return self._model(ScreenshotResult, "GET /v1/browser/screenshot")

    def evaluate(self, js: str) -> EvaluateResult:
        """Evaluates JavaScript in the page. A script that starts with `()` is a function, and is called."""
        script = f"({js.strip().rstrip(';')}\n)()" if js.lstrip().startswith("()") else js
        return self._model(EvaluateResult, "POST /v1/browser/evaluate", js=script)

    def get_text(self) -> str:
        return str(self.evaluate("document.body?.innerText ?? ''").result)

    def get_url(self) -> str:
        return str(self.evaluate("location.href").result)

    def get_title(self) -> str:
        return str(self.evaluate("document.title").result)


class _Status(Resource):
    def get(self) -> dict[str, bool]:
        return dict(self._json("GET /v1/status")["services"])

    def is_ready(self) -> bool:
        return self.get().get("browser", False)


class SandboxClient:
    """Agent Sandbox's client, for the default box or a box token's own box.

    The server is at `base_url` or SANDBOX_BASE_URL. With neither, it is found as `Client` finds it.
    """

    def __init__(self, base_url: str | None = None, token: str | None = None) -> None:
        self._client = Client(base_url or os.environ.get("SANDBOX_BASE_URL", "").strip(), token)
        connection = self._client._connection
        self.base_url = connection.endpoint.rest.remote_url
        self.shell = _Shell(connection)
        self.files = _Files(connection)
        self.browser = _Browser(connection)
        self.status = _Status(connection)

    def close(self) -> None:
        self._client.close()
