"""Reading deskbox.toml and devcontainer.json."""

import json
import os

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.manager.projects import files


def read(folder, text, name="deskbox.toml", runtime="namespaces"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return files.read(folder, runtime)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_saved_on_windows_means_the_same(tmp_path, encoding):
    text = '# café\r\nnetwork = "none"\r\nstart = ["serve"]\r\nmounts = [{source = "../data", read_only = true}]\r\n'
    settings = read(tmp_path, text.encode(encoding)).settings
    assert (settings.network, settings.services) == ("none", ["serve"])
    assert [(each.source, each.target) for each in settings.mounts] == [(f"{tmp_path.parent}/data",) * 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('netwrok = "none"', "meant as network"),
        ('name = "web"', "does not take the key name"),
        ("\nnetwork = none", "line 2"),
        ('network = "off"', "network: Input should be"),
        ('mounts = [{source = "/a", read_ony = true}]', "not read_ony"),
        ('mounts = [{source = "."}]', "has the project's folder already"),
        ('labels = {"deskbox.branch" = "x"}', "Deskbox's own"),
        (b'env = {A = "caf\xe9"}', "env is not UTF-8"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * 300_000, "256 KiB", id="large"),
    ],
)
def test_a_fault_is_named(tmp_path, text, words):
    with pytest.raises(DeskboxError, match=words) as caught:
        read(tmp_path, text)
    assert f"{tmp_path}/deskbox.toml" in caught.value.message


def test_no_symlink_is_followed_and_no_pipe_waited_for(tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "devcontainer.json").write_text('{"image": "private"}')
    (tmp_path / ".devcontainer").symlink_to(elsewhere)
    found = files.read(tmp_path, "namespaces")
    assert (found.settings, "symlink" in found.left_out[0]) == (None, True)
    (tmp_path / "deskbox.toml").symlink_to(elsewhere / "devcontainer.json")
    with pytest.raises(DeskboxError, match="is a symlink"):
        files.read(tmp_path, "namespaces")
    (tmp_path / "deskbox.toml").unlink()
    os.mkfifo(tmp_path / "deskbox.toml")
    with pytest.raises(DeskboxError, match="not a regular file"):
        files.read(tmp_path, "namespaces")


DEVCONTAINER = """\ufeff// A comment
{
  "name": "App", "image": "example.com/node:22", "remoteUser": "node", /* another */
  "containerEnv": {"URL": "http://a//b", "TOP": "${containerWorkspaceFolder}/x", "KEY": "${localEnv:KEY}"},
  "onCreateCommand": ["echo", "a b"], "postCreateCommand": {"one": "npm ci", "two": "echo ${HOME}"},
  "postStartCommand": "npm start", "initializeCommand": "touch on-the-machine",
  "features": {"ghcr.io/devcontainers/features/docker-in-docker:2": {}},
  "mounts": [
    "source=${localWorkspaceFolder}/..,target=/up,type=bind,readonly",
    {"source": "my.cache", "target": "/cache", "type": "volume"},
    "type=tmpfs,target=/fast",
  ],
  "runArgs": ["--privileged"],
}"""


def test_a_devcontainer_is_honoured_and_the_rest_is_named(tmp_path):
    found = read(tmp_path, DEVCONTAINER, ".devcontainer/devcontainer.json")
    assert found.settings.model_dump(exclude_defaults=True) == {
        "image": "example.com/node:22",
        "user": "node",
        "env": {"URL": "http://a//b", "TOP": f"{tmp_path}/x"},
        "setup": ["echo 'a b'", "npm ci", "echo ${HOME}"],
        "services": ["npm start"],
        "containers": True,
        "mounts": [{"source": str(tmp_path.parent), "target": "/up", "read_only": True}],
        "volumes": [{"name": "my-cache", "target": "/cache"}],
    }
    named = [each.partition(" (")[0] for each in found.left_out]
    assert named == ["the variable KEY", "features", "the mount at /fast", "initializeCommand", "runArgs"]
    assert read(tmp_path, "").settings.image is None, "deskbox.toml takes its place"


def test_a_dockerfiles_user_is_left_out_with_it(tmp_path):
    found = read(tmp_path, json.dumps({"build": {"dockerfile": "D"}, "remoteUser": "vscode"}), ".devcontainer.json")
    assert (found.settings.user, [each.split()[0] for each in found.left_out]) == (None, ["build", "remoteUser"])


@pytest.mark.parametrize("text", ["{", "[]", '{"image": 3}', '{"containerEnv": {"A": 1}}', '{"image": "A B"}'])
def test_a_broken_devcontainer_is_named_and_stops_nothing(tmp_path, text):
    found = read(tmp_path, text, ".devcontainer.json")
    assert (found.settings, found.left_out[0].startswith("the whole file (")) == (None, True)
