import pytest

from deskbox.base.errors import DeskboxError
from deskbox.client.responses import parse_field


def test_a_field_is_returned_and_the_others_are_ignored():
    assert parse_field(str, "url", {"url": "http://a", "new": 1}) == "http://a"
    assert parse_field(bool, "closed", {"closed": False}) is False


@pytest.mark.parametrize("response", [{}, {"url": None}, {"url": 1}, ["url"], None])
def test_a_missing_or_mistyped_field_is_an_error_that_names_it(response):
    with pytest.raises(DeskboxError, match=r"not as expected \(url: ") as raised:
        parse_field(str, "url", response)
    assert raised.value.code == "internal"
