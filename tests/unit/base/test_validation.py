from types import SimpleNamespace

from deskbox.base.validation import all_problems


def test_all_problems_replaces_what_utf8_cannot_encode():
    problems = [{"loc": ("env", "a\ud800"), "msg": "Value error, bad name"}, {"loc": ("cwd",), "msg": "missing"}]
    assert all_problems(SimpleNamespace(errors=lambda **_: problems)) == "env.a?: bad name; cwd: missing"
