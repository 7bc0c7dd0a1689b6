"""Applying reviewed changes from the command line, and across crashes."""

# ruff: noqa: F811

import pytest

from ..support import fault_injection
from ..support.review import (
    OWNERLESS,
    WORK,
    apply_refusals,
    create_review_box,
    folder,  # noqa: F401
    listing,
)
from ..support.server import ok, refused
from ..support.snapshots import changes


def test_the_agent_works_freely_and_the_person_applies_it_bit_by_bit(new_server, folder):
    server = new_server("--review", env={"SANDBOX_ROOT": str(folder)}).start()
    box, before = server.default, listing(folder)
    box.output(f"{WORK}; touch $'caf\\xe9'; chmod 755 untouched")
    sleeper = box.start("echo up; exec sleep 600")
    assert listing(folder) == before
    assert "\n edited\n+more\n" in server.cli("diff", cwd=folder).stdout
    refused(server.agent.post("/v1/review/apply"), 403, "forbidden")
    assert "No change is waiting" in server.cli("apply", "misspelt", cwd=folder).stderr

    assert server.cli("apply", "../edited", "../new/deep/x", cwd=folder / "old").stdout == "4 applied, 0 refused\n"
    assert ((folder / "edited").read_text(), (folder / "removed").exists()) == ("edited\nmore\n", True)
    box.output("echo again >> edited")
    assert server.cli("apply").returncode == 0
    assert (listing(folder), server.cli("diff").stdout) == (box.output(OWNERLESS), "")
    assert ok(box.get(f"/processes/{sleeper['id']}"))["exit_code"] is None

    (folder / "edited").write_text("the person's\n")
    (folder / "removed").write_text("back\n")
    assert changes(box, "/review") == {}
    ok(box.post("/stop"))
    assert box.output("cat edited removed") == "the person's\nback"


@pytest.mark.parametrize("fault", ["crash", "full disk"])
def test_a_fault_at_any_step_of_an_apply_leaves_all_old_files_or_all_new(new_server, tmp_path, folder, fault):
    faults = fault_injection.FaultInjector(tmp_path, fault)
    server = new_server(env=faults.env).start()
    box = create_review_box(server, folder)
    for step in faults.each_step(server):
        before = listing(folder)
        box.output(
            f"echo {step} > edited; if [ -d turns ]; then rmdir turns; touch turns; else rm turns; mkdir turns; fi"
        )
        with faults.armed():
            box.post("/review/apply")
        changes(box, "/review")
        assert listing(folder) in (before, box.output(OWNERLESS))
        assert apply_refusals(box) == {}
        assert listing(folder) == box.output(OWNERLESS)
    assert step > 6
