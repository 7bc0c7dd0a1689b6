"""A box's private copy of a folder. The tests write to the copy as a box would."""

import os
import random
import shutil
import subprocess

import pytest

from deskbox.base.errors import DeskboxError
from deskbox.projects.files import watch
from deskbox.projects.files.folder import stamp_of
from deskbox.projects.private import merger, pair
from deskbox.projects.private.copy import PrivateCopy
from deskbox.projects.protection.protections import Protections
from deskbox.runtimes.snapshots import SpaceGuard

from ...support.review import folder, listing  # noqa: F401

# ruff: noqa: F811

KEY = "sk-test-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"


class Bed:
    def __init__(self, source, state, hide=(), share=(), is_whole=True, follows=True):
        self.source, self.state, self.kind = source, state, {"is_whole": is_whole, "follows": follows}
        self.open(hide, share)

    def open(self, hide=(), share=()):
        rules = {"hide": hide, "share": share, "is_live": not self.kind["is_whole"], "writable_git": False}
        (self.state / "rules").mkdir(parents=True, exist_ok=True)
        self.protections = Protections(str(self.source), self.state / "rules", lambda: None, **rules)
        self.copy = PrivateCopy(str(self.source), self.state / "copy", lambda: None, self.protections, **self.kind)
        self.root = self.copy.root
        self.sync()

    def close(self):
        self.copy.close()
        self.protections.close()

    def reopen(self, **rules):
        self.close()
        self.open(**rules)

    def sync(self):
        if self.protections.has_changes:
            self.protections.update(by_box=False)
        if self.copy.has_changes:
            self.copy.refresh()

    def box(self, script):
        return sh(self.root, script)

    def person(self, script):
        sh(self.source, script)
        self.sync()

    def conflicts(self):
        return {change.path: change.changed_on_host for change in self.copy.pending()}

    def versions(self, *under):
        return {change.path: change.version for change in self.copy.pending(under)}

    def apply(self, *under, overwrite=False):
        return self.copy.apply(self.versions(*under), overwrite=overwrite)


def sh(where, script):
    return subprocess.check_output(["sh", "-ec", script], cwd=where, text=True).strip()


@pytest.fixture
def new_bed(folder, tmp_path):
    beds = []

    def create(name=None, **options):
        beds.append(Bed(folder, tmp_path / (name or f"box{len(beds)}"), **options))
        return beds[-1]

    yield create
    for bed in beds:
        bed.close()


def test_the_copy_is_faithful_and_leaves_out_the_persons_git(new_bed, folder):
    sh(folder, "git init -q .; mkdir -p node_modules/a/b; echo 1 > node_modules/a/b/c; ln edited twin; ln -s /etc link")
    sh(
        folder,
        "truncate -s 10G sparse; echo end >> sparse; touch -d 2001-01-01 removed; chmod 4750 turns; chmod 555 old",
    )
    os.setxattr(folder / "untouched", "user.tag", b"1")
    bed = new_bed()
    assert bed.box("ls -A .git; cat node_modules/a/b/c; readlink link; tail -c 4 sparse") == "1\n/etc\nend"
    assert bed.box("stat -c %a turns old; date -r removed +%Y").split() == ["750", "555", "2001"]
    assert (bed.root / "sparse").stat().st_blocks < 1000
    assert (bed.root / "twin").samefile(bed.root / "edited")
    assert os.getxattr(bed.root / "untouched", "user.tag") == b"1"
    bed.box("echo own > .git/HEAD")
    assert (bed.conflicts(), bed.copy.has_changes) == ({}, False)


def test_the_persons_edits_flow_in_unless_the_box_changed_the_path(new_bed):
    bed = new_bed()
    bed.box("touch untouched; echo box > edited; echo same > turns; cp removed x; mv x removed")
    bed.person("echo person | tee untouched edited new; echo same > turns; rm -r removed; mv old moved; ln new twin")
    assert bed.box("cat untouched edited new moved/deep/file; test ! -e removed -a ! -e old").split() == [
        *("person", "box", "person", "old/deep/file")
    ]
    assert bed.conflicts() == {"edited": True}
    bed.box("echo edited > edited")
    bed.sync()
    assert (bed.box("cat edited"), bed.conflicts()) == ("person", {})
    bed.person("ln untouched third; echo more >> twin; echo deep > moved/deep/file")
    assert bed.box("test third -ef untouched; cat new moved/deep/file") == "person\nmore\ndeep"


