"""Helpers that run code cells, and wheels that pip can install without a registry."""

import io
import sysconfig
import zipfile
from importlib import metadata

from packaging.requirements import Requirement

from .beds import eventually
from .server import ok

# The kernel runs without them, and they are most of its files.
_OPTIONAL = ("debugpy", "jedi")


def run(box, code, language=None, **options):
    return ok(box.post("/code/run", code=code, language=language, **options))


def value(box, code, language=None, **options):
    execution = run(box, code, language, **options)
    assert execution["error"] is None, execution
    return execution["results"][-1]["text"]


def states(box):
    return {context["id"]: context["state"] for context in ok(box.get("/code/contexts"))["contexts"]}


def wait_for_path(box, path):
    eventually(lambda: box.succeeds(f"test -e {path}"))


def wheel(name, files):
    """Builds a wheel and returns its file name and content."""
    info = f"{name}-1.0.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path, data in files.items():
            archive.writestr(path, data)
    return f"{name}-1.0-py3-none-any.whl", content.getvalue()


def ipykernel_wheel():
    """Packs the installed ipykernel and its dependencies into one wheel."""
    names, files = ["ipykernel"], {}
    for name in names:
        package = metadata.distribution(name)
        for need in map(Requirement, package.requires or ()):
            if need.name not in (*names, *_OPTIONAL) and (not need.marker or need.marker.evaluate({"extra": ""})):
                names.append(need.name)
        for file in package.files:
            if not (file.parts[0].endswith(("..", ".dist-info")) or file.suffix == ".pyc"):
                files[str(file)] = file.read_binary()
    return wheel("ipykernel", files)


def box_python_matches(box):
    """Whether the box's python3 can load what is installed beside the tests."""
    said = box.run("python3 -c 'import pip, sysconfig; print(sysconfig.get_config_var(\"SOABI\"))'")["stdout"]
    return said.strip() == sysconfig.get_config_var("SOABI")
