"""Snapshots on the namespaces runtime: their layers, who may use them, and crashes."""

import random
import shutil
import subprocess

import pytest

from ..support.review import OWNERLESS
from ..support.server import Box, ok, refused, text_of
from ..support.snapshots import (
    changes,
    clean_up_snapshots,  # noqa: F401
    delete_snapshots,
    entries,
    fork,
    roll_back,
    take,
)


def any_change(chance):
    one, other = ("/".join(chance.choices("abc", k=chance.randint(1, 3))) for _ in range(2))
    text = chance.randrange(10, 99)
    return chance.choice(
        [
            *[f"mkdir -p $(dirname {one}) && echo {text} > {one}"] * 3,
            *[f"rm -r {one}", f"mv -T {one} {other}", f"rm -rf {one}; mkdir -p {one}/{other}"] * 2,
            *(f"chmod {chance.choice(['700', '755'])} {one}", f"ln -sT gone/{text} {one}"),
        ]
    )


@pytest.mark.parametrize("seed", [1])
def test_any_sequence_of_steps_agrees_with_plain_folders(server, tmp_path, seed):
    chance, boxes, snapshots = random.Random(seed), {server.create(): tmp_path / "first"}, {}
    (tmp_path / "first").mkdir()

    def copy_of(folder):
        return shutil.copytree(folder, tmp_path / f"{chance.random()}", symlinks=True)

    def in_folder(folder, script):
        return subprocess.run(["bash", "-c", f"umask 22; {script}"], cwd=folder, capture_output=True, text=True).stdout

    for _ in range(90):
        box = chance.choice(list(boxes))
        # Moving a folder onto a full one fails halfway where it has to be copied, so that is left out.
        script = "\n".join(any_change(chance) for _ in range(3)).replace("mv -T", "move")
        script = f"move() {{ [ -e $1 ] && [ ! -e $2 -a ! -L $2 ] && [[ $2/ != $1/* ]] && mv -T $1 $2; }}\n{script}"
        assert box.run(f"{script}\n{OWNERLESS}")["stdout"] == in_folder(boxes[box], f"{script}\n{OWNERLESS}")
        step = chance.choice(["snapshot"] * 5 + ["rollback", "rollback", "fork", "delete", "diff"]) if snapshots else ""
        snapshot = chance.choice([*snapshots, None][: len(snapshots) or 1])
        if step == "rollback":
            snapshots[roll_back(box, snapshot)["previous"]], boxes[box] = boxes[box], copy_of(snapshots[snapshot])
        elif step == "fork" and len(boxes) < 3:
            boxes[fork(box, snapshot=snapshot)[0]] = copy_of(snapshots[snapshot])
        elif step == "delete":
            ok(server.owner.delete(f"/v1/snapshots/{snapshot}"))
            del snapshots[snapshot]
        elif step == "diff":
            old, new = entries(snapshots[snapshot]), entries(boxes[box])
            assert changes(box, snapshot=snapshot) == {
                path: "modified" if path in old and path in new else "added" if path in new else "deleted"
                for path in old | new
                if old.get(path) != new.get(path)
            }
        else:
            snapshots[take(box)] = copy_of(boxes[box])


def test_more_snapshots_than_an_overlay_has_layers_share_their_files_and_leave_nothing(server, box):
    box.output("head -c 20M /dev/urandom > big; rm /etc/hostname /etc/profile; mkdir churn")
    taken = []
    for number in range(210):
        box.output(f"rm -rf churn/*; mkdir churn/{number}; echo {number} > churn/{number}/n; echo {number} >> log")
        taken.append(take(box))
    added = sum(snapshot["size_bytes"] for snapshot in ok(box.get("/snapshots"))["snapshots"])
    assert added < 40 << 20
    for number in (209, 100, 3):
        (copy,) = fork(box, snapshot=taken[number])
        said = copy.output("ls -A churn; cat churn/*/n; wc -l < log; stat -c '%s %h' big; test ! -e /etc/profile")
        assert said.split() == [str(number), str(number), str(number + 1), str(20 << 20), "1"]
        ok(copy.request("DELETE"))
    delete_snapshots(server)
    assert list((server.home / "snapshots/layers").iterdir()) == []


