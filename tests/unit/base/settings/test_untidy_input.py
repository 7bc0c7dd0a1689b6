"""Settings as people, editors and other programs really hand them over."""

import pytest

from deskbox.base import settings
from deskbox.base.errors import DeskboxError

VARIABLES = {"MCP_AUTH_TOKEN": "fig-and-plum", "DESKBOX_NETWORK": "none", "DESKBOX_ALLOW": "a.test,b.test"}
CONFIG = 'network = "allowlist"\nhost_ports = [5432]\nroot = "/srv/café"\n'


def loaded(home, **variables):
    return settings.load({}, {"DESKBOX_HOME": str(home), **variables})


@pytest.mark.parametrize(
    ("name", "value"),
    [("\ufeff{}", "{}"), ("export {}", "{}"), ("{} ", " {}"), ("{}", "{}\r"), ("{}", '"{}"\r'), ("{}", "'{}'")],
)
def test_what_a_careless_reader_leaves_of_an_env_file_changes_nothing(tmp_path, name, value):
    untidy = {name.format(key): value.format(text) for key, text in VARIABLES.items()} | {"DESKBOX_PASS_ENV": "*"}
    found = loaded(tmp_path, **untidy)
    assert found == loaded(tmp_path, **VARIABLES, DESKBOX_PASS_ENV="*")
    assert (found.network, settings.passed_env(found, untidy)) == ("none", {})


def test_quotes_that_hold_an_argument_together_stay(tmp_path):
    assert loaded(tmp_path, DESKBOX_BROWSER_ARGS="'--user-agent=a b'").browser_args == ("--user-agent=a b",)


@pytest.mark.parametrize("name", ["deskbox_network", "Mcp_Auth_Token", "\ufeffdeskbox_Network"])
def test_a_name_in_another_case_is_refused_with_the_right_one(tmp_path, name):
    with pytest.raises(DeskboxError, match=f"Did you mean {name.lstrip(chr(0xFEFF)).upper()}"):
        loaded(tmp_path, **{name: "none"})


@pytest.mark.parametrize(
    "content",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        "# é\n".encode("cp1252") + CONFIG.encode(),
        CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.replace('"', "'").encode(),
        CONFIG.replace("network", "Network")
        .replace("allowlist", "AllowList")
        .replace("host_ports", "HOST-PORTS")
        .encode(),
    ],
)
def test_a_config_file_means_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "config.toml").write_bytes(content)
    found = loaded(tmp_path)
    assert (found.network, found.host_ports, str(found.root)) == ("allowlist", (5432,), "/srv/café")


def test_a_value_that_is_not_utf8_is_not_guessed_at(tmp_path):
    (tmp_path / "config.toml").write_bytes(CONFIG.encode("cp1252"))
    with pytest.raises(DeskboxError, match="root is not UTF-8"):
        loaded(tmp_path)
