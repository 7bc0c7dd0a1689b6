import os

import pytest

from deskbox.agent import keys
from deskbox.agent.model_choice import DEFAULT_MODELS, choose_model
from deskbox.base.errors import DeskboxError


@pytest.fixture(autouse=True)
def env(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "VAULT", str(tmp_path / "vault.json"))
    monkeypatch.setattr(os, "environ", {"ANTHROPIC_API_KEY": "anthropic-key"})
    return os.environ


def test_the_only_key_chooses_the_provider():
    assert choose_model(None, None, None)[:2] == ("anthropic", DEFAULT_MODELS["anthropic"])


def test_a_flag_wins_over_the_environment_and_the_model_implies_its_provider(env):
    env |= {"DESKBOX_AGENT_MODEL": "claude-x", "OPENAI_API_KEY": "openai-key"}
    assert choose_model(None, None, None).provider == "anthropic"
    assert choose_model(None, "gpt-x", None).key.value == "openai-key"


def test_a_key_goes_to_another_url_only_if_its_provider_is_named():
    assert choose_model(None, "claude-x", "http://localhost:1/v1").key is None
    assert choose_model("anthropic", "claude-x", "http://localhost:1/v1").key.value == "anthropic-key"


@pytest.mark.parametrize(
    ("flags", "message"),
    [((None, "llama", None), "who serves"), (("openai", None, None), "no key"), ((None, "m", "host:1"), "base URL")],
)
def test_an_incomplete_choice_is_explained(flags, message):
    with pytest.raises(DeskboxError, match=message):
        choose_model(*flags)
