from argparse import ArgumentTypeError

import pytest

from deskbox.cli.arguments import key_value, positive_integer, positive_number


def test_a_value_may_be_empty_or_hold_an_equals_sign():
    assert (key_value("a="), key_value("a=b=c")) == (("a", ""), ("a", "b=c"))


def test_numbers_are_parsed():
    assert (positive_number(".5"), positive_integer("12")) == (0.5, 12)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (key_value, ["a", "=b", ""]),
        (positive_number, ["0", "-1", "nan", "inf", "1.2.3", ""]),
        (positive_integer, ["0", "1.5", "-1", ""]),
    ],
)
def test_invalid_values_are_rejected(parse, texts):
    for text in texts:
        with pytest.raises(ArgumentTypeError):
            parse(text)
