"""The sandbox provider for Inspect AI, under Inspect's own checks and its real command."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import anyio
import pytest
from inspect_ai._util.error import PrerequisiteError
from inspect_ai.log import read_eval_log
from inspect_ai.util import ComposeConfig, ComposeService, SandboxTimeoutError, SandboxUnavailableError
from inspect_ai.util._sandbox import self_check
from inspect_ai.util._sandbox.limits import override_max_exec_output_size

from deskbox.adapters.inspect_ai import DeskboxSandboxEnvironment as Provider
from deskbox.cli.parser import build_parser

from ..support import roots, runtimes
from ..support.beds import DEADLINE, eventually
from ..support.server import Server, ok

# With the engine's other tests, as each worker would start one of its own.
pytestmark = [pytest.mark.anyio, pytest.mark.xdist_group("docker")]

INSPECT = Path(sys.executable).with_name("inspect")
TASKS = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, accuracy, scorer
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash
from inspect_ai.util import sandbox

def answer(messages, *_):
    if messages[-1].role == "tool":
        output = ModelOutput.from_content("mockllm/model", messages[-1].text)
    else:
        output = ModelOutput.for_tool_call("mockllm/model", "bash", {"command": messages[-1].text})
    output.usage = ModelUsage()  # or the mock model would download a tokenizer, to count
    return output

@scorer(metrics=[accuracy()])
def wrote():
    async def score(state, target):
        return Score(value=(await sandbox().read_file("out")).strip() == target.text)
    return score

def asking(samples):
    model = get_model("mockllm/model", custom_outputs=answer)
    return Task(samples, solver=[use_tools(bash()), generate()], scorer=wrote(), model=model, sandbox="deskbox")

@task
def greet():
    script = 'echo "$(cat given) $WHO $PWD" >> out; cat out'
    files = {"given": "hi"}
    return asking([Sample(script, target=f"hi {who} /task", metadata={"who": who}, files=files) for who in "ab"])

@task
def hang():
    return asking([Sample("touch /tmp/began; sleep 600") for _ in "ab"])
"""
DOCKERFILE = r"""
ARG TAG=missing
FROM busybox:${TAG} AS only
ARG TAG
ARG COLOUR=red
ENV PATH=/opt/bin:$PATH ONE="a b" \
    # a comment between the lines
    TWO='$ONE'\ c THREE=${UNSET:-${COLOUR}}
ENV OLD  style "$ONE"
RUN mkdir -p /etc /opt/bin && echo 'worker:x:1000:1000::/tmp:/bin/sh' >> /etc/passwd \
 && echo "$TAG $COLOUR" > /built
COPY a.md .
RUN test -f /a.md
WORKDIR /srv
WORKDIR app
COPY tool /opt/bin
COPY ["with space.txt", "renamed"]
COPY --chown=1000:1000 data data
COPY *.md docs/
COPY tool /tmp/
USER worker
RUN ["sh", "-c", "id -u > data/who"]
EXPOSE 80
CMD ["false"]
"""
SURVEY = (
    'echo "$ONE|$TWO|$THREE|$OLD|$COLOUR|$MINE|$PWD"; tool; id -u; cat /built data/who renamed; ls /tmp/tool; '
    "find . -mindepth 1 | sort | xargs stat -c '%N %u'"
)
SURVEYED = """a b|$ONE c|teal|style a b||yes|/srv/app
a tool
1000
test teal
1000
spaced
/tmp/tool
./data 1000
./data/deep 1000
./data/deep/kept 1000
'./data/link' -> 'deep/kept' 1000
./data/who 1000
./docs 0
./docs/a.md 0
./renamed 0
"""


