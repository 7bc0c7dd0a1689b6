"""Images on the namespaces runtime, and commands on the docker runtime."""

import subprocess

from tests.support import roots, runtimes
from tests.support.engines import Engine
from tests.support.server import Server

from .core import create_action
from .measuring import Http, faster, medians

IMAGE = "debian:test"


def image(server):
    runtimes.load_images(server, IMAGE)
    with Engine() as engine:
        engine.add_image(IMAGE, roots.debian())

        def docker_run():
            subprocess.run([*engine.command, "run", "--rm", IMAGE, "true"], check=True)

        times = medians(30, create_action(server, image=IMAGE), docker_run)
        yield faster("the same with no spare, from a Debian image on both", *times, 6)


def docker(server):
    with Engine() as engine:
        other = Server(server.folder / "docker", env={"DESKBOX_RUNTIME": "docker", **engine.env}).start()
        try:
            box = runtimes.load_images(other, IMAGE).create(image=IMAGE)
            rest = Http(other.url, other.agent_token)

            def over_rest():
                assert rest.call("POST", f"{box.path}/shell/execute", {"cmd": "echo hi"})["stdout"] == "hi\n"

            def docker_exec():
                argv = [*engine.command, "exec", f"deskbox-{box.id}", "bash", "-c", "echo hi"]
                assert subprocess.run(argv, capture_output=True).stdout == b"hi\n"

            yield faster(
                "`echo hi` on the docker runtime, against `docker exec`", *medians(100, over_rest, docker_exec), 15
            )
        finally:
            other.close()
