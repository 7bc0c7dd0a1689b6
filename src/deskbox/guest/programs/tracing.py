"""Stopping a command at a few chosen system calls, with seccomp and ptrace. No other call is slowed."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..core import children

TRAP, TRACE = 0x30000, 0x7FF00000
"""What a filter can do with a call: fail it with SIGSYS, or stop before it. The low 16 bits are the filter's own."""
EQUALS, HAS_ANY = 0x15, 0x45


_PR_SET_SECCOMP, _FILTER_MODE, _PR_SET_PTRACER = 22, 2, 0x59616D61
_LOAD, _RETURN, _ALLOW = 0x20, 0x06, 0x7FFF0000
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16

_CONTINUE, _GET_MESSAGE, _GET_SIGNAL, _GET_REGISTERS, _SET_REGISTERS = 7, 0x4201, 0x4202, 0x4204, 0x4205
_SEIZE, _LISTEN, _FOLLOW_CHILDREN, _REPORT_SECCOMP = 0x4206, 0x4208, 0xE, 0x80
_EVENT_SECCOMP, _EVENT_STOP, _GENERAL_REGISTERS, _ARM_CALL_NUMBER, _WAIT_FOR_ALL = 7, 128, 1, 0x404, 0x40000000


class _Architecture(NamedTuple):
    audit_id: int
    argument_registers: tuple[int, ...]
    result_register: int
    number_register: int | None
    program_counter: int
    call_size: int


_ARCHITECTURES = {
    "x86_64": _Architecture(0xC000003E, (14, 13, 12, 7), 10, 15, 16, 2),
    "aarch64": _Architecture(0xC00000B7, (0, 1, 2, 3), 0, None, 32, 4),
}

_libc = ctypes.CDLL(None)


class Rule(NamedTuple):
    call: int
    action: int
    conditions: Sequence[tuple[int, int, int]] = ()
    """Each is the index of an argument, EQUALS or HAS_ANY, and a value for the argument's low 32 bits."""


class Tracee:
    """A stopped thread. Its arguments are those of the call that it is in."""

    def __init__(self, pid: int, architecture: _Architecture) -> None:
        self.pid, self._architecture = pid, architecture
        self._registers = (ctypes.c_uint64 * 64)()
        self._transfer(_GET_REGISTERS, _GENERAL_REGISTERS, self._registers)

    def argument(self, index: int) -> int:
        return int(self._registers[self._architecture.argument_registers[index]])

    def set_argument(self, index: int, value: int) -> None:
        self._set(self._architecture.argument_registers[index], value)

    def repeat_call(self) -> None:
        """For a trapped call, after which the kernel has put the registers back as they were."""
        counter = self._architecture.program_counter
        self._set(counter, self._registers[counter] - self._architecture.call_size)

    def skip_call(self) -> None:
        """Has a call that is about to be made return 0 instead."""
        self._set(self._architecture.result_register, 0)
        if self._architecture.number_register is None:
            self._transfer(_SET_REGISTERS, _ARM_CALL_NUMBER, (ctypes.c_int * 1)(-1))
        else:
            self._set(self._architecture.number_register, -1)

    def signal_details(self) -> list[int]:
        """Returns si_errno and si_code."""
        details = (ctypes.c_int * 32)()
        _ptrace(_GET_SIGNAL, self.pid, 0, ctypes.addressof(details))
        return details[1:3]

    def filter_value(self) -> int:
        """Returns the low 16 bits of the TRACE action that stopped it."""
        message = ctypes.c_ulong()
        _ptrace(_GET_MESSAGE, self.pid, 0, ctypes.addressof(message))
        return message.value

    def _set(self, register: int, value: int) -> None:
        self._registers[register] = value
        self._transfer(_SET_REGISTERS, _GENERAL_REGISTERS, self._registers)

    def _transfer(
        self, request: int, kind: int, values: ctypes.Array[ctypes.c_uint64] | ctypes.Array[ctypes.c_int]
    ) -> None:
        vector = (ctypes.c_size_t * 2)(ctypes.addressof(values), ctypes.sizeof(values))
        if not _ptrace(request, self.pid, kind, ctypes.addressof(vector)):
            raise ProcessLookupError(self.pid)


Handler = Callable[[Tracee], bool]
"""Returns whether the stop was for one of the rules, and not for a filter of the program's own."""


def trace(rules: Mapping[str, Sequence[Rule]], handler: Handler) -> None:
    """Applies the rules for this machine's architecture to this process and its descendants.

    It does nothing if the process has a tracer, or cannot have one.
    """
    machine = os.uname().machine
    if (architecture := _ARCHITECTURES.get(machine)) and _start_tracer(architecture, handler):
        _install_filter(architecture, rules[machine])


def _install_filter(architecture: _Architecture, rules: Sequence[Rule]) -> None:
    # An instruction is its code, how many to skip if its test holds and if not, and its operand.
    allow = (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (EQUALS, 1, 0, architecture.audit_id), allow, (_LOAD, 0, 0, _NUMBER_AT)]
    for rule in rules:
        steps = [(_RETURN, 0, 0, rule.action)]
        for argument, test, value in rule.conditions:
            steps[:0] = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument), (test, 0, len(steps), value)]
        program += [(EQUALS, 0, len(steps) + 1, rule.call), *steps, allow]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*program, allow)))
    _libc.prctl(_PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program) + 1, ctypes.addressof(code)), 0, 0)


def _start_tracer(architecture: _Architecture, handler: Handler) -> bool:
    """Returns whether this process is now traced. The tracer is not its child, as it may wait for all of those."""
    command, (reader, writer) = os.getpid(), os.pipe()
    _libc.prctl(_PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)  # Yama lets only ancestors trace otherwise
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            children.leave_command()
            if os.fork() == 0 and _ptrace(_SEIZE, command, 0, _FOLLOW_CHILDREN | _REPORT_SECCOMP):
                os.write(writer, b"traced")
                os.closerange(0, os.sysconf("SC_OPEN_MAX"))
                for _ in range(3):
                    os.open(os.devnull, os.O_RDWR)
                os.chdir("/")
                _follow(architecture, handler)
        finally:
            os._exit(0)
    os.close(writer)
    with contextlib.suppress(ChildProcessError):  # the caller may have left SIGCHLD ignored
        os.waitpid(child, 0)
    with open(reader, "rb") as answer:
        is_traced = bool(answer.read())
    _libc.prctl(_PR_SET_PTRACER, ctypes.c_long(0), 0, 0, 0)
    return is_traced


def _follow(architecture: _Architecture, handler: Handler) -> None:
    """Runs until the command has ended, and any daemon that it started, which still has the filter."""
    while True:
        pid, status = os.waitpid(-1, _WAIT_FOR_ALL)
        if not os.WIFSTOPPED(status):
            continue
        number, event, is_handled = os.WSTOPSIG(status), status >> 16, False
        if event == _EVENT_SECCOMP or (not event and number == signal.SIGSYS):
            with contextlib.suppress(OSError):  # it was killed, or the call is left to fail by itself
                is_handled = handler(Tracee(pid, architecture))
        if event == _EVENT_STOP and number != signal.SIGTRAP:  # job control has stopped it
            _ptrace(_LISTEN, pid)
        else:
            _ptrace(_CONTINUE, pid, 0, 0 if event or is_handled else number)


def _ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> bool:
    return not _libc.ptrace(request, pid, ctypes.c_void_p(address), ctypes.c_void_p(data))
