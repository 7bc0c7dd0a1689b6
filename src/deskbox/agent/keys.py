"""The providers' API keys: from environment variables, or else from Smyth's vault."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ..base.errors import DeskboxError

ENV_VARS = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "openai-compatible": "OPENAI_COMPATIBLE_API_KEY",
}
VAULT = "~/.smyth/.sre/vault.json"

_OTHER_KEY_ENV_VARS = ("OPENAI_ADMIN_KEY", "ANTHROPIC_AUTH_TOKEN")
_REFERENCE = re.compile(r"\$env\((\w+)\)")
# Servers that need no key are given a word such as "none", which other variables hold by chance.
_MIN_SECRET_CHARS = 12


class ApiKey(NamedTuple):
    value: str
    source: str
    """The environment variable or the file, for messages."""
    file: Path | None = None

    def redact(self, text: str) -> str:
        return text.replace(self.value, "[the key]") if len(self.value) >= _MIN_SECRET_CHARS else text


def find(provider: str) -> ApiKey | None:
    env_var = ENV_VARS[provider]
    if value := os.environ.get(env_var, "").strip():
        return _validated(ApiKey(value, env_var))
    if provider == "openai-compatible":
        return None
    path = Path(os.path.expanduser(VAULT))
    entry = _read_vault(path).get(provider) or ""
    if not isinstance(entry, str):
        raise DeskboxError("invalid_settings", f'"{provider}" in {path} must be a key in quotes.')
    value = _REFERENCE.sub(lambda match: os.environ.get(match[1], ""), entry).strip()
    return _validated(ApiKey(value, f'"{provider}" in {path}', path)) if value else None


def remove_from_environment(used: ApiKey | None) -> None:
    """Removes every variable that holds an API key from this process's environment, so that no child inherits one."""
    values = [os.environ.pop(name, "").strip() for name in (*ENV_VARS.values(), *_OTHER_KEY_ENV_VARS)]
    secrets = [value for value in (*values, used.value if used else "") if len(value) >= _MIN_SECRET_CHARS]
    for name, value in list(os.environ.items()):
        if any(secret in value for secret in secrets):
            del os.environ[name]


def _validated(key: ApiKey) -> ApiKey:
    if not re.fullmatch(r"[!-~]+", key.value):
        message = f"{key.source} holds a space or another character that no key has. Paste the key again."
        raise DeskboxError("invalid_settings", message)
    return key


def _read_vault(path: Path) -> dict[str, object]:
    try:
        vault = json.loads(path.read_bytes() or b"{}")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise DeskboxError("invalid_settings", f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise DeskboxError("invalid_settings", f"{path} is not valid JSON: {error}.") from None
    if vault == {}:
        return {}
    if not (isinstance(vault, dict) and isinstance(vault.get("default"), dict)):
        message = f'{path} must be like {{"default": {{"openai": "KEY", "anthropic": "KEY"}}}}, and not encrypted.'
        raise DeskboxError("invalid_settings", message)
    return {name.strip().lower(): value for name, value in vault["default"].items()}
