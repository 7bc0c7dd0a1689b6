"""The code interpreter, with real kernels."""

import base64
import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from ..support.beds import eventually, need, need_programs
from ..support.code import box_python_matches, run, states, value, wait_for_path, wheel
from ..support.server import ok, refused, text_of

PNG = b"\x89PNG\r\n\x1a\n"
WAIT = "open('/tmp/begun', 'w').close()\nimport time; time.sleep(600)"


@pytest.fixture
def box(server):
    """A box with no network, so that it uses the kernel that the server provides."""
    made = server.create(network="none")
    need(box_python_matches(made), "a python3 in /usr/bin, with pip, of the tests' own version")
    return made


def stream(box, **body):
    return box.server.owner.stream("POST", f"{box.path}/code/stream", json=body)


def test_python_keeps_state_and_gives_tables_plots_and_errors_as_such(box):
    assert states(box) == {}
    assert not [process for process in box.processes() if process["exit_code"] is None]
    first = run(box, "import os, sys\nx = 20\nprint('é'); os.system('echo child'); print('no', file=sys.stderr)\nx + 1")
    assert (first["stdout"], first["stderr"], first["execution_count"]) == ("é\nchild\n", "no\n", 1)
    assert [(result["text"], result["is_main"]) for result in first["results"]] == [("21", True)]
    assert (
        value(box, "import asyncio; await asyncio.sleep(0); type(get_ipython().kernel).__name__") == "'IPythonKernel'"
    )
    assert value(box, "os.getcwd(), os.environ['TINT']", env={"TINT": "teal"}) == "('/workspace', 'teal')"
    assert value(box, "'TINT' in os.environ") == "False"

    error = run(box, "def divide():\n    return x / 0\ndivide()")["error"]
    assert (error["name"], error["value"]) == ("ZeroDivisionError", "division by zero")
    assert "return x / 0" in error["traceback"]
    assert "\x1b" not in error["traceback"]
    assert run(box, "input()")["error"]["name"] == "StdinNotImplementedError"

    (frame,) = run(box, "import pandas; pandas.DataFrame({'n': [x, 2], 'v': [0.1, None]}, ['a', 'b'])")["results"]
    assert frame["table"] == {
        "columns": ["n", "v"],
        "index": ["a", "b"],
        "rows": [[20, 0.1], [2, None]],
        "total_rows": 2,
    }
    assert "<table" in frame["html"]
    code = "import matplotlib.pyplot as plt\n_, (a, b, c, d) = plt.subplots(4)\n"
    code += "a.bar(['p', 'q'], [3, 4]); b.pie([1, 3]); c.boxplot([1, 2, 3, 4, 99]); d.scatter([1], [2]);"
    (plot,) = run(box, code)["results"]
    assert (base64.b64decode(plot["png"])[:8], plot["is_main"]) == (PNG, False)
    bars, pie, boxes, dots = plot["chart"]["elements"]
    assert [(bar["label"], bar["value"]) for bar in bars["elements"]] == [("p", 3), ("q", 4)]
    assert [wedge["angle"] for wedge in pie["elements"]] == [90, 270]
    assert [list(each.values()) for each in boxes["elements"]] == [["1", 1, 2, 3, 4, 4, [99]]]
    assert (dots["type"], dots["elements"][0]["points"]) == ("scatter", [[1, 2]])

    # What pip installs can be imported at once.
    assert run(box, "import fresh")["error"]["name"] == "ModuleNotFoundError"
    name, content = wheel("fresh", {"fresh.py": "WORD = 'new'"})
    box.upload(f"/tmp/{name}", content)
    box.output(f"python3 -m pip install --no-index /tmp/{name}")
    assert value(box, "import fresh; fresh.WORD, sys.path[-1].split('/')[2]") == "('new', 'deskbox-packages')"

    lent = box.output("cd /run/deskbox-packages/*; ls; find . -name direct_url.json; touch ipykernel/new 2>&1 || :")
    assert {"ipykernel", "pandas", "numpy"} <= set(lent.split())
    assert not [word for word in ("deskbox", "fastapi", "pytest", ".pth", "direct_url") if word in lent]
    assert "Read-only file system" in lent


