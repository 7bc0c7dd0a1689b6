from deskbox.abilities.shell.output import MARKER, Excerpt


def test_an_excerpt_says_how_much_is_left_out_and_how_to_get_it():
    assert Excerpt(b"ab", b"cd").text("Read on.") == "abcd"
    assert Excerpt(b"ab", b"cd", 7).text("Read on.") == f"ab\n{MARKER}\n[7 bytes left out. Read on.]\ncd"