@pytest.mark.parametrize("base_is_in", ["kept", "git"])
def test_edits_to_different_lines_are_merged_in_the_boxs_copy(new_bed, folder, monkeypatch, base_is_in):
    sh(folder, "seq 9 > old/text")
    if base_is_in == "git":
        sh(folder, "git init -q .; git add .")
        monkeypatch.setattr(merger, "_MAX_KEPT_FILES", 0)
    bed = new_bed()
    bed.box("echo box >> old/text; chmod +x old/text")
    for line in (1, 4):
        bed.person(f"sed -i s/{line}/person/ old/text")
    assert bed.box("test -x old/text; cat old/text") == (folder / "old/text").read_text() + "box"
    assert (bed.conflicts(), bed.apply()) == ({"old/text": False}, {})
    bed.box("sed -i s/6/box/ old/text")
    bed.person("sed -i s/6/person/ old/text")
    assert (bed.conflicts(), bed.box("grep -c box old/text")) == ({"old/text": True}, "2")


def test_overwrite_and_discard_act_only_on_the_versions_that_were_shown(new_bed, folder):
    bed = new_bed()
    bed.box("echo box | tee edited removed turns")
    bed.person("echo first | tee edited removed")
    seen = bed.versions()
    bed.person("echo second > edited")
    bed.box("cp -p turns x; echo BOX > turns; touch -r x turns; rm x")
    assert bed.copy.apply(seen, overwrite=True) == {"edited": "changed_on_host_again", "turns": "changed_in_box"}
    assert sh(folder, "cat edited removed turns").split() == ["second", "box", "turns"]
    assert bed.copy.discard({path: seen[path] for path in ("edited", "turns")}) == {"turns": "changed_in_box"}
    assert bed.box("cat edited turns").split() == ["second", "BOX"]


def test_content_is_shown_only_in_the_version_that_was_listed(new_bed):
    bed = new_bed()
    bed.box("echo evil > edited")
    (change,) = bed.copy.pending()
    assert (change.old.read(), change.new.read()) == (b"edited\n", b"evil\n")
    bed.box("echo fine > edited")
    with pytest.raises(OSError, match="changed while"):
        change.new.read()


def test_apply_keeps_attributes_and_hard_links(new_bed, folder, tmp_path):
    sh(
        folder,
        "ln edited ../outside; ln removed parted; mkdir node_modules; echo 1 > ../store; ln ../store node_modules/m",
    )
    os.setxattr(folder / "turns", "user.persons", b"1")
    bed = new_bed()
    bed.box(
        "sed -i s/e/E/ edited removed; echo 2 | tee node_modules/m x; mv x turns; ln untouched alias; ln turns twin"
    )
    os.setxattr(bed.root / "turns", "user.boxs", b"2")
    assert (bed.apply(), bed.conflicts()) == ({}, {})
    assert sh(folder, "cat ../outside removed parted ../store").split() == ["Edited", "rEmoved", "removed", "1"]
    sh(folder, "test alias -ef untouched -a twin -ef turns")
    assert sorted(os.listxattr(folder / "turns")) == ["user.boxs", "user.persons"]
    assert listing(folder) == listing(bed.root)


def test_applying_one_name_of_a_file_does_not_change_the_others(new_bed, folder):
    sh(folder, "ln edited .envrc")
    bed = new_bed()
    bed.box("echo box > edited")
    assert (bed.apply("edited"), bed.conflicts()) == ({}, {".envrc": False})
    assert (folder / ".envrc").read_text() == "edited\n"
    assert bed.apply() == {}
    sh(folder, "test edited -ef .envrc")


def test_a_secret_never_reaches_the_copy_and_keeps_its_value_through_apply(new_bed, folder):
    sh(folder, f"echo API_KEY={KEY} > .env; mkdir private; echo {KEY} > private/notes")
    bed = new_bed(hide=["private"])
    sh(folder, f"echo API_KEY={KEY} > old/.env; mkdir -p clone/.git; echo {KEY} > clone/.git/config")
    bed.copy.refresh()  # before the protections have looked
    assert bed.box(f"grep -rl {KEY} . || true; ls private; grep -c API_KEY= .env old/.env") == ".env:1\nold/.env:1"
    bed.sync()
    bed.box("echo PORT=1 >> .env; echo box > private/notes")
    (change,) = bed.copy.pending()
    assert KEY.encode() not in change.old.read() + change.new.read()
    assert (bed.apply(), bed.conflicts()) == ({}, {})
    assert (folder / ".env").read_text() == f"API_KEY={KEY}\nPORT=1\n"
    for line, is_shown in ((f"TOKEN={KEY}", False), ("TOKEN=$(./collect)", True)):
        (bed.root / ".env").write_text(f"{line}\n")
        assert (line.encode() in bed.copy.pending()[0].new.read()) == is_shown
    assert bed.copy.discard(bed.versions()) == {}
    bed.reopen(hide=["old"], share=["/.env"])
    assert bed.box("ls -A old; cat .env") == f"API_KEY={KEY}\nPORT=1"
    assert bed.conflicts() == {"private/notes": True}


