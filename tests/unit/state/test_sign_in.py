"""The placeholders that a box gets for a sign-in's tokens."""

import pytest

from deskbox.state.sign_in import placeholder_for

CLAIMS = "eyJhbGciOiJSUzI1NiJ9.eyJleHAiOjF9"


def test_a_jwt_keeps_its_claims_and_loses_its_signature():
    first, second = (placeholder_for(f"{CLAIMS}.{signature}", "deskbox_1") for signature in ("signature", "another"))
    assert first.startswith(f"{CLAIMS}.deskbox_1_")
    assert "signature" not in first
    assert first != second


@pytest.mark.parametrize(
    "token", ["opaque-secret", "ya29.secret.more", "MTIz.NDU2.secret", f"{CLAIMS}.", f"{CLAIMS}.a.b.c"]
)
def test_no_part_of_any_other_token_is_shown(token):
    assert placeholder_for(token, "deskbox_1")[:-8] == "deskbox_1_"
