"""End to end: an agent clones a repository, fixes it, installs a package and runs its tests, all in a box."""

import functools
import http.server
import shutil
import site
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from ..support.git import git
from ..support.server import SYSTEM_PATH, text_of

pytestmark = pytest.mark.anyio

CHECKOUT = Path(__file__).parents[2]
TEST = """\
import unittest, greeting, shout
class Test(unittest.TestCase):
    def test(self):
        self.assertEqual(shout.loudly(greeting.WORD), "HELLO")
"""


@pytest.fixture
def origin(tmp_path):
    """The port of a web server that has a git repository and a package index."""
    served, work = tmp_path / "served", tmp_path / "work"
    for folder in (served / "simple/shout", work):
        folder.mkdir(parents=True)
    (work / "greeting.py").write_text('WORD = "helo"\n')
    (work / "test_greeting.py").write_text(TEST)
    for args in (
        ["init", "-q"],
        ["add", "."],
        ["commit", "-qm", "first"],
        ["clone", "--bare", ".", served / "app.git"],
    ):
        git(work, *args)
    git(served / "app.git", "update-server-info")
    with zipfile.ZipFile(served / "simple/shout/shout-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("shout.py", "loudly = str.upper")
        wheel.writestr("shout-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: shout\nVersion: 1.0\n")
        wheel.writestr("shout-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("shout-1.0.dist-info/RECORD", "")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    ) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield web.server_port
        web.shutdown()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files of this checkout that git would keep, committed afresh."""
    copy = tmp_path_factory.mktemp("repository")
    for name in git(CHECKOUT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (CHECKOUT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    for args in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        git(copy, *args)
    return copy


def install(kind, repository, folder):
    """Into a new environment. It borrows this one's libraries, so nothing is downloaded, but not its Deskbox."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(site.getsitepackages()[0])
    source = f"git+file://{repository}"
    if kind == "wheel":
        subprocess.run(
            [sys.executable, "-m", "build", "--no-isolation", "-o", folder, repository], check=True, capture_output=True
        )
        (source,) = folder.glob("*.whl")
    flags = ["--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed", "--disable-pip-version-check"]
    subprocess.run([folder / "bin/python", "-m", "pip", "install", *flags, source], check=True, capture_output=True)
    where = subprocess.run(
        [folder / "bin/python", "-Ic", "import deskbox; print(deskbox.__file__)"], capture_output=True, text=True
    )
    assert where.stdout.startswith(str(packages))
    return [str(folder / "bin/deskbox")]


@pytest.mark.parametrize("kind", ["wheel", "git"])
async def test_an_installed_deskbox_works_end_to_end(new_server, origin, repository, tmp_path, kind):
    env = {"PIP_INDEX_URL": f"http://localhost:{origin}/simple", "PATH": f"{sys.base_prefix}/bin:{SYSTEM_PATH}"}
    server = new_server(
        f"--host-folder={sys.base_prefix}", env=env, program=install(kind, repository, tmp_path / "venv")
    )
    async with server.start().mcp() as client:

        async def run(command, **more):
            return (
                await client.call_tool("ExecCommand", {"command": command, "timeoutSeconds": 120, **more})
            ).structured_content

        assert (await run(f"git clone http://localhost:{origin}/app.git"))["exitCode"] == 0
        installed = await run("python3 -m pip install shout")
        assert installed["exitCode"] == 0, installed
        assert "'HELO' != 'HELLO'" in (await run("python3 -m unittest", cwd="app"))["stderr"]
        found, skipped = text_of(
            await client.call_tool("SearchFiles", {"pattern": "helo", "glob": "*.py"})
        ).splitlines()
        assert (found, "app/.git" in skipped) == ('app/greeting.py:1:WORD = "helo"', True)
        await client.call_tool("EditFile", {"path": "app/greeting.py", "oldText": "helo", "newText": "hello"})
        assert (await run("python3 -m unittest", cwd="app"))["stderr"].endswith("OK\n")
    assert (server.workspace / "app/greeting.py").read_text() == 'WORD = "hello"\n'
    assert subprocess.run([f"{sys.base_prefix}/bin/python3", "-c", "import shout"], capture_output=True).returncode
