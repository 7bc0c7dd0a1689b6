import pytest

from deskbox.adapters.inspect_ai.interpolation import expand

VARIABLES = {"A": "a", "EMPTY": ""}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$A/${A}b/$UNSET/$$A", "a/ab//$A"),
        ("${EMPTY:-x},${EMPTY-x},${UNSET-x}", "x,,x"),
        ("${EMPTY:+x},${EMPTY+x},${UNSET+x}", ",x,"),
        ("${UNSET:-${A}}", "a"),
    ],
)
def test_references_expand_as_in_a_shell(text, expected):
    assert expand(text, VARIABLES) == expected


@pytest.mark.parametrize(("text", "message"), [("${EMPTY:?why}", "must be set. why"), ("${A#a}", "not supported")])
def test_a_required_variable_and_an_unknown_form_are_errors(text, message):
    with pytest.raises(ValueError, match=message):
        expand(text, VARIABLES)
