import pytest

from deskbox.projects.reading_commands import only_reads


@pytest.mark.parametrize(
    "script",
    ["ls -la", "git log --oneline | head -5", "cd src && rg 'def main' 2>/dev/null", "find . -name '*.py' | wc -l"],
)
def test_looking_around_only_reads(script):
    assert only_reads(script)


@pytest.mark.parametrize(
    "script",
    [
        *("", "rm x", "ls; rm x", "ls & rm x", "ls\nrm x", "ls |& tee x", "echo x > y", "cat $(rm x)", "cat `rm x`"),
        *("find . -delete", "find . -exec rm", "git clean -fdx", "git -c core.pager=rm log", "git diff --output=x"),
        *("rg --pre rm x", "X=1 ls", "./ls", "ls 'open", "ls 2>/dev/null.txt", "ls # it's\nrm x"),
    ],
)
def test_anything_in_doubt_may_write(script):
    assert not only_reads(script)
