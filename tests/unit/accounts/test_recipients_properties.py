"""Whom a number or a name means, and whom a rule admits."""

import phonenumbers
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskbox.accounts.models import Draft, Recipient
from deskbox.accounts.recipients import phone_number, pick
from deskbox.accounts.rules import Rules
from deskbox.base.errors import DeskboxError
from deskbox.base.settings import Settings

LONDON, WASHINGTON = "+442079460958", "+12025550123"
CHATS = [
    Recipient(id="1", name="Ana Lima", address=LONDON),
    Recipient(id="2", name="Ana"),
    Recipient(id="3", name="Ben"),
    Recipient(id="4", name="ben\u200e"),
    Recipient(id="5", name=WASHINGTON, is_group=True),
    Recipient(id="6", name="Zoë O\u2019Neil"),
    Recipient(id="7726", name="Cleo"),
    Recipient(id="8", name="Carrier", address="7726"),
]


def outcome(work):
    try:
        return work()
    except DeskboxError as error:
        return error.code


def test_numbers_as_people_type_them():
    table = [
        ("+44 (0)20 7946 0958", None, LONDON),
        ("0044 20 7946 0958", None, LONDON),
        ("tel:+44-20-7946-0958", "US", LONDON),
        ("\u202a+44\u00a020\u20117946\u20110958\u202c", None, LONDON),
        ("+٤٤٢٠٧٩٤٦٠٩٥٨", None, LONDON),
        ("020 7946 0958", "gb", LONDON),
        ("442079460958", "GB", LONDON),
        ("011 44 20 7946 0958", "US", LONDON),
        ("442079460958", "US", LONDON),
        ("(202) 555-0123", "US", WASHINGTON),
        ("1.202.555.0123", "US", WASHINGTON),
        ("202 555 0123", None, "invalid_request"),
        ("555 0123", "US", "invalid_request"),
        ("+1 202 555 012", None, "invalid_request"),
        ("+1 202 555 0123 / 0124", None, "invalid_request"),
        ("+999 1234567", None, "invalid_request"),
        ("6581234567", "US", "ambiguous_recipient"),
        ("1-800-FLOWERS", "US", None),
        ("72166", "US", None),
    ]
    assert [(typed, region, outcome(lambda: phone_number(typed, region))) for typed, region, _ in table] == table  # noqa: B023


@given(st.sampled_from(sorted(phonenumbers.SUPPORTED_REGIONS)), st.sampled_from(range(4)))
def test_a_written_number_is_itself_or_refused_and_never_another(region, style):
    number = phonenumbers.example_number(region)
    whole, typed = phonenumbers.format_number(number, 0), phonenumbers.format_number(number, style)
    read = outcome(lambda: phone_number(typed, region))
    assert read == whole or read in (None, "ambiguous_recipient", "invalid_request")
    assert read == whole or "+" not in typed or len(whole) < 8


@given(st.text("+0123456789 ()-./tel:\u200e²٣", max_size=24), st.sampled_from([None, "US", "GB", "IT"]))
def test_any_typing_gives_a_settled_number_or_a_refusal(typed, region):
    read = outcome(lambda: phone_number(typed, region))
    assert read in (None, "ambiguous_recipient", "invalid_request") or phone_number(read, None) == read


def test_a_name_must_be_whole_and_alone_to_be_sent_to():
    table = [
        ("ana", "2", "2"),
        ("ANA  LIMA", "1", "1"),
        ("lima", "ambiguous_recipient", "1"),
        ("Ben", "ambiguous_recipient", "ambiguous_recipient"),
        ("4", "4", "4"),
        ("7726", "ambiguous_recipient", "7726"),
        (LONDON, "1", "1"),
        (WASHINGTON, "chat_not_found", "chat_not_found"),
        ("zoe\u0308 o'neil", "6", "6"),
        (" \u200e", "invalid_request", "invalid_request"),
    ]
    for wanted, *expected in table:
        found = [outcome(lambda: pick(wanted, CHATS, to_send=to_send).id) for to_send in (True, False)]  # noqa: B023
        assert found == expected, wanted


@pytest.mark.parametrize(
    ("rule", "admitted", "others"),
    [
        ("*@example.com", {"address": "Ana@Example.com"}, [{"address": "a@notexample.com"}, {"name": "a@example.com"}]),
        ("+44 20 7946 0958", {"address": LONDON}, [{"name": LONDON}, {"address": LONDON, "is_group": True}]),
        ("name=Ana", {"name": "ana"}, [{"name": "Ana Lima"}]),
        ("g1", {"id": "g1", "is_group": True}, [{"id": "g1", "name": "g1"}, {"name": "g1"}]),
    ],
)
def test_a_rule_admits_nobody_who_only_looks_the_part(rule, admitted, others):
    rules, good = Rules(Settings(allowed_recipients=(f"outlook:{rule}",))), Recipient(**{"id": "x"} | admitted)
    rules.require_allowed("outlook", Draft(to=[good], text=""))
    for other in others:
        with pytest.raises(DeskboxError, match="may not send"):
            rules.require_allowed("outlook", Draft(to=[good], cc=[Recipient(**{"id": "x"} | other)], text=""))
