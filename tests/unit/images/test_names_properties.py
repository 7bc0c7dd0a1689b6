"""The spellings of image names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from deskbox.images.names import Name, canonical_name


@pytest.mark.parametrize(
    ("given_as", "usual"),
    [
        ("python", "python:latest"),
        (" docker.io/library/python:3.12 ", "python:3.12"),
        ("index.docker.io/team/tool", "team/tool:latest"),
        ("docker.io/a.b/c", "docker.io/a.b/c:latest"),
        ("Example.COM:5000/a/b:v1", "example.com:5000/a/b:v1"),
        (f"python:3@sha256:{'0' * 64}", f"python@sha256:{'0' * 64}"),
    ],
)
def test_an_image_has_one_spelling(given_as, usual):
    assert canonical_name(given_as) == usual


@given(
    st.from_regex(r"((docker\.io|localhost|a\.b|a:1)/)?((localhost|a\.b|library|x)/){0,2}(x|a\.b)(:1)?", fullmatch=True)
)
def test_the_usual_spelling_names_the_same_image(text):
    assert Name.parse(canonical_name(text)) == Name.parse(text)
