"""The signed keys in previews' links and cookies."""

from types import SimpleNamespace

import pytest

from deskbox.api.previews.keys import Grant, Keys, Target
from deskbox.base.errors import DeskboxError

GRANT = Grant(Target("3000", "0123456789ab"), "agent", 200, 300)


@pytest.fixture
def boxes(tmp_path):
    return SimpleNamespace(
        settings=SimpleNamespace(home=tmp_path),
        clock=SimpleNamespace(now=lambda: 100),
        tokens=SimpleNamespace(standing={"agent": "secret"}, is_valid=lambda token_id: True),
    )


@pytest.mark.parametrize(
    ("part", "name", "value", "message"),
    [
        ("clock", "now", lambda: 200, "expired"),
        ("tokens", "is_valid", lambda token_id: False, "revoked"),
        ("tokens", "standing", {"agent": "replaced"}, "revoked"),
    ],
)
def test_a_key_that_has_worked_stops_when_it_expires_or_its_token_ends(boxes, part, name, value, message):
    keys = Keys(boxes)
    key = keys.issue(GRANT, "link")
    assert keys.verify(key, "link") == GRANT
    setattr(getattr(boxes, part), name, value)
    with pytest.raises(DeskboxError, match=message):
        keys.verify(key, "link")


def test_a_key_works_only_for_its_own_purpose_and_port(boxes):
    keys = Keys(boxes)
    key = keys.issue(GRANT, "link")
    with pytest.raises(DeskboxError, match="incomplete"):
        keys.verify(key, "cookie")
    with pytest.raises(DeskboxError, match="incomplete"):
        keys.verify(key.replace("3000", "3001", 1), "link")