@pytest.fixture(scope="module")
def server_with_images(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    server = Server(folder, env={"DOCKER_HOST": f"unix://{folder}/no-engine"}).start()
    yield runtimes.load_images(server, "debian:test")
    server.close()
    assert "Traceback" not in server.log, server.log


@pytest.fixture
async def server(server_with_images):
    with mock.patch.dict(
        os.environ,
        server_with_images.env
        | {"DESKBOX_URL": server_with_images.url, "DESKBOX_TOKEN": server_with_images.owner_token},
    ):
        yield server_with_images
        await Provider.task_cleanup("shutdown", None, True)
    assert boxes_of(server_with_images) == []


def boxes_of(server):
    return [box for box in ok(server.owner.get("/v1/boxes"))["boxes"] if box["name"] != "default"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return str(folder / next(iter(files)))


async def sandbox_for(config, **metadata):
    (sandbox,) = (await Provider.sample_init("test", config, metadata)).values()
    return sandbox


async def output_of(sandbox, script):
    result = await sandbox.exec(["sh", "-c", script])
    assert result.success, result
    return result.stdout


def inspect(server, folder, *args):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # Whatever Inspect might fetch stays on loopback.
    env = server.env | {"INSPECT_DISPLAY": "plain", "HTTPS_PROXY": server.url, "HTTP_PROXY": server.url}
    return subprocess.Popen([INSPECT, *args], cwd=folder, env=env, **options)


def finished(process):
    try:
        return process.communicate(timeout=2 * DEADLINE)[0]
    finally:
        process.kill()


async def test_it_passes_every_one_of_inspects_own_checks(server, tmp_path):
    """As a user other than root, whom permissions bind. Each check has a box, so that their sleeps overlap."""
    shutil.copy(shutil.which("busybox"), tmp_path / "ps")
    dockerfile = "FROM debian:test\nCOPY ps /usr/bin\nRUN useradd -m worker\nUSER worker\nWORKDIR /home/worker"
    config, outcomes, turns = write(tmp_path, {"Dockerfile": dockerfile}), {}, anyio.Semaphore(8)
    assert "ps aux" in await output_of(await sandbox_for(config), "ps aux; :")

    async def check(name):
        async with turns:
            try:
                await getattr(self_check, name)(await sandbox_for(config))
                outcomes[name] = "passed"
            except Exception as error:
                outcomes[name] = repr(error)[:300]

    async with anyio.create_task_group() as checks:
        for name in sorted(self_check.__all__, key=lambda name: "timeout" not in name):
            checks.start_soon(check, name)
    assert len(outcomes) > 40
    assert {name: outcome for name, outcome in outcomes.items() if outcome != "passed"} == {}


async def test_a_models_mistakes_raise_inspects_errors(server):
    sandbox = await sandbox_for("busybox:test")
    assert (sandbox.box.info.image, sandbox.box.info.network) == ("busybox:test", "none")
    missing = await sandbox.exec(["no-such-program"])
    assert (missing.returncode, "no-such-program" in missing.stderr) == (127, True)
    with pytest.raises(ValueError, match="embedded null byte"):
        await sandbox.exec(["echo", "a\0b"])
    with override_max_exec_output_size(7):
        assert await output_of(sandbox, "seq 1000") == "9\n1000\n"
    with pytest.raises(SandboxTimeoutError) as late:
        await sandbox.exec(["sh", "-c", "echo so far; sleep 60"], timeout=1)
    assert (late.value.reason, late.value.truncated_output) == ("command", "so far\n")
    await sandbox.write_file("bad", b"\xff")
    with pytest.raises(UnicodeDecodeError):
        await sandbox.read_file("bad")
    await sandbox.box.stop()
    with pytest.raises(SandboxUnavailableError):
        await sandbox.exec(["true"])


async def test_the_tasks_user_cannot_read_roots_files(server, tmp_path, caplog):
    dockerfile = (
        "FROM debian:test\nRUN useradd -m worker && umask 077 && echo 42 | tee /answer /etc/sudoers\nUSER worker"
    )
    config = write(tmp_path, {"Dockerfile": dockerfile})
    await Provider.task_init("test", config)
    assert "worker, has no sudo" in caplog.text
    sandbox = await sandbox_for(config)
    assert (
        await output_of(sandbox, "touch mine; pwd; id -un; cat /answer || sudo cat /answer || :")
        == "/workspace\nworker\n"
    )
    with pytest.raises(PermissionError):
        await sandbox.read_file("/answer")
    assert await sandbox.read_file("/answer", user="root") == "42\n"

    attach = build_parser().parse_args(shlex.split((await sandbox.connection()).command)[1:])
    shell = await sandbox.box.run(attach.start_command, stdin="id -un; pwd", cwd="/")
    assert (attach.box, shell.stdout) == (sandbox.box.name, "worker\n/workspace\n")


async def test_a_compose_file_shapes_the_box(server, tmp_path):
    compose = """
        version: "3"
        services:
          web:
            image: busybox:${SAMPLE_METADATA_TAG}
            init: true
            x-local: true
            entrypoint: [sh, -c]
            command: "'echo $$PWD $$A > /tmp/started; sleep 600'"
            working_dir: /made/up
            user: 1000
            network_mode: bridge
            environment: {A: "${FROM_FILE}-${ABSENT:-x}", B: true, C: 5, ABSENT: }
            mem_limit: 0.5gb
            deploy: {resources: {limits: {cpus: "0.5", pids: 64}}}
    """
    path = write(tmp_path, {"compose.yaml": compose, ".env": '\ufeffFROM_FILE="fig"\r\n'})
    ((name, sandbox),) = (await Provider.sample_init("test", path, {"tag": "test"})).items()
    script = 'until [ -s /tmp/started ]; do sleep 0.01; done; cat /tmp/started; echo "$B $C ${ABSENT-unset}"; id -u'
    assert (name, await output_of(sandbox, script)) == ("web", "/made/up fig-x\ntrue 5 unset\n1000\n")
    limits = sandbox.box.info.limits
    assert (limits["memory_mb"], limits["cpus"], limits["processes"], sandbox.box.info.network) == (
        512,
        0.5,
        64,
        "public",
    )

    service = ComposeService(image="busybox:test", command="tail -f /dev/null", environment=["D=d=1"])
    sandbox = await sandbox_for(ComposeConfig(services={"default": service}))
    assert await sandbox.box.processes.list() == []
    assert (await output_of(sandbox, "echo $D"), sandbox.box.info.network) == ("d=1\n", "none")


async def test_unsupported_config_is_refused_by_name_before_any_sample(server, tmp_path):
    def service(more):
        return "compose.yaml", f"services: {{default: {{image: 'busybox:test', {more}}}}}"

    def dockerfile(more):
        return "Dockerfile", f"FROM busybox:test\n\n{more}"

    write(tmp_path, {"secret": "mine", "task/.dockerignore": "hidden", "task/hidden": ""})
    (tmp_path / "task/link").symlink_to(tmp_path / "secret")
    for (name, text), told in (
        (service("volumes: ['/:/host'], privileged: true"), "services.default.volumes, services.default.privileged"),
        (service("deploy: {resources: {reservations: {}}}"), "services.default.deploy.resources.reservations"),
        (service("build: {target: test}"), "services.default.build.target"),
        (service("network_mode: host"), "network_mode must be none or bridge, not host"),
        (service("mem_limit: lots"), "cannot be 'lots'"),
        (service("user: nemo"), "no user 'nemo'"),
        (service("user: '${NEEDED:?}'"), "NEEDED must be set"),
        (("compose.yaml", "services: {a: {}, b: {}}"), "one service, and this has a, b"),
        (("compose.yaml", "services: {a: {image: x}}\nnetworks: {}"), "does not support networks"),
        (("compose.yaml", "services: {a: {image: localhost/absent}}"), "There is no image localhost/absent"),
        (("compose.yaml", "services: ["), "is not valid YAML"),
        (dockerfile("ADD x /"), "line 3: ADD needs a Docker engine"),
        (dockerfile("FROM other"), "a second FROM needs"),
        (dockerfile("COPY --from=a x /"), "COPY --from needs"),
        (dockerfile("RUN <<END\ntrue\nEND"), "RUN with a here-document needs"),
        (dockerfile("COPY link /"), "link leads outside the context"),
        (dockerfile("COPY ../secret /"), "secret leads outside the context"),
        (dockerfile("COPY hidden /"), "there is no hidden"),
        (dockerfile(r"RUN printf 'it bro%s\033' ke; exit 3"), r"(?s)line 3, failed.*exited with 3.*it broke[^\x1b]*$"),
    ):
        with pytest.raises(PrerequisiteError, match=told):
            await Provider.task_init("test", write(tmp_path / "task", {name: text}))
    assert boxes_of(server) == []


@pytest.mark.parametrize("builder", ["itself", "an engine"])
async def test_a_dockerfile_gives_the_same_box_with_either_builder(server, tmp_path, request, builder):
    compose = "services: {default: {build: {args: {TAG: test, COLOUR: teal}}, environment: [MINE=yes]}}"
    files = {"tool": "#!/bin/sh\necho a tool", "with space.txt": "spaced\n", "a.md": "", "b.md": ""}
    files |= {"data/deep/kept": "", "data/deep/cache/x": "", ".dockerignore": "b.md\n# note\n**/cache"}
    config = write(tmp_path, {"compose.yaml": compose, **files})
    (tmp_path / "Dockerfile").write_text(DOCKERFILE, newline="\r\n")
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "data/link").symlink_to("deep/kept")
    if builder == "an engine":
        engine = request.getfixturevalue("engine")
        engine.add_image("busybox:test", roots.busybox(), "ENV PATH=/bin")
        os.environ |= engine.env

    async def built():
        await Provider.task_cleanup("shutdown", config, True)
        return await sandbox_for(config)

    sandbox = await built()
    assert await output_of(sandbox, SURVEY) == SURVEYED
    assert bool(sandbox.box.info.snapshot) == (builder == "itself")
    again = await built()
    assert (again.box.info.snapshot, again.box.info.image_id) == (sandbox.box.info.snapshot, sandbox.box.info.image_id)
    if builder == "itself":
        (tmp_path / "with space.txt").write_text("changed")
        assert await (await built()).read_file("renamed") == "changed"


async def test_a_real_eval_scores_its_samples_and_cleanup_deletes_leftover_boxes(server, tmp_path):
    compose = """
        services:
          default: {image: "debian:test", working_dir: /task, environment: ["WHO=${SAMPLE_METADATA_WHO}"]}
    """
    write(tmp_path, {"tasks.py": TASKS, "compose.yaml": compose})
    said = finished(inspect(server, tmp_path, "eval", "tasks.py@greet", "--no-sandbox-cleanup"))
    log = read_eval_log(next((tmp_path / "logs").iterdir()))
    assert log.status == "success", said
    assert [sample.output.completion.strip() for sample in log.samples] == ["hi a /task", "hi b /task"]
    assert log.results.scores[0].metrics["accuracy"].value == 1
    first, second = boxes_of(server)
    assert all(box["name"] in said and not box["lease_seconds"] for box in (first, second))

    bystander = server.create()
    with pytest.raises(PrerequisiteError, match="Inspect made no box"):
        await Provider.cli_cleanup(bystander.id)
    await Provider.cli_cleanup(first["name"])
    assert len(boxes_of(server)) == 2
    assert second["name"] in finished(inspect(server, tmp_path, "sandbox", "cleanup", "deskbox"))
    assert [box["id"] for box in boxes_of(server)] == [bystander.id]
    ok(bystander.request("DELETE"))


async def test_an_interrupted_eval_leaves_no_box(server, tmp_path):
    def began():
        assert process.poll() is None, finished(process)
        looks = [server.owner.get(f"/v1/boxes/{box['id']}/files/stat?path=/tmp/began") for box in boxes_of(server)]
        return [look.is_success for look in looks] == [True, True]

    write(tmp_path, {"tasks.py": TASKS})
    process = inspect(server, tmp_path, "eval", "tasks.py@hang")
    try:
        eventually(began)
        assert [(box["image"], box["network"]) for box in boxes_of(server)] == [("host", "none")] * 2
    finally:
        process.send_signal(signal.SIGINT)
        said = finished(process)
    assert (boxes_of(server), "Traceback" in said) == ([], False), said
    assert read_eval_log(next((tmp_path / "logs").iterdir())).status == "cancelled"