def test_a_credential_that_is_added_after_a_file_was_judged_does_not_reach_the_copy(new_bed, folder):
    sh(folder, "echo export PORT=1 > .envrc")
    bed = new_bed(is_whole=False)
    sh(folder, f"echo export API_KEY={KEY} >> .envrc")
    bed.copy.refresh()  # before the protections have looked
    assert bed.box("cat .envrc") == "export PORT=1\nexport API_KEY=deskbox-hidden-API_KEY"


def test_a_certificate_bundle_that_the_box_installs_is_no_secret(new_bed):
    protections = new_bed().protections
    assert protections.is_secret("deploy/server.pem")
    assert not protections.is_secret(".venv/lib/python3.11/site-packages/certifi/cacert.pem")


def test_guarded_paths_keep_their_inodes_and_their_pending_changes(new_bed, folder):
    sh(folder, "echo one > old/.envrc; mkdir .vscode; echo 1 > .vscode/tasks.json")
    bed = new_bed(is_whole=False)
    assert bed.box("find . -type f | sort") == "./.vscode/tasks.json\n./old/.envrc"
    with (bed.root / "old/.envrc").open() as mounted:
        inode = (bed.root / ".vscode").stat().st_ino
        bed.person("echo two > x; mv x old/.envrc; rm -r .vscode; mkdir .vscode; echo 2 > .vscode/settings.json")
        assert (mounted.read(), (bed.root / ".vscode").stat().st_ino) == ("two\n", inode)
    bed.person("echo more >> edited; echo new > .envrc")
    assert not bed.copy.has_changes
    bed.box("echo box | tee old/.envrc .vscode/launch.json")
    assert bed.conflicts() == {"old/.envrc": False, ".vscode/launch.json": False}
    bed.person("rm old/.envrc .envrc")
    bed.reopen()
    assert bed.conflicts() == {"old/.envrc": True, ".vscode/launch.json": False}
    assert bed.apply(overwrite=True) == {}
    assert sh(folder, "cat old/.envrc .vscode/*").split() == ["box", "box", "2"]


def test_saved_changes_come_back_with_their_base_also_in_another_copy(new_bed, tmp_path):
    bed = new_bed()
    bed.box("echo box > edited; rm -r old turns; mkdir turns; echo in > turns/in; ln -s edited link; ln turns/in twin")
    worked = listing(bed.root)
    assert bed.copy.save(tmp_path / "first", None) > 0
    assert bed.copy.save(tmp_path / "second", tmp_path / "first") == 0
    shutil.rmtree(tmp_path / "first")
    bed.box("echo later | tee edited untouched")
    since = {each.path: each.old.read() for each in bed.copy.changes_since(tmp_path / "second")}
    assert since == {"edited": b"box\n", "untouched": b"untouched\n"}
    bed.copy.restore(None)
    assert listing(bed.root) == listing(bed.source)
    bed.person("echo person > edited")
    for each in (bed, new_bed(follows=False)):
        each.copy.restore(tmp_path / "second")
        assert listing(each.root) == worked
        assert [path for path, is_conflict in each.conflicts().items() if is_conflict] == ["edited"]
        each.box("test twin -ef turns/in")


def test_nothing_flows_into_a_copy_that_does_not_follow(new_bed):
    bed = new_bed(follows=False)
    before = listing(bed.root)
    bed.person("echo person | tee edited new; rm removed")
    bed.reopen()
    assert (bed.conflicts(), listing(bed.root)) == ({}, before)
    bed.box("echo box | tee edited turns")
    assert bed.conflicts() == {"edited": True, "turns": False}


def test_changes_in_another_form_are_adopted(new_bed, folder, tmp_path):
    stamps = {str(path.relative_to(folder)): stamp_of(path.stat()) for path in folder.rglob("*")}
    sh(tmp_path, "mkdir files; echo box | tee files/edited files/turns files/new; echo person > folder/turns")
    bed = new_bed()
    bed.copy.adopt(tmp_path / "files", ["old/deep"], stamps)
    assert bed.conflicts() == dict.fromkeys(("edited", "new", "old/deep", "old/deep/file"), False) | {"turns": True}