def test_a_cell_is_streamed_and_can_be_stopped_without_losing_the_variables(box):
    with stream(box, code="x = 1; print('one'); display(x)\nimport time; time.sleep(600)", timeout=None) as response:
        events = map(json.loads, response.iter_lines())
        assert [next(events), next(events)] == [
            {"type": "start", "context": "python"},
            {"type": "stdout", "data": "one\n"},
        ]
        assert next(events)["result"]["text"] == "1"
        assert states(box) == {"python": "busy"}
        queued = run(box, "x = 2", timeout=0.05)
        assert (queued["timed_out"], "did not run" in queued["error"]["value"]) == (True, True)
        assert ok(box.post("/code/contexts/python/interrupt"))["state"] == "idle"
        exception, end = events
    assert (exception["error"]["name"], end["type"], end["timed_out"]) == ("KeyboardInterrupt", "end", False)

    late = run(box, "print('so far')\nwhile True: pass", timeout=1)
    assert (late["timed_out"], late["state_lost"], late["error"]["name"]) == (True, False, "Timeout")
    for stuck in ("import asyncio; await asyncio.sleep(600)", "await asyncio.sleep(0)\nwhile True: pass"):
        late = run(box, stuck, timeout=0.3)
        assert (late["timed_out"], late["state_lost"]) == (True, False), late
    with stream(box, code=WAIT, timeout=None):
        wait_for_path(box, "/tmp/begun")
    assert value(box, "x") == "1"

    with ThreadPoolExecutor(8) as pool:
        said = list(pool.map(lambda number: run(box, f"print({number})")["stdout"], range(8)))
    assert said == [f"{number}\n" for number in range(8)]

    flood = run(box, "print('€' * 10_000_000, end='END'); display({'text/plain': 'x' * (33 << 20)}, raw=True); x")
    assert (flood["truncated"], flood["stdout"][:2], flood["stdout"][-4:]) == (True, "€€", "€END")
    assert "bytes left out" in flood["stdout"]
    assert len(flood["stdout"].encode()) < 5 << 20
    assert ([result["text"] for result in flood["results"]], flood["note"][:20]) == (["1"], "Results left out: 1.")
    odd = {"image/png": "not base64!", "text/html": 5, "application/vnd.deskbox.table+json": {"rows": 1}}
    (result,) = run(box, f"display({odd!r}, raw=True)")["results"]
    assert (result["png"], result["html"], result["table"], result["extra"]) == (None, None, None, odd)


def test_a_dead_kernel_is_reported_and_replaced(server, cgroups):
    box = server.create(network="none", limits={"memory_mb": 200})
    died = run(box, "print('last words'); hoard = b'x' * (1 << 30)")
    assert (died["error"]["name"], died["state_lost"], died["stdout"]) == ("KernelDied", True, "last words\n")
    assert "ran out of memory" in died["error"]["value"]

    assert "exited with status 3" in run(box, "exit 3", "bash")["error"]["value"]
    assert states(box) == {"python": "dead", "bash": "dead"}
    pid = run(box, "x=1; echo $$", "bash")["stdout"].strip()
    box.output(f"kill -KILL {pid}")
    eventually(lambda: states(box)["bash"] == "dead")
    after = run(box, "echo ${x:-gone}", "bash")
    assert (after["stdout"], after["state_lost"], after["error"]) == ("gone\n", True, None)
    assert "killed by SIGKILL" in after["note"]

    stubborn = run(box, "trap '' INT; sleep 600", "bash", timeout=1)
    assert (stubborn["timed_out"], stubborn["state_lost"]) == (True, True)
    assert not box.succeeds("grep -qsx sleep /proc/*/comm")


def test_nonsense_from_a_kernel_ends_that_kernel_alone(box):
    run(box, ":", "bash")
    # The next connection is to this stand-in for the bridge.
    listener = """
import glob, os, socket
(path,) = glob.glob('/run/deskbox/services/code-*/socket')
listener, intruder = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
intruder.connect(path); intruder.recv(100); os.unlink(path); listener.bind(path); listener.listen()
print('listening', flush=True)
server = listener.accept()[0]
server.sendall(b'hello 2\\n{}'); server.recv(100)
server.sendall(b'value 3\\n[1]exception 1\\n7stdout 2\\n\\xff!' + b'x' * 100_000); server.recv(100)
"""
    box.start(None, argv=["python3", "-c", listener])
    broken = run(box, ":", "bash")
    assert (broken["stdout"], broken["results"], broken["error"]["name"]) == ("\ufffd!", [], "KernelDied")
    assert "broke the protocol" in broken["error"]["value"]
    assert run(box, "echo again", "bash")["stdout"] == "again\n"


