"""Which paths count as ignored."""

from deskbox.projects.git.ignored import ignored

from ...support.git import git


def test_ignored_paths_are_those_that_the_persons_git_ignores(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    project = tmp_path / "project"
    files = {
        "../.config/git/ignore": ".env.local\n",
        ".gitignore": "*.log\nbuild/\ndist/\nlogs/*\ngone/\n",
        "inner/.gitignore": "*.o\n",
        **dict.fromkeys(("kept.log", "dist/kept", "build/out", "logs/today"), ""),
    }
    project.mkdir()
    for path, text in files.items():
        (project / path).parent.mkdir(parents=True, exist_ok=True)
        (project / path).write_text(text)
    (project / "link").symlink_to("build")
    assert ignored(str(project), ["a.log"]) == set()
    git(project, "init", "-q")
    git(project / "inner", "init", "-q")
    git(project, "add", "-f", "kept.log", "dist/kept")
    git(project, "config", "core.fsmonitor", f"touch {tmp_path}/ran")
    yes = {".env.local", "a.log", ":(odd\n.log", "build/", "build/out", "gone/", "logs/today", "inner/a.o"}
    no = {"kept.log", "dist/", "logs/", "main.py", "inner/a.log", "link/a.log"}
    assert ignored(str(project), sorted(yes | no)) == yes
    assert not (tmp_path / "ran").exists()
