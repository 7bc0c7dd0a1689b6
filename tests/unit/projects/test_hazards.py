import pytest

from deskbox.projects.protection.hazards import hazard_of


@pytest.mark.parametrize(
    "path",
    [
        ".git/hooks/pre-commit",
        "vendor/lib/.git/config",
        ".GIT/Hooks/post-merge",
        "bare/HEAD",
        ".envrc",
        ".vscode/tasks.json",
        ".venv/lib/site-packages/extra.pth",
        ".mcp.json",
    ],
)
def test_files_that_run_by_themselves(path):
    assert hazard_of(path, None).runs_automatically


@pytest.mark.parametrize("path", ["Makefile", "web/package.json", ".github/workflows/ci.yml", ".npmrc"])
def test_files_that_run_when_the_person_builds(path):
    assert not hazard_of(path, None).runs_automatically


@pytest.mark.parametrize("path", ["src/main.py", ".git/hooks/pre-commit.sample", ".git/HEAD", "my.envrc", ".envrc\n"])
def test_ordinary_files_are_no_hazard(path):
    assert hazard_of(path, None) is None


@pytest.mark.parametrize(
    ("path", "target"),
    [("a", "/etc"), ("a/b", "../../c"), ("a/b", "c/../d"), (".git/refs", "other"), (".vscode", "other")],
)
def test_symlinks_that_escape_or_stand_in_for_a_hazard(path, target):
    assert hazard_of(path, target).runs_automatically


@pytest.mark.parametrize("target", ["c", "../c", "./c/d"])
def test_a_symlink_within_the_directory_is_no_hazard(target):
    assert hazard_of("a/b", target) is None
