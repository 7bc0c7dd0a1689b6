"""The models' providers: creating the chosen model for Pydantic AI, and explaining its failures."""

from pydantic_ai import exceptions
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from ..base.errors import DeskboxError
from .keys import ENV_VARS
from .model_choice import ModelChoice

# For each chunk of a response. A model may think for minutes before the first.
_TIMEOUT = 600
_MAX_DETAIL_CHARS = 500

_EXPLANATIONS: tuple[tuple[type[Exception], str], ...] = (
    (exceptions.ModelAuthenticationError, "{who} does not accept the key. Check {key}."),
    (exceptions.ModelNotFoundError, "{who} does not have the model {model}. Check --model and --base-url."),
    (exceptions.ModelQuotaExceededError, "Your account at {who} has no credit left."),
    (exceptions.ModelRateLimitError, "{who} takes no more requests for now. Wait, and try again."),
    (exceptions.ModelContextWindowExceededError, "The conversation is too long for {model}. Begin a new one."),
    (exceptions.ModelTimeoutError, "{who} did not answer in time. Try again."),
    (exceptions.ModelConnectionError, "The connection to {who} failed. Check the network and --base-url."),
    (exceptions.ModelUnavailableError, "{who} is out of service for now. Try again later."),
    (exceptions.ModelServerError, "{who} had an internal error. Try again later."),
    (exceptions.ModelRequestRejectedError, "{who} refused the request."),
    (exceptions.ContentFilterError, "{model} declined to answer."),
    (Exception, "{who} gave no answer that the agent can use. Check --model, --provider and --base-url."),
)


def create_model(choice: ModelChoice) -> Model:
    """Creates the chosen model. Each provider's package takes a second to import, so only the chosen one is."""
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
    compatible = OpenAICompatibleProvider(choice.provider, base_url=choice.base_url or "", api_key=key)
    return OpenAIChatModel(choice.model, provider=compatible, settings=settings)


def explain_error(error: Exception, choice: ModelChoice) -> DeskboxError:
    """Turns a provider's exception into a message that gives the next step, without the API key."""
    explanation = next(text for kind, text in _EXPLANATIONS if isinstance(error, kind)).format(
        who=choice.base_url or {"openai": "OpenAI", "anthropic": "Anthropic"}[choice.provider],
        model=choice.model,
        key=choice.key.source if choice.key else ENV_VARS[choice.provider],
    )
    detail = " ".join(_provider_message(error).split())
    detail = choice.key.redact(detail) if choice.key else detail  # some quote the key that they refuse
    return DeskboxError("model_failed", f"{explanation} ({detail[:_MAX_DETAIL_CHARS]})" if detail else explanation)


def _provider_message(error: Exception) -> str:
    body = getattr(error, "body", None) if isinstance(error, exceptions.ModelAPIError) else None
    while isinstance(body, dict):
        body = body.get("error") or body.get("message") or body.get("detail")
    return body if isinstance(body, str) else str(getattr(error, "message", error))
