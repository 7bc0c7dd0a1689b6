import pytest

from deskbox.client.encoding import STDIN_CHUNK_BYTES, command_fields


@pytest.mark.parametrize(
    ("stdin", "keep_open", "sent", "stays_open"),
    [
        (None, False, None, False),
        (None, True, None, True),
        ("hi", False, "aGk=", False),
        (b"", False, "", False),
        ("hi", True, None, True),
        pytest.param(bytes(STDIN_CHUNK_BYTES), False, None, True, id="long"),
        ([b"hi"], False, None, True),
    ],
)
def test_only_short_and_final_input_travels_with_a_command(stdin, keep_open, sent, stays_open):
    fields = command_fields("cat", stdin, keep_open, None, {})
    assert (fields.get("stdin"), fields["keep_stdin_open"]) == (sent, stays_open)


def test_a_misspelt_option_is_refused():
    with pytest.raises(TypeError, match="'usr'"):
        command_fields("id", None, False, None, {"usr": "nobody"})
