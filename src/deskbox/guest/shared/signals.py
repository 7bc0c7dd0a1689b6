"""Signal handling for a guest program that is about to execute another."""

import signal


def restore_defaults() -> None:
    """Restores the signals that Python ignores, which the next program would go on ignoring."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