def test_javascript_has_state_await_and_modules_and_survives_loops(box):
    need_programs("node")
    assert "npm install plain" in run(box, "require('plain')", "javascript")["error"]["value"]
    box.upload("node_modules/plain/package.json", b'{"main": "main.js"}')
    box.upload("node_modules/plain/main.js", b"exports.word = 'common'")
    box.upload("modern.mjs", b"export default 'module'; export const two = 2")
    first = run(box, "const a = await Promise.resolve(5); console.log(a); ({ a })", "javascript")
    assert (first["stdout"], first["results"][0]["text"], first["results"][0]["json"]) == ("5\n", "{ a: 5 }", {"a": 5})
    code = """
import word, { two as pair } from "./modern.mjs"
import * as path from "node:path";
const a = 6, text = `
import nothing from "a string"`;
[word, pair, path.sep, require("plain").word, (await import("plain")).word, text, process.env.TINT]"""
    listed = run(box, code, "javascript", env={"TINT": "teal"})["results"][0]["json"]
    assert listed == ["module", 2, "/", "common", "common", '\nimport nothing from "a string"', "teal"]
    error = run(box, "function fail() { throw new TypeError('no') }\nfail()", "javascript")["error"]
    assert (error["name"], error["value"], "at fail (cell-4:1" in error["traceback"]) == ("TypeError", "no", True)

    assert value(box, "{ a: { import(x) { return x } }.import(a) }", "javascript") == "{ a: 6 }"

    for stuck in (
        "while (true);",
        "await new Promise(() => {})",
        "await new Promise(() => setTimeout(() => { while (true); }))",
        "require('child_process').execSync('sleep 600')",
    ):
        late = run(box, stuck, "javascript", timeout=0.2)
        assert (late["timed_out"], late["state_lost"]) == (True, False), late
    after = "setTimeout(() => { throw 1 }); await new Promise((done) => setTimeout(done, 5)); [a, process.env.TINT]"
    assert value(box, after, "javascript") == "[ 6, undefined ]"


def test_contexts_are_apart_and_a_person_in_control_holds_agents_off(server, box):
    box.output("mkdir sub")
    made = ok(box.post("/code/contexts", id="a-b", language="bash", cwd="sub", env={"TINT": "teal"}))
    assert made == {"id": "a-b", "language": "bash", "cwd": "/workspace/sub", "state": "idle"}
    assert (
        run(box, "x=1; echo $PWD $TINT $ONCE", context="a-b", env={"ONCE": "a'b"})["stdout"]
        == "/workspace/sub teal a'b\n"
    )
    other = run(box, "echo ${x:-unset} $TINT; false", "bash")
    assert (other["stdout"], other["error"]["name"], other["error"]["value"]) == ("unset\n", "ExitStatus", "1")
    assert run(box, "sleep 600; x=2", context="a-b", timeout=0.2)["timed_out"]
    assert run(box, "echo $x $ONCE", context="a-b")["stdout"] == "1\n"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(run, box, "touch /tmp/begun; sleep 600", context="a-b")
        wait_for_path(box, "/tmp/begun")
        ok(box.post("/code/contexts/a-b/restart"))
        assert "was restarted" in waiting.result()["error"]["value"]
    after = run(box, "echo ${x:-unset} $PWD $TINT", context="a-b")
    assert (after["stdout"], after["state_lost"]) == ("unset /workspace/sub teal\n", False)

    refused(box.post("/code/contexts", id="a-b", language="bash"), 409, "already_exists")
    refused(box.post("/code/contexts", language="bash", cwd="nowhere"), 500, "cannot_run")
    refused(box.post("/code/run", code="1", context="nobody"), 404, "context_not_found")
    assert "runs bash" in refused(
        box.post("/code/run", code="1", context="a-b", language="python"), 400, "invalid_request"
    )
    assert "javascript" in box.post("/code/run", code="1", language="cobol").text

    ok(box.post("/control/take", person="Ada"))
    for route in ("run", "stream", "contexts", "contexts/bash/interrupt", "contexts/bash/restart"):
        body = {} if route.startswith("contexts") else {"code": "1"}
        refused(server.agent.post(f"{box.path}/code/{route}", json=body), 409, "person_in_control")
    refused(server.agent.delete(f"{box.path}/code/contexts/bash"), 409, "person_in_control")
    ok(box.request("DELETE", "/code/contexts/a-b"))
    assert states(box) == {"bash": "idle"}
    assert len(box.output("ls /run/deskbox/services").split()) == 1

    events = ok(box.get("/timeline", kind="code"))["events"]
    assert [event["text"] for event in events[:3]] == [
        "opened the bash context a-b",
        "a-b> x=1; echo $PWD $TINT $ONCE",
        "a-b finished",
    ]
    assert {"a-b raised Timeout [timed out]", "closed context a-b"} <= {event["text"] for event in events}
    assert "teal" not in json.dumps(events)
    assert ok(box.get("/timeline", kind="file"))["events"] == []


