import pytest

from deskbox.base import jsonc


def test_comments_and_trailing_commas_are_ignored_outside_strings():
    text = '// top\r\n{"url": "http://a/*b*/,]", /* "x": 1, */ "list": [1, 2, /* last */ ], "q": "\\"//", // end\n}'
    assert jsonc.loads(text) == {"url": "http://a/*b*/,]", "list": [1, 2], "q": '"//'}


@pytest.mark.parametrize(
    ("text", "reason"), [('/* a\nb */\n{"a": nope}', "line 3"), ("[" * 100_000, "too deeply")], ids=["line", "depth"]
)
def test_an_error_says_what_is_wrong_in_the_original_text(text, reason):
    with pytest.raises(ValueError, match=reason):
        jsonc.loads(text)
