import pytest

import deskbox
from deskbox.client.exceptions import error_of


@pytest.mark.parametrize(
    ("code", "status", "expected"),
    [
        ("box_not_found", 404, deskbox.BoxNotFoundError),
        ("not_found", 500, deskbox.NotFoundError),
        ("from_a_newer_server", 409, deskbox.ConflictError),
        ("from_a_newer_server", 418, deskbox.DeskboxError),
    ],
)
def test_the_code_chooses_the_class_and_the_status_places_an_unknown_code(code, status, expected):
    error = error_of(code, "Try this.", status)
    assert (type(error), error.code, str(error)) == (expected, code, "Try this.")
