"""The timeline, changes and network tabs, in real Chromium."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from ..support.dashboard import PHONE, Person, chromium
from ..support.server import Box, Server, ok
from ..support.terminals import Terminal

pytestmark = pytest.mark.xdist_group("oversight views")

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def person(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("oversight"), "--network=none").start()
    try:
        with chromium() as browser:
            someone = Person(browser, server)
            someone.sign_in()
            yield someone
    finally:
        server.close()
    assert (someone.faults, "Traceback" in server.log) == ([], False), server.log


def test_a_person_follows_a_box_undoes_its_work_and_applies_only_what_they_saw(person, tmp_path):
    page, server = person.page, person.server
    for name in ("edited", "both", "raced"):
        (tmp_path / name).write_text("old\n")
    box = server.create(name="work", mounts=[{"source": str(tmp_path), "target": "/w", "review": True}], workspace="/w")
    person.go("/boxes/work/changes")
    person.button("Take a snapshot").click()
    person.confirm("Take")
    expect(page.locator(".snapshots tbody tr")).to_have_count(1)
    page.keyboard.press("8")
    rows = page.locator(".events li")
    expect(rows.first).to_contain_text("took snapshot")
    box.run(f"touch mess; exit 7 # {MARKUP}")
    expect(rows.first).to_contain_text(f"$ touch mess; exit 7 # {MARKUP}exit 7")
    Terminal(box).send("echo replayed $((6*7))\n")
    page.get_by_role("navigation", name="Kinds").get_by_role("link", name="terminal").click()
    expect(rows).to_have_count(2)
    page.get_by_role("link", name="Replay").first.click()
    expect(person.terminal).to_contain_text("replayed 42")
    person.go("/boxes/work/timeline")
    person.button("Roll back to here").click()
    person.confirm("Roll back")
    expect(page.locator(".events")).to_contain_text("rolled back to")
    assert not box.succeeds("ls mess")

    box.output(f"echo '{MARKUP}' | tee edited both raced unwanted .envrc")
    (tmp_path / "both").write_text("mine\n")
    page.keyboard.press("9")
    expect(page.locator(".patch .added").first).to_have_text(f"+{MARKUP}")
    expect(page.locator(".changes li", has_text="both")).to_contain_text("also changed on this machine")
    expect(page.locator(".changes li", has_text=".envrc").locator(".caution")).to_be_visible()
    box.output("echo unseen > raced")
    page.get_by_label("/w/unwanted").uncheck()
    person.button("Apply").click()
    page.get_by_label("Overwrite").check()
    person.confirm("Apply")
    expect(page.get_by_role("dialog").last).to_contain_text("changed it since you looked")
    person.confirm("Close")
    written = {path.name: path.read_text().strip() for path in tmp_path.iterdir()}
    assert (written.pop("raced"), "unwanted" in written) == ("old", False)
    assert written.items() >= {("edited", MARKUP), ("both", MARKUP)}
    page.get_by_label("/w/raced").uncheck()
    person.button("Discard").click()
    person.confirm("Discard")
    expect(page.locator(".changes li")).to_have_count(1)
    assert box.output("ls") == "both\nedited\nraced"

    page.get_by_role("link", name="Snapshots").click()
    page.get_by_role("link", name="Before a discard").click()
    expect(page.locator(".changes li", has_text="unwanted").locator(".badge")).to_have_text("deleted")
    page.go_back()
    person.button("Fork Before a discard").click()
    person.confirm("Fork")
    expect(page.locator("aside .boxes a")).to_have_count(3)
    person.button("Delete Before a discard").click()
    person.confirm("Delete")
    expect(page.locator(".snapshots tbody tr")).to_have_count(2)

    page.get_by_role("button", name="Delete", exact=True).click()
    person.confirm("Delete")
    page.get_by_label("Also delete the changes that were not applied").check()
    person.confirm("Cancel")
    ok(box.request("DELETE", params={"discard": True}))
    page.get_by_role("link", name="Find its timeline").click()
    page.get_by_role("link", name="work deleted").click()
    expect(rows.first).to_contain_text("deleted")
    with page.expect_download() as saving:
        person.button("Export").click()
    assert json.loads(Path(saving.value.path()).read_text().splitlines()[0])["facts"]["action"] == "create"


def test_a_person_unfolds_a_generated_tree_and_pages_through_it(person, tmp_path):
    page = person.page
    box = person.server.create(mounts=[{"source": str(tmp_path), "target": "/w", "review": True}], workspace="/w")
    box.output(r"mkdir node_modules; touch node_modules/{1..1001}; printf '\0' > image")
    person.go(f"/boxes/{box.name}/changes")
    rows = page.locator(".changes li")
    expect(rows.first).to_contain_text("Binary content: 0 bytes before, 1 now")
    expect(rows.last).to_contain_text("Generated, 1001 added.")
    page.get_by_role("link", name="List them").click()
    expect(rows).to_have_count(1000)
    page.get_by_role("link", name="Next page").click()
    expect(rows).to_have_count(2)
    page.get_by_role("button", name="Delete", exact=True).click()
    person.confirm("Delete")
    page.get_by_label("Also delete the changes that were not applied").check()
    person.confirm("Cancel")
    ok(box.request("DELETE", params={"discard": True}))


def test_on_a_phone_a_person_makes_an_allowlist_allows_a_denial_and_adds_a_secret(person):
    page, server = person.page, person.server
    person.go("/")
    page.set_viewport_size(PHONE["viewport"])
    person.button("New box").click()
    page.get_by_label("Network").select_option("allowlist")
    page.get_by_label("Allow", exact=True).fill("one.test two.test")
    person.confirm("Create")
    page.get_by_role("link", name="Network").click()
    expect(page.locator(".tabs a").first).to_be_in_viewport(ratio=1)
    expect(page.locator(".tabs a").last).to_be_in_viewport(ratio=1)
    box = Box(server, ok(server.owner.get("/v1/boxes"))["boxes"][-1])
    assert not box.succeeds("getent hosts denied.test")
    page.get_by_role("button", name="Allow public:denied.test").click()
    expect(page.get_by_text("Nothing has been denied.")).to_be_visible()
    person.button("Remove one.test").click()
    expect(person.button("Remove one.test")).to_have_count(0)
    assert ok(box.get("/network"))["allow"] == ["two.test", "public:denied.test"]

    person.button("Add a secret").click()
    for label, text in (("Name", "forge"), ("Value", "a-long-enough-token"), ("Hosts", "two.test")):
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
    person.confirm("Add")
    expect(page.get_by_text(f"for two.test · as FORGE · in {box.name}")).to_be_visible()
    person.button("Remove forge").click()
    person.confirm("Remove")
    expect(person.button("Remove forge")).to_have_count(0)
    assert ok(server.owner.get("/v1/secrets"))["secrets"] == []
    page.get_by_label("Mode").select_option("none")
    expect(page.get_by_text("No connections at all.")).to_be_visible()
    page.get_by_role("link", name="Timeline", exact=True).click()
    expect(page.locator(".events .refused")).to_contain_text("was denied denied.test")
