import dataclasses

import pytest

from deskbox.auth.principal import OWNER, Principal
from deskbox.base.errors import DeskboxError
from deskbox.state.spec import BoxSpec

from ..records import box_record

AGENT = Principal("agent", "agent")
ONE_BOX = Principal("box", "token", "id-mine", accounts=("outlook",))
BOXES = [
    *(box_record(name) for name in ("default", "mine", "private")),
    dataclasses.replace(box_record("shared"), spec=BoxSpec(shared=True)),
    dataclasses.replace(box_record("agents"), token_id="agent"),
    dataclasses.replace(box_record("accounts"), spec=BoxSpec(shared=True)),
]


@pytest.mark.parametrize(
    ("principal", "usable"),
    [
        (OWNER, "default mine private shared agents accounts"),
        (OWNER.as_agent(), "default mine private shared agents"),
        (OWNER.as_agent().narrowed_to("id-private"), "private"),
        (AGENT, "default shared agents"),
        (Principal("agent", "intern"), "default shared"),
        (AGENT.narrowed_to("id-private"), ""),
        (ONE_BOX, "mine"),
        (Principal("box", "agent.child", "id-agents"), "agents"),
        (Principal("box", "agent.child", "id-private"), ""),
        (Principal("box", "token", "id-accounts"), ""),
    ],
)
def test_each_principal_may_use_only_its_boxes(principal, usable):
    assert [box.name for box in BOXES if principal.may_use(box)] == usable.split()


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
