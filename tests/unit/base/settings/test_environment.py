import os

from deskbox.base.settings import load, runtime_directory
from deskbox.base.settings.environment import AUTO_STARTED_ENV_VAR, Startup, setting_variables


def start(home, flags=None, **environ):
    return Startup(load({"home": str(home), **(flags or {})}, environ), environ)


def test_a_variable_that_a_flag_overrode_is_not_lacking(tmp_path):
    startup = start(tmp_path, {"processes": "33"}, DESKBOX_PROCESSES="22")
    lacking = [bool(startup.lacking_settings({"DESKBOX_PROCESSES": text})) for text in ("22", "33", "44", "many")]
    assert lacking == [False, False, True, True]


def test_only_edits_to_the_configuration_file_are_lacking(tmp_path):
    (config := tmp_path / "config.toml").write_text('cpus = 1\nallow = ["git.test"]')
    startup = start(tmp_path, {"cpus": "2"})
    assert startup.lacking_config() == []
    config.write_text('cpus = 1\nnetwork = "none"\nreview = false')
    assert startup.lacking_config() == ["network in config.toml", "allow in config.toml"]


def test_an_automatic_server_lacks_only_the_standard_variables_that_it_would_obey(tmp_path):
    environ = {"DESKBOX_RUNTIME": "host", "DESKBOX_PASS_ENV": "AWS_*,GH_*", "https_proxy": "a"}
    given, names = {"HTTPS_PROXY": "a", "NO_PROXY": "b", "DOCKER_HOST": "c"}, ["AWS_REGION"]
    assert start(tmp_path, **environ).lacking_standard_variables(given, names) == []
    automatic = start(tmp_path, **environ, **{AUTO_STARTED_ENV_VAR: "1"})
    assert automatic.lacking_standard_variables(given, names) == ["NO_PROXY", "AWS_*"]


def test_paths_mean_the_same_in_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"DESKBOX_TLS_CERT": "a", "DESKBOX_HOST_FOLDERS": "b, /c", "SANDBOX_ROOT": "d"}
    assert setting_variables(given) == {"DESKBOX_TLS_CERT": f"{tmp_path}/a", "DESKBOX_HOST_FOLDERS": f"{tmp_path}/b,/c"}


def test_the_same_runtime_directory_is_found_with_and_without_its_variable(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime_directory, "_RUNTIME_DIRECTORIES", tmp_path)
    (ours := tmp_path / str(os.geteuid())).mkdir()
    for environ in ({}, {"XDG_RUNTIME_DIR": "/run/user/someone-else"}):
        monkeypatch.setattr(os, "environ", environ)
        runtime_directory.export()
        assert environ == {"XDG_RUNTIME_DIR": str(ours)}
