import pytest

from deskbox.abilities.files.paths import Scope
from deskbox.base.errors import DeskboxError

OPEN = Scope(box=None, workspace="/workspace", root=None)
CONFINED = Scope(box=None, workspace="/workspace", root="/workspace")


@pytest.mark.parametrize(
    ("path", "absolute"),
    [
        (".", "/workspace"),
        ("a/./b/../c/", "/workspace/a/c"),
        ("~/a", "/workspace/~/a"),
        ("//workspace/a", "/workspace/a"),
    ],
)
def test_a_path_is_normalized_from_the_workspace(path, absolute):
    assert CONFINED.absolute(path) == absolute


@pytest.mark.parametrize(
    ("path", "absolute"), [("..", "/"), ("a/../../../etc", "/etc"), ("/workspace-other", "/workspace-other")]
)
def test_only_a_confined_scope_refuses_a_path_outside_the_workspace(path, absolute):
    assert OPEN.absolute(path) == absolute
    with pytest.raises(DeskboxError) as raised:
        CONFINED.absolute(path)
    assert raised.value.code == "outside_workspace"


def test_a_blank_path_is_refused():
    with pytest.raises(DeskboxError, match="path is required"):
        OPEN.absolute(" ")
