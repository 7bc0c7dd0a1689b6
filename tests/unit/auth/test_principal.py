import pytest

from deskbox.auth.principal import OWNER, Principal
from deskbox.base.errors import DeskboxError

from ..records import box_record

AGENT = Principal("agent", "agent")
ONE_BOX = Principal("box", "token", "id-mine", accounts=("outlook",))


@pytest.mark.parametrize(
    ("principal", "usable"),
    [(OWNER, ["mine", "other", "accounts"]), (AGENT, ["mine", "other"]), (ONE_BOX, ["mine"])],
)
def test_each_role_may_use_only_its_boxes(principal, usable):
    assert [name for name in ("mine", "other", "accounts") if principal.may_use(box_record(name))] == usable


def test_a_narrowed_owner_keeps_its_token_and_loses_its_powers():
    narrowed = OWNER.narrowed_to("id-mine")
    assert (narrowed.token_id, narrowed.may_use(box_record("other"))) == ("owner", False)
    with pytest.raises(DeskboxError, match="Only the owner can set a quota"):
        narrowed.require_owner("set a quota")


def test_only_a_box_token_is_confined_to_one_box():
    AGENT.require_all_boxes("create another")
    with pytest.raises(DeskboxError, match="cannot create another"):
        ONE_BOX.require_all_boxes("create another")


def test_a_token_may_use_only_the_accounts_that_it_was_granted():
    principals = (AGENT, ONE_BOX, Principal("box", "token", "id-mine", accounts=()))
    assert [each.may_use_account("outlook") for each in principals] == [True, True, False]
    with pytest.raises(DeskboxError, match="--account whatsapp"):
        ONE_BOX.require_account("whatsapp")
