"""Choosing the agent's provider, model, URL and API key."""

import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from ..base.errors import DeskboxError
from . import keys

DEFAULT_MODELS = {"openai": "gpt-5.6-sol", "anthropic": "claude-sonnet-5-5"}


class ModelChoice(NamedTuple):
    provider: str
    model: str
    base_url: str | None
    key: keys.ApiKey | None


def choose_model(provider: str | None, model: str | None, base_url: str | None) -> ModelChoice:
    """Chooses from the flags. A missing flag comes from its environment variable, or else is inferred from the rest."""
    provider, model, base_url = (
        (given or os.environ.get(f"DESKBOX_AGENT_{name}", "")).strip()
        for name, given in (("PROVIDER", provider), ("MODEL", model), ("BASE_URL", base_url))
    )
    if base_url and not _is_http_url(base_url):
        raise DeskboxError("invalid_settings", "The base URL must be like http://localhost:11434/v1.")
    provider = provider.lower() or _infer_provider(model, base_url)
    if provider not in keys.ENV_VARS:
        message = f"There is no provider {provider!r}. Choose from: {', '.join(keys.ENV_VARS)}."
        raise DeskboxError("invalid_settings", message)
    if provider not in DEFAULT_MODELS and not (model and base_url):
        raise DeskboxError("invalid_settings", "An OpenAI-compatible server needs both --base-url and --model.")
    key = keys.find(provider)
    if not (key or base_url):
        message = f'There is no key for {provider}. Set {keys.ENV_VARS[provider]}, or "{provider}" in {keys.VAULT}.'
        raise DeskboxError("invalid_settings", message)
    return ModelChoice(provider, model or DEFAULT_MODELS[provider], base_url or None, key)


def _is_http_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and text.isprintable()
    except ValueError:
        return False


def _infer_provider(model: str, base_url: str) -> str:
    # So a provider's key goes to another address only when the provider is named too.
    if base_url:
        return "openai-compatible"
    if model.startswith("claude"):
        return "anthropic"
    if re.match(r"gpt-|o\d", model):
        return "openai"
    if model:
        raise DeskboxError("invalid_settings", f"Say who serves {model!r}, with --provider or --base-url.")
    exported = [name for name in DEFAULT_MODELS if os.environ.get(keys.ENV_VARS[name], "").strip()]
    if found := next(filter(keys.find, exported or DEFAULT_MODELS), None):
        return found
    message = (
        f"The agent needs a model. Set OPENAI_API_KEY or ANTHROPIC_API_KEY, or put a key in {keys.VAULT}. "
        "For a model on your own machine, pass --base-url and --model."
    )
    raise DeskboxError("invalid_settings", message)