@pytest.mark.anyio
async def test_mcp_shows_images_and_the_code_tool_fits_in_the_single_box_tool_list(server, box):
    async with server.mcp(path=f"{box.path}/mcp") as client:
        listed = await client.list_tools()
        assert {"RunCode", "ManageCode"} <= {tool.name for tool in listed.tools}
        assert len(listed.tools) <= 20
        assert len(listed.model_dump_json(by_alias=True, exclude_none=True)) <= 14_000
        code = "from PIL import Image; print('x' * 99_000); display(Image.new('RGB', (2, 2))); 1 / 0"
        shown = await client.call_tool("RunCode", {"code": code})
        text, image = shown.content
        assert (base64.b64decode(image.data)[:8], shown.structured_content) == (PNG, None)
        assert text.text.endswith("ZeroDivisionError: division by zero")
        assert 29_000 < len(text.text) < 31_000
    async with server.mcp(path="/mcp?tools=code", token=server.owner_token) as client:
        arguments = {"box": box.id, "context": "mine"}
        made = await client.call_tool("ManageCode", {"action": "create", "language": "bash", **arguments})
        assert text_of(made) == "context=mine bash idle in /workspace"
        assert text_of(await client.call_tool("RunCode", {"code": "echo hi", **arguments})) == "stdout:\nhi"
        ok(box.post("/control/take", person="Ada"))
        assert "Ada has taken control" in text_of(await client.call_tool("RunCode", {"code": ":", **arguments}))


def test_python_runs_in_the_projects_virtual_environment_and_says_why_if_it_cannot(box):
    def fails_with():
        return run(box, "import own")["error"]["traceback"]

    assert ".venv" not in fails_with()
    box.output("python3 -m venv --without-pip .venv && echo 'X = 7' > $(echo .venv/lib/*/site-packages)/own.py")
    assert "started before /workspace/.venv was there. Restart" in fails_with()
    ok(box.post("/code/contexts/python/restart"))
    code = "import own, shutil; f'{own.X} {shutil.which(\"python3\")}'"
    assert value(box, code) == "'7 /workspace/.venv/bin/python3'"
    box.output("mkdir sub")
    ok(box.post("/code/contexts", id="below", cwd="sub"))
    assert value(box, "import own; own.X", context="below") == "7"
    box.output("ln -sf /only/on/the/machine .venv/bin/python")
    ok(box.post("/code/contexts/python/restart"))
    assert "no Python 3.9 or later that runs in this box" in fails_with()


def test_contexts_outlive_a_crash_of_the_server_and_end_with_the_box(new_server):
    server = new_server("--runtime=host").start()
    box = server.create(env={"PIP_NO_INDEX": "1"}, start_on_use=True)
    ok(box.post("/code/contexts", id="kept", language="bash", env={"TINT": "teal"}))
    with ThreadPoolExecutor() as pool:
        pool.submit(run, box, "x = 41; open('begun', 'w').close()\nimport time; time.sleep(600)")
        wait_for_path(box, "begun")
        server.stop(signal.SIGKILL)
    server.start()
    assert states(box) == {"kept": "idle", "python": "idle"}
    assert value(box, "x + 1") == "42"
    ok(box.post("/code/contexts/kept/restart"))
    assert run(box, "echo $TINT", context="kept")["stdout"] == "teal\n"
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(box.post, "/code/run", code="touch again; sleep 600", context="kept")
        wait_for_path(box, "again")
        ok(box.post("/stop"))
        refused(waiting.result(), 409, "box_stopped")
    assert box.state == "stopped"
    ok(box.post("/start"))
    refused(box.post("/code/run", code="1", context="kept"), 404, "context_not_found")
