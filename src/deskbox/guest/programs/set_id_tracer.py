"""Lets the calls that set a setuid or setgid bit succeed without the bit, in a container that may not set it.

An engine's seccomp profile can only fail such a call, and packages then do not install. Here a second filter turns the
call into a signal, which takes precedence, and a tracer has the call made again without the bits. No other call stops
the command. This enforces nothing: the engine's profile checks the second call like any other.
"""

import contextlib
import ctypes
import os
import signal
import struct
from typing import NamedTuple

from ..core import children

_SET_ID = 0o6000
_CREATE_FLAGS = 0o100 | 0o20000000  # O_CREAT and O_TMPFILE

_PR_SET_SECCOMP, _FILTER_MODE, _PR_SET_PTRACER = 22, 2, 0x59616D61
_LOAD, _JUMP_IF_EQUAL, _JUMP_IF_ANY, _RETURN = 0x20, 0x15, 0x45, 0x06
_NUMBER_AT, _ARCHITECTURE_AT, _ARGUMENTS_AT = 0, 4, 16
_TRAP, _ALLOW = 0x30000, 0x7FFF0000
# The signal's si_errno is this plus the index of the mode argument, which tells it from that of a program's own filter.
_MARK, _SYS_SECCOMP = 0xD500, 1

_CONTINUE, _GET_SIGNAL, _GET_REGISTERS, _SET_REGISTERS, _SEIZE, _LISTEN = 7, 0x4202, 0x4204, 0x4205, 0x4206, 0x4208
_FOLLOW_CHILDREN, _EVENT_STOP, _GENERAL_REGISTERS, _WAIT_FOR_ALL = 0xE, 128, 1, 0x40000000

_Step = tuple[int, int, int, int]
"""A BPF instruction: its code, how many to skip if its test holds and if not, and its operand."""


class _Architecture(NamedTuple):
    audit_id: int
    mode_argument: dict[int, int]
    """By system call: the chmod and mknod families, and creat."""
    flags_argument: dict[int, int]
    """The same for the calls that open a file. Their mode follows their flags."""
    argument_registers: tuple[int, ...]
    program_counter: int
    call_size: int


_ARCHITECTURES = {
    "x86_64": _Architecture(
        0xC000003E, {90: 1, 91: 1, 268: 2, 452: 2, 85: 1, 133: 1, 259: 2}, {2: 1, 257: 2}, (14, 13, 12, 7), 16, 2
    ),
    "aarch64": _Architecture(0xC00000B7, {52: 1, 53: 2, 452: 2, 33: 2}, {56: 2}, (0, 1, 2, 3), 32, 4),
}

_libc = ctypes.CDLL(None)


def drop_bits() -> None:
    """Applies to this process and its descendants. It does nothing if the process has a tracer, or cannot have one."""
    if (architecture := _ARCHITECTURES.get(os.uname().machine)) and _start_tracer(architecture):
        _install_filter(architecture)


def _install_filter(architecture: _Architecture) -> None:
    def has_bits(argument: int, bits: int, skip_if_not: int) -> list[_Step]:
        return [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * argument), (_JUMP_IF_ANY, 0, skip_if_not, bits)]

    def rule(number: int, mode: int, *conditions: _Step) -> list[_Step]:
        steps = [*conditions, *has_bits(mode, _SET_ID, 1), (_RETURN, 0, 0, _TRAP | _MARK + mode), allow]
        return [(_JUMP_IF_EQUAL, 0, len(steps), number), *steps]

    allow = (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, _ARCHITECTURE_AT), (_JUMP_IF_EQUAL, 1, 0, architecture.audit_id), allow]
    program.append((_LOAD, 0, 0, _NUMBER_AT))
    for number, mode in architecture.mode_argument.items():
        program += rule(number, mode)
    for number, flags in architecture.flags_argument.items():
        program += rule(number, flags + 1, *has_bits(flags, _CREATE_FLAGS, 3))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in (*program, allow)))
    _libc.prctl(_PR_SET_SECCOMP, _FILTER_MODE, struct.pack("HP", len(program) + 1, ctypes.addressof(code)), 0, 0)


def _start_tracer(architecture: _Architecture) -> bool:
    """Returns whether this process is now traced. The tracer is not its child, as it may wait for all of those."""
    command, (reader, writer) = os.getpid(), os.pipe()
    _libc.prctl(_PR_SET_PTRACER, ctypes.c_long(-1), 0, 0, 0)  # Yama lets only ancestors trace otherwise
    if (child := os.fork()) == 0:
        try:
            os.setsid()
            children.leave_command()
            if os.fork() == 0 and _ptrace(_SEIZE, command, 0, _FOLLOW_CHILDREN):
                os.write(writer, b"traced")
                os.closerange(0, os.sysconf("SC_OPEN_MAX"))
                os.chdir("/")
                _trace(architecture)
        finally:
            os._exit(0)
    os.close(writer)
    with contextlib.suppress(ChildProcessError):  # the caller may have left SIGCHLD ignored
        os.waitpid(child, 0)
    with open(reader, "rb") as answer:
        is_traced = bool(answer.read())
    _libc.prctl(_PR_SET_PTRACER, ctypes.c_long(0), 0, 0, 0)
    return is_traced


def _trace(architecture: _Architecture) -> None:
    """Runs until the command has ended, and any daemon that it started, which still has the filter."""
    while True:
        pid, status = os.waitpid(-1, _WAIT_FOR_ALL)
        if not os.WIFSTOPPED(status):
            continue
        number, event = os.WSTOPSIG(status), status >> 16
        if event == _EVENT_STOP and number != signal.SIGTRAP:  # job control has stopped it
            _ptrace(_LISTEN, pid)
        elif event or (number == signal.SIGSYS and _repeat_without_bits(architecture, pid)):
            _ptrace(_CONTINUE, pid)
        else:
            _ptrace(_CONTINUE, pid, 0, number)


def _repeat_without_bits(architecture: _Architecture, pid: int) -> bool:
    """Returns False if the signal is not from this module's filter."""
    details, registers = (ctypes.c_int * 32)(), (ctypes.c_uint64 * 64)()
    _ptrace(_GET_SIGNAL, pid, 0, ctypes.addressof(details))
    _, mark, code = details[:3]
    if code != _SYS_SECCOMP or mark - _MARK not in range(len(architecture.argument_registers)):
        return False
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(registers), ctypes.sizeof(registers))
    if not _ptrace(_GET_REGISTERS, pid, _GENERAL_REGISTERS, ctypes.addressof(vector)):
        return False
    # The kernel has put the registers back as they were before the call.
    registers[architecture.argument_registers[mark - _MARK]] &= ~_SET_ID
    registers[architecture.program_counter] -= architecture.call_size
    return _ptrace(_SET_REGISTERS, pid, _GENERAL_REGISTERS, ctypes.addressof(vector))


def _ptrace(request: int, pid: int, address: int = 0, data: int = 0) -> bool:
    return not _libc.ptrace(request, pid, ctypes.c_void_p(address), ctypes.c_void_p(data))
