import shutil

from deskbox.egress.worker_client import code_digest


def test_the_digest_changes_when_the_workers_source_is_edited_or_moved(tmp_path):
    package = tmp_path / "first"
    source = package / "egress/worker/proxy.py"
    source.parent.mkdir(parents=True)
    source.write_text("one")
    before = code_digest(package)

    (package / "unrelated.py").write_text("one")
    assert code_digest(package) == before
    assert code_digest(shutil.copytree(package, tmp_path / "second")) != before
    source.write_text("two")
    assert code_digest(package) != before