def test_long_answers_deep_trees_and_the_boxs_own_name_files_are_no_obstacle(box):
    descend = "for i in $(seq 25); do name=$(printf %0200d $i); mkdir -p $name; cd $name; done"
    box.output(f"seq 130000 > big; echo '10.0.0.9 db' >> /etc/hosts; chmod 751 /etc; {descend}; echo deep > a; ln a b")
    assert ok(box.get("/diff", patch=True, path="big"))["changes"][0]["patch"].endswith("+130000\n")
    roll_back(box, take(box))
    assert box.output(f"tail -n 1 /etc/hosts; stat -c %a /etc; {descend}; cat b") == "10.0.0.9 db\n751\ndeep"


def test_changes_that_a_timestamp_scan_could_miss_are_captured(box):
    box.output("truncate -s 1T sparse; head -c 4096 /dev/zero > mapped; mkdir d; echo x > d/one; ln d/one two")
    box.output("""python3 -c 'import os; os.setxattr("two", "user.fruit", b"fig")'; echo y > /usr/local/bin/mine""")
    writer = """import mmap, sys
        pages = mmap.mmap((file := open("mapped", "r+b")).fileno(), 0)
        for word in b"aa", b"bb": pages[:2] = word; print(word, flush=True); input()"""
    process = box.start(f"python3 -c '{writer.replace('        ', '')}'", keep_stdin_open=True)
    take(box)
    ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
    box.output("until grep -q bb mapped; do sleep 0.01; done; mv d e")
    (copy,) = fork(box)
    look = """head -c 2 mapped; du -k sparse; cat /usr/local/bin/mine; test e/one -ef two
        python3 -c 'import os; print(os.getxattr("two", "user.fruit"))'"""
    assert copy.output(f"set -e; {look}") == "bb0\tsparse\ny\nb'fig'"
    assert changes(copy) == {}


@pytest.mark.anyio
async def test_an_agent_undoes_its_work_and_cannot_take_away_the_owners_way_back(server, tmp_path):
    box = server.create(mounts=[{"source": str(tmp_path), "target": "/r", "read_only": True}], allow=["10.1.2.3"])
    owners, secret = take(box), take(server.create(name="accounts"))
    async with server.mcp() as agent:

        async def call(name, **arguments):
            return text_of(await agent.call_tool(name, {"box": box.name, **arguments}))

        mine = take(box, name="good")
        await call("Snapshot", action="take", snapshot="good")
        assert ok(server.owner.get("/v1/snapshots/good"))["id"] == mine
        assert "not included: memory" in await call("Snapshot", action="take", snapshot="clean")
        await call("WriteFile", path="mess", content="oops\n")
        shown = await call("ReadChanges", snapshot="clean", patch=True)
        assert "+++ b/workspace/mess\n@@ -0,0 +1,1 @@\n+oops\n" in shown
        assert shown.endswith(" clean")
        previous = (await call("Snapshot", action="rollback", snapshot="clean")).split()[10]
        assert not box.succeeds("test -e mess")
        for theirs in (owners, previous):
            assert "Only the owner" in await call("Snapshot", action="delete", snapshot=theirs)
        assert "no snapshot" in await call("Snapshot", action="fork", snapshot=secret)
        assert "deleted" in await call("Snapshot", action="delete", snapshot="clean")
    made = ok(server.agent.post(f"{box.path}/fork"))
    assert (made["boxes"][0]["mounts"], made["boxes"][0]["allow"], len(made["left_out"])) == ([], [], 3)
    assert fork(box)[0].info["mounts"] == box.info["mounts"]
    refused(server.agent.post(f"{box.path}/rollback", json={"snapshot": owners, "keep": False}), 403, "forbidden")
    refused(server.agent.get(f"/v1/snapshots/{owners}/export"), 403, "forbidden")
    refused(server.agent.post("/v1/boxes", json={"snapshot": secret}), 404, "snapshot_not_found")
    other = Box(server, made["boxes"][0])
    bound = server.client(ok(server.owner.post("/v1/tokens", json={"box": other.id}))["token"])
    refused(bound.post("/v1/rollback", json={"snapshot": owners}), 404, "snapshot_not_found")
    refused(bound.post("/v1/fork"), 403, "forbidden")
    assert ok(bound.get("/v1/snapshots?all=true"))["snapshots"] == []
    ok(box.post("/control/take"))
    refused(server.agent.post(f"{box.path}/rollback", json={"snapshot": owners}), 409, "person_in_control")
