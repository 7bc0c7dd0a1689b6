"""The time for which a box is frozen counts against no timeout."""

from concurrent.futures import ThreadPoolExecutor

from ..support.beds import eventually
from ..support.frozen import TIMEOUT, outlast_timeout, pause_past_timeout
from ..support.processes import children_with_argument
from ..support.server import ok


def until_thawed(name):
    return f"touch /tmp/began-{name}; until test -e /tmp/thawed; do sleep 0.05; done; echo $((6 * 7))"


def test_calls_outlast_a_pause_and_time_out_after_it(box):
    ok(box.post("/code/run", code="true", language="bash"))
    ok(box.post("/terminals", name="t"))
    with ThreadPoolExecutor(5) as pool:
        job = ok(box.post("/processes", cmd=until_thawed("job"), timeout=TIMEOUT))
        endless = ok(box.post("/processes", cmd="sleep 600", timeout=TIMEOUT))
        command = pool.submit(box.run, until_thawed("command"), timeout=TIMEOUT)
        cell = pool.submit(box.post, "/code/run", code=until_thawed("cell"), language="bash", timeout=TIMEOUT)
        typed = {"text": until_thawed("terminal") + "\n", "pattern": "42", "timeout": TIMEOUT}
        wait = pool.submit(box.post, "/terminals/t/input", **typed)
        eventually(lambda: len(box.output("echo /tmp/began-*").split()) == 4)

        pause_past_timeout(box)
        box.output("touch /tmp/thawed")

        assert box.finish(job)["process"]["exit_code"] == 0
        assert command.result()["stdout"] == "42\n"
        assert (ok(cell.result())["stdout"], ok(cell.result())["timed_out"]) == ("42\n", False)
        assert ok(wait.result())["reason"] == "pattern"
    assert box.finish(endless)["process"]["timed_out"]


def test_a_command_outlasts_a_slow_snapshot(server, box):
    witness = server.create()
    (launcher,) = children_with_argument(server.process.pid, "launcher")
    with ThreadPoolExecutor(2) as pool:
        command = pool.submit(box.run, until_thawed("command"), timeout=TIMEOUT)
        eventually(lambda: box.succeeds("test -e /tmp/began-command"))
        launcher.suspend()  # it is what copies the frozen box's files
        try:
            snapshot = pool.submit(box.post, "/snapshots")
            outlast_timeout(witness)
        finally:
            launcher.resume()
        ok(server.owner.delete(f"/v1/snapshots/{ok(snapshot.result())['id']}"))
        box.output("touch /tmp/thawed")
        assert command.result()["stdout"] == "42\n"
