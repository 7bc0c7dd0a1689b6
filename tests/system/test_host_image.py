"""The host image: which of the host's toolchains and settings a box gets."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pip
import pytest
import trustme

from ..support.beds import need_programs
from ..support.server import SYSTEM_PATH

TOOLS = {
    ".pyenv/shims": "fake-python",
    ".nvm/versions/node/v22.0.0/bin": "fake-node",
    ".cargo/bin": "fake-cargo",
    "sdk/go/bin": "go",
    "miniforge/bin": "fake-conda",
    ".local/bin": "uv",
}
SECRET_FILES = {
    ".cargo/credentials.toml": "token = 'hunter2'",
    ".cargo/config.toml": "[registries.own]\nindex = 'sparse+https://crates.test/'\ntoken = 'hunter2'",
    ".npmrc": "registry=https://npm.test/\r\n//npm.test/:_authToken=hunter2\r\n",
    ".nvm/versions/node/v22.0.0/etc/npmrc": "_authToken=hunter2",
    ".config/pip/pip.conf": "\ufeff[global]\nindex_url = https://me:hunter2@pip.test/simple\n",
    ".config/uv/uv.toml": "[[index]]\nurl = 'https://uv.test/simple?key=hunter2'\ndefault = true",
    ".config/go/env": "GOPROXY=https://me:hunter2@go.test,direct",
    ".gitconfig": '[user]\nname = "Zoë \\"Z\\" Test"\nemail = z@example.test\n[http]\nextraHeader = hunter2',
    ".git-credentials": "https://me:hunter2@git.test",
    ".local/bin/private-script": "hunter2",
    "miniforge/.condarc": "channels: [https://hunter2@conda.test]",
    "miniforge/pkgs/urls.txt": "https://conda.test/t/hunter2/own/noarch/thing.conda",
    "miniforge/conda-meta/history": "# cmd: conda install -c https://conda.test/t/hunter2/own thing",
    ".ssh/id_ed25519": "hunter2",
}


def write(path, text, mode=0o600):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


@pytest.fixture
def developer(new_server):
    """A server whose user has stand-ins for each toolchain, laid out as the real ones are, and secrets among them."""
    server = new_server()
    home = server.user_home
    for folder, name in TOOLS.items():
        write(home / folder / name, f"#!/bin/sh\necho {name} ran", 0o700)
    for name in (
        ".pyenv/versions/3.99/mark",
        ".rustup/toolchains/stable/mark",
        ".local/share/uv/python/cpython-3.99/mark",
    ):
        write(home / name, "here")
    write(home / "sdk/go/src/runtime/mark", "")
    for name, text in SECRET_FILES.items():
        write(home / name, text)
    server.env["PATH"] = ":".join([*(str(home / folder) for folder in TOOLS), SYSTEM_PATH])
    return server


def test_toolchains_run_read_only_at_their_own_paths(developer):
    box, home = developer.start().create(), developer.user_home
    for folder, name in TOOLS.items():
        assert box.output(f"command -v {name}; {name}") == f"{home}/{folder}/{name}\n{name} ran"
    marks = f"{home}/.pyenv/versions/*/mark $RUSTUP_HOME/toolchains/*/mark $UV_PYTHON_INSTALL_DIR/*/mark"
    assert box.output(f"cat {marks}; for mark in {marks}; do echo changed > $mark; done; cat {marks}") == "here" * 6
    box.output(f"touch {home}/.pyenv/shims/rehashed")
    assert not (home / ".pyenv/shims/rehashed").exists()


def test_identity_and_mirrors_carry_over_without_their_secrets(developer):
    authority = trustme.CA()
    write(
        bundle := developer.user_home / "company.pem",
        (authority.cert_pem.bytes() + authority.private_key_pem.bytes()).decode(),
    )
    developer.env["SSL_CERT_FILE"] = str(bundle)
    box = developer.start().create()
    assert (
        box.output("git config user.name; git config user.email; echo $GOPROXY")
        == 'Zoë "Z" Test\nz@example.test\nhttps://go.test,direct'
    )
    settings = box.output("cat /etc/pip.conf ~/.npmrc /etc/uv/uv.toml ~/.cargo/config.toml")
    for mirror in (
        "index-url = https://pip.test/simple",
        "registry=https://npm.test/",
        "/mirror/uv.test/1/simple",
        "crates.test",
    ):
        assert mirror in settings
    assert box.run("cat $SSL_CERT_FILE")["stdout"] == authority.cert_pem.bytes().decode()
    assert box.run(f"env | grep hunter2; grep -rl hunter2 /etc /root {developer.user_home}")["stdout"] == ""


def test_carrying_over_can_be_turned_off_and_folders_added(developer, tmp_path):
    write(tmp_path / "tools/bin/extra", "#!/bin/sh\necho extra ran", 0o755)
    developer.env["PATH"] += f":{tmp_path}/tools/bin"
    developer.flags = ["--carry-over=false", f"--host-folder={tmp_path}/tools"]
    box = developer.start().create()
    assert not box.succeeds(f"command -v fake-node || git config user.name || ls {developer.user_home}")
    assert box.output("extra") == "extra ran"


def python_outside_usr(tmp_path):
    """Returns the prefix and the interpreter of such a Python."""
    prefix, python = Path(sys.base_prefix), sys.executable
    if prefix == Path("/usr"):  # which every box sees
        prefix, library = tmp_path / "python", Path(os.__file__).parent
        shutil.copytree(library, prefix / library.relative_to("/usr"), symlinks=True)
        (prefix / "bin").mkdir()
        python = shutil.copy(sys.executable, prefix / "bin/python3")
    return prefix, python


def test_sudo_pip_fails_with_a_note_for_a_read_only_python_and_pip_alone_works(new_server, tmp_path):
    prefix, python = python_outside_usr(tmp_path)
    server = new_server(f"--host-folder={prefix}").start()
    shutil.copytree(Path(pip.__file__).parent, server.workspace / "pip")
    with zipfile.ZipFile(server.workspace / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    box = server.create(user="ana", mounts=[{"source": str(server.workspace), "target": "/w"}], workspace="/w")
    install = f"{os.path.realpath(python)} -m pip install --no-index --disable-pip-version-check *.whl"
    assert "without sudo" in box.run(f"sudo {install}")["note"]
    box.output(f"{install} && {os.path.realpath(python)} -c 'import tiny'")


def test_the_projects_own_virtual_environment_runs(new_server, tmp_path):
    prefix, python = python_outside_usr(tmp_path)
    server = new_server(f"--host-folder={prefix}")
    subprocess.run([python, "-m", "venv", "--without-pip", server.workspace / ".venv"], check=True)
    script = ".venv/bin/python -c 'import ssl, sys; print(sys.prefix, sys.version)'"
    assert server.start().default.output(script) == f"{server.workspace}/.venv {sys.version}"


def test_a_global_npm_install_lands_in_the_box_alone(box):
    need_programs("npm")
    box.upload("tool/package.json", b'{"name": "tool", "version": "1.0.0", "bin": {"only-in-box": "run.js"}}')
    box.upload("tool/run.js", b"#!/usr/bin/env node\nconsole.log('ran')")
    flags = "--offline --no-audit --no-update-notifier"
    assert (
        box.output(f"npm pack {flags} ./tool >&2 && sudo -E npm install -g {flags} ./*.tgz >&2 && only-in-box") == "ran"
    )
    assert not Path("/usr/local/bin/only-in-box").exists()


def test_a_users_box_has_the_toolchains_and_settings_in_that_users_home(developer):
    box, home = developer.start().create(user="ana"), developer.user_home
    assert box.output("fake-cargo; echo $GOBIN; grep -c npm.test ~/.npmrc") == "fake-cargo ran\n/home/ana/.local/bin\n1"
    box.output(f"touch {home}/.pyenv/shims/rehashed $RUSTUP_HOME/settings.toml $GOBIN/tool")
