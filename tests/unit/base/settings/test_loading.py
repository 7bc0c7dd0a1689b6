import pytest

from deskbox.base.errors import DeskboxError
from deskbox.base.settings import OPTIONS, Settings, load, passed_env


def test_a_flag_overrides_an_environment_variable_which_overrides_the_file(tmp_path):
    (tmp_path / "config.toml").write_text("max_boxes = 1\nmax_commands = 1\nhistory-days = 1\n")
    environ = {"DESKBOX_HOME": str(tmp_path), "DESKBOX_MAX_BOXES": "2", "DESKBOX_MAX_COMMANDS": "2"}
    settings = load({"max_boxes": "3"}, environ)
    assert (settings.max_boxes, settings.max_commands, settings.history_days) == (3, 2, 1)


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("addr", "[::1]:80", ("::1", 80)),
        ("base_path", "boxes/", "/boxes"),
        ("browser_args", "--a '--b c'", ("--a", "--b c")),
        ("cpus", "0.5", 0.5),
        ("host_ports", "80, 443,", (80, 443)),
        ("keep_boxes", "Yes", True),
        ("kube_warm_pool", "2,python=3", ((None, 2), ("python", 3))),
        ("public_url", "https://A.test:443/x/", "https://a.test/x"),
    ],
)
def test_a_value_is_parsed_and_normalized(tmp_path, key, text, value):
    assert getattr(load({"home": str(tmp_path)}, {OPTIONS[key].variable: text}), key) == value


@pytest.mark.parametrize(
    ("variable", "text", "message"),
    [
        ("DESKBOX_MAX_BOXES", "0", "DESKBOX_MAX_BOXES must be a whole number from 1 up, not '0'."),
        ("DESKBOX_CPUS", "nan", "DESKBOX_CPUS must be a number from 0 up, not 'nan'."),
        ("DESKBOX_OWNER_TOKEN", "sécret", "DESKBOX_OWNER_TOKEN must be printable ASCII."),
        ("DESKBOX_MAX_BOXS", "1", "DESKBOX_MAX_BOXS is not a setting. Did you mean DESKBOX_MAX_BOXES?"),
        ("DESKBOX_ADDR", ":1", "DESKBOX_ADDR is not a setting. Did you mean MCP_ADDR?"),
    ],
)
def test_an_error_names_the_setting_and_never_shows_a_token(tmp_path, variable, text, message):
    with pytest.raises(DeskboxError) as raised:
        load({"home": str(tmp_path)}, {variable: text})
    assert (raised.value.code, raised.value.message) == ("invalid_settings", message)


def test_the_servers_own_settings_are_never_passed_to_commands():
    environ = {"GH_TOKEN": "a", "MCP_AUTH_TOKEN": "b", "DESKBOX_TOKEN": "c", "OTHER": "d"}
    assert passed_env(Settings(pass_env=("*TOKEN",)), environ) == {"GH_TOKEN": "a"}
