"""The code interpreter in a box made from an image."""

import sysconfig

from ..support.beds import need
from ..support.code import box_python_matches, ipykernel_wheel, states, value
from ..support.server import refused


def test_an_image_with_python_gets_ipykernel_from_pip_or_install_instructions(image_server):
    bare = image_server.create(network="none")
    assert "needs python3" in refused(bare.post("/code/run", code="1"), 501, "missing_program")
    assert states(bare) == {}

    # The machine's own Python stands in for an image's.
    env = {"PATH": "/usr/bin:/bin:/machine/bin", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/tmp", "PIP_NO_COMPILE": "0"}
    env["LD_LIBRARY_PATH"] = f"/machine/lib/{sysconfig.get_config_var('MULTIARCH')}"
    mounts = [{"source": "/usr", "target": "/machine", "read_only": True}]
    box = image_server.create(image="debian:test", network="none", env=env, mounts=mounts)
    need(box_python_matches(box), "a python3 in /usr/bin, with pip, of the tests' own version")
    assert "pip install ipykernel" in refused(box.post("/code/run", code="1"), 501, "missing_program")
    name, content = ipykernel_wheel()
    box.upload(f"/tmp/{name}", content)
    assert "/.cache/deskbox/" in value(box, "import ipykernel; ipykernel.__file__")
    assert not box.succeeds("python3 -c 'import ipykernel'")
