"""E2B's code interpreter SDK."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Context, Sandbox
from e2b_code_interpreter.charts import LineChart

from ..support.beds import need_programs
from ..support.e2b import e2b_env

__all__ = ["e2b_env"]

# With no network, the kernel can only be the one that the server provides.
OFFLINE = {"allow_internet_access": False}
DISPLAY = """
from IPython.display import display
display({"text/html": "<b>h</b>", "text/markdown": "*m*", "image/svg+xml": "<svg/>", "text/latex": "$l$",
         "application/javascript": "j()", "image/jpeg": "AAAA", "application/pdf": "BBBB", "x/own": 1}, raw=True)
{"a": [1]}
"""


def test_the_sync_sdk_runs_python_and_gets_every_format(e2b_env):
    sandbox, heard = Sandbox.create(envs={"WIDE": "all"}, **OFFLINE), []
    code = "import os, sys; x = 1; print('a\\u2028b'); print('no', file=sys.stderr); os.environ['TINT']"
    first = sandbox.run_code(code, envs={"TINT": "teal"}, on_stdout=heard.append, on_result=heard.append)
    assert (first.text, first.execution_count, first.error) == ("teal", 1, None)
    assert ("".join(first.logs.stdout), "".join(first.logs.stderr)) == ("a\u2028b\n", "no\n")
    assert (heard[0].line, heard[-1].is_main_result) == ("a\u2028b\n", True)
    assert abs(heard[0].timestamp / 1e9 - time.time()) < 600
    where = "import getpass; os.getcwd(), getpass.getuser(), os.environ['WIDE'], os.environ.get('TINT')"
    assert sandbox.run_code(where).text == "('/home/user', 'user', 'all', None)"
    error = sandbox.run_code("x / 0", on_error=heard.append).error
    assert (error.name, "x / 0" in error.traceback, heard[-1]) == ("ZeroDivisionError", True, error)

    shown, main = sandbox.run_code(DISPLAY).results
    assert shown.formats() == ["html", "markdown", "svg", "jpeg", "pdf", "latex", "javascript", "x/own"]
    assert main.json == {"a": [1]}
    (frame,) = sandbox.run_code("import pandas; pandas.DataFrame({'n': [1, 2], 's': ['a', 'b']})").results
    assert frame.data == {"n": [1, 2], "s": ["a", "b"]}
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2], [3, 4], label='up'); plt.xlabel('Time (s)'); plt.show()"
    (plot,) = sandbox.run_code(code).results
    assert base64.b64decode(plot.png).startswith(b"\x89PNG")
    assert (type(plot.chart), plot.chart.x_unit) == (LineChart, "s")
    assert [(line.label, line.points) for line in plot.chart.elements] == [("up", [(1, 3), (2, 4)])]

    with pytest.raises(e2b.TimeoutException):
        sandbox.run_code("import time; time.sleep(600)", timeout=0.5)
    assert sandbox.run_code("x").text == "1"
    with pytest.raises(e2b.SandboxException, match="does not support the language 'java'"):
        sandbox.run_code("1", language="java")

    with ThreadPoolExecutor() as pool, pytest.raises(e2b.TimeoutException, match="killed"):
        sandbox.run_code("print(1); time.sleep(600)", on_stdout=lambda _: pool.submit(sandbox.kill))
    with pytest.raises(e2b.TimeoutException, match="was not found"):
        sandbox.run_code("1")


@pytest.mark.anyio
async def test_the_async_sdk_manages_contexts_in_other_languages(e2b_env):
    need_programs("node")
    sandbox = await AsyncSandbox.create(**OFFLINE)
    context = await sandbox.create_code_context(cwd="/tmp", language="javascript")
    assert (context.language, context.cwd) == ("javascript", "/tmp")
    assert (await sandbox.run_code("let n = await 7; process.cwd()", context=context)).text == "/tmp"
    assert (await sandbox.run_code("n", context=context)).text == "7"
    assert (await sandbox.run_code("typeof n", language="js")).text == "undefined"
    assert (await sandbox.run_code("pwd", language="bash")).logs.stdout == ["/home/user\n"]
    assert [each.id for each in await sandbox.list_code_contexts()] == [context.id, "javascript", "bash"]
    await sandbox.restart_code_context(context)
    assert (await sandbox.run_code("n", context=context)).error.name == "ReferenceError"
    await sandbox.remove_code_context(context)
    for call in (sandbox.restart_code_context, sandbox.remove_code_context):
        with pytest.raises(e2b.NotFoundException):
            await call(context)
    with pytest.raises(e2b.NotFoundException):
        await sandbox.run_code("1", context=Context("nobody", "python", "/"))
    with pytest.raises(e2b.SandboxException, match="no such directory"):
        await sandbox.create_code_context(cwd="/nowhere")