def test_a_first_copy_that_runs_out_of_space_says_so_and_goes_on_later(new_bed, folder, monkeypatch, tmp_path):
    def reserve(guard, size):
        guard.used_bytes += 1
        if guard.used_bytes > 2:
            raise OSError(28, "full")

    monkeypatch.setattr(SpaceGuard, "reserve", reserve)
    monkeypatch.setattr(pair, "_BATCH_FILES", 1)
    with pytest.raises(DeskboxError, match="no room for the box's copy"):
        new_bed("box")
    monkeypatch.undo()
    copied = (tmp_path / "box/copy/files/edited").stat()
    bed = new_bed("box")
    assert (listing(bed.root), (bed.root / "edited").stat().st_ino) == (listing(folder), copied.st_ino)


def test_what_cannot_be_read_is_named_and_never_taken_for_deleted(new_bed, folder):
    if os.geteuid() == 0:  # root can read it all, but the box of the folder's owner must not
        sh(folder, "chown -R 1234:1234 .; chown 0:0 edited old/deep")
    sh(folder, "chmod 0 edited old/deep")
    bed = new_bed()
    assert bed.box("cat edited old/deep/file old/other 2> /dev/null || true") == "old/other"
    named = [phrase.partition(",")[0] for phrase in bed.copy.left_out()]
    assert [*named, *bed.protections.guarded] == ["edited", "old/deep"]  # a folder that nobody can look in is hidden
    assert bed.conflicts() == {}
    bed.box("echo box > new; chmod 0 new old")
    assert bed.conflicts() == {"new": False, "old": False}
    assert bed.apply("new") == ({} if os.geteuid() == 0 else {"new": "unreadable"})
    bed.box("chmod 755 old old/deep")
    sh(folder, "chmod 755 old/deep")


def change_at_random(top, chance, own):
    path = top.joinpath(*chance.choices("abc", k=chance.randint(1, 3)))
    if any(parent.is_symlink() or parent.is_file() for parent in path.parents):
        return
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    write = lambda: path.write_text(chance.choice(["1", "2", own]))  # noqa: E731
    chance.choice([write, write, write, path.mkdir, lambda: path.symlink_to("nowhere"), lambda: None])()


def content(top):
    return {
        path.relative_to(top): "link" if path.is_symlink() else path.is_dir() or path.read_text()
        for path in top.rglob("*")
    }


@pytest.mark.parametrize("seed", range(2))
def test_after_any_work_the_pending_changes_are_the_whole_difference(new_bed, folder, tmp_path, monkeypatch, seed):
    if seed % 2:  # as on macOS, where nothing can be watched
        monkeypatch.setattr(watch, "file_system_of", lambda fd: min(watch._SHARED_FILE_SYSTEMS))
    chance, bed = random.Random(seed), new_bed()
    for turn in range(20):
        for _ in range(chance.randint(1, 6)):
            top = chance.choice([folder, bed.root])
            change_at_random(top, chance, f"{top} {turn}")
            work = {each for each in content(bed.root).items() if each[1] == f"{bed.root} {turn}"}
            chance.choice([bed.sync, bed.sync, lambda: None, lambda: None, bed.conflicts])()
            assert work <= content(bed.root).items()
        if chance.random() < 0.1:
            bed.reopen()
        pending, person, box = bed.conflicts(), content(folder), content(bed.root)
        assert set(pending) == {str(path) for path in person | box if person.get(path) != box.get(path)}
        bed.copy.save(tmp_path / str(turn), None)
        action = chance.choice(["apply", "overwrite", "discard", "restore", "wait"])
        if action == "apply":
            bed.apply()
            assert all(content(folder).get(path) == person[path] for path in person if pending.get(str(path)))
        elif action == "overwrite":
            assert (bed.apply(overwrite=True), content(folder), bed.conflicts()) == ({}, box, {})
        elif action == "discard":
            assert (bed.copy.discard(bed.versions()), content(bed.root), bed.conflicts()) == ({}, person, {})
            bed.copy.restore(tmp_path / str(turn))
            assert (content(bed.root), bed.conflicts()) == (box, pending)
        elif action == "restore":
            bed.copy.restore(tmp_path / str(chance.randint(0, turn)))
