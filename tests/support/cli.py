"""Helpers for tests of the command line."""


def stdout_of(done):
    assert done.returncode == 0, done.stderr
    return done.stdout
