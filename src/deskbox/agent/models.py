"""The chosen model as the agent library sees it, and its failures in words."""

from pydantic_ai import exceptions
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from ..base.errors import DeskboxError
from .choice import Choice
from .keys import VARIABLES

# For each piece of an answer. A model may think for minutes before the first.
_TIMEOUT = 600
_LONGEST_QUOTE = 500

_MEANINGS: tuple[tuple[type[Exception], str], ...] = (
    (exceptions.ModelAuthenticationError, "{who} does not accept the key. Check {key}."),
    (exceptions.ModelNotFoundError, "{who} does not have the model {model}. Check --model and --base-url."),
    (exceptions.ModelQuotaExceededError, "Your account at {who} has no credit left."),
    (exceptions.ModelRateLimitError, "{who} takes no more requests for now. Wait, and try again."),
    (exceptions.ModelContextWindowExceededError, "The conversation is too long for {model}. Begin a new one."),
    (exceptions.ModelTimeoutError, "{who} did not answer in time. Try again."),
    (exceptions.ModelConnectionError, "The connection to {who} failed. Check the network and --base-url."),
    (exceptions.ModelUnavailableError, "{who} is out of service for now. Try again later."),
    (exceptions.ModelServerError, "{who} hit a fault of its own. Try again later."),
    (exceptions.ModelRequestRejectedError, "{who} refused the request."),
    (exceptions.ContentFilterError, "{model} declined to answer."),
    (Exception, "{who} gave no answer that the agent can use. Check --model, --provider and --base-url."),
)


def connect(choice: Choice) -> Model:
    """Each provider's package takes a second to import, so only the chosen one's is."""
    key = choice.key.value if choice.key else "none"
    settings = ModelSettings(timeout=_TIMEOUT)
    if choice.provider == "anthropic":
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        anthropic = AnthropicProvider(api_key=key, base_url=choice.base_url)
        return AnthropicModel(choice.model, provider=anthropic, settings=settings | {"cache": True})

    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    if choice.provider == "openai":
        openai = OpenAIProvider(api_key=key, base_url=choice.base_url)
        return OpenAIResponsesModel(choice.model, provider=openai, settings=settings)
    other = OpenAICompatibleProvider(choice.provider, base_url=choice.base_url or "", api_key=key)
    return OpenAIChatModel(choice.model, provider=other, settings=settings)


def explained(error: Exception, choice: Choice) -> DeskboxError:
    meaning = next(text for kind, text in _MEANINGS if isinstance(error, kind)).format(
        who=choice.base_url or {"openai": "OpenAI", "anthropic": "Anthropic"}[choice.provider],
        model=choice.model,
        key=choice.key.source if choice.key else VARIABLES[choice.provider],
    )
    said = " ".join(_own_words(error).split())
    said = choice.key.hidden_in(said) if choice.key else said  # some quote the key that they refuse
    return DeskboxError("model_failed", f"{meaning} ({said[:_LONGEST_QUOTE]})" if said else meaning)


def _own_words(error: Exception) -> str:
    body = getattr(error, "body", None) if isinstance(error, exceptions.ModelAPIError) else None
    while isinstance(body, dict):
        body = body.get("error") or body.get("message") or body.get("detail")
    return body if isinstance(body, str) else str(getattr(error, "message", error))
