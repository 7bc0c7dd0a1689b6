"""Lets the calls that set a setuid or setgid bit succeed without the bit, in a container that may not set it.

An engine's seccomp profile can only fail such a call, and packages then do not install. Here a second filter turns the
call into a signal, which takes precedence, and a tracer has the call made again without the bits. No other call stops
the command. This enforces nothing: the engine's profile checks the second call like any other.
"""

import os

from .tracing import HAS_ANY, TRAP, Rule, Tracee, trace

_SET_ID = 0o6000
_CREATE_FLAGS = os.O_CREAT | 0o20000000  # O_TMPFILE without O_DIRECTORY
# The signal's si_errno is this plus the index of the mode argument, which tells it from that of a program's own filter.
_MARK, _SYS_SECCOMP = 0xD500, 1


def _rules(mode_arguments: dict[int, int], flags_arguments: dict[int, int]) -> list[Rule]:
    """Takes the chmod and mknod families and creat, and then the open family, whose mode follows its flags."""
    rules = [Rule(call, TRAP | _MARK + mode, [(mode, HAS_ANY, _SET_ID)]) for call, mode in mode_arguments.items()]
    return rules + [
        Rule(call, TRAP | _MARK + flags + 1, [(flags, HAS_ANY, _CREATE_FLAGS), (flags + 1, HAS_ANY, _SET_ID)])
        for call, flags in flags_arguments.items()
    ]


_RULES = {
    "x86_64": _rules({90: 1, 91: 1, 268: 2, 452: 2, 85: 1, 133: 1, 259: 2}, {2: 1, 257: 2}),
    "aarch64": _rules({52: 1, 53: 2, 452: 2, 33: 2}, {56: 2}),
}


def drop_bits() -> None:
    trace(_RULES, _repeat_without_bits)


def _repeat_without_bits(tracee: Tracee) -> bool:
    mark, code = tracee.signal_details()
    if code != _SYS_SECCOMP or (mode := mark - _MARK) not in range(4):
        return False
    tracee.set_argument(mode, tracee.argument(mode) & ~_SET_ID)
    tracee.repeat_call()
    return True
