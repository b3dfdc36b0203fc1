"""The seccomp filter. The kernel exempts root from the usual limit on processes, but from no filter."""

import errno
import platform
import struct

from mulligan.core.errors import MulliganError

_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_REFUSED: dict[str, tuple[int | None, int | None]] = {
    # More processes or threads, each of which would have a time and memory allowance of its own.
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
    "io_uring_setup": (425, 425),
    # Memory that the cap does not count. A new namespace could mount a folder of any size.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    "mq_open": (240, 180),
    "bpf": (321, 280),
    "unshare": (272, 97),
    # What namespaces do not hide: the user's keyring, the kernel's log, and some families of socket.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "socket": (41, 198),
    # Control of the sandbox's first process, whose death ends the rest.
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
}
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET = 0, 4
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EPERM
_X32_NUMBERS = 0x40000000


def seccomp_filter() -> bytes:
    """A classic BPF program. Each instruction is an operation, two counts to skip (if true, if false) and a value."""
    machine = platform.machine()
    if machine not in _ARCHITECTURES:
        raise MulliganError(f"the code sandbox does not support {machine}; use {' or '.join(_ARCHITECTURES)} Linux")
    column = list(_ARCHITECTURES).index(machine)
    refuse = (_RETURN, 0, 0, _REFUSE)
    program = [(_LOAD, 0, 0, _ARCHITECTURE_OFFSET), (_IF_EQUAL, 1, 0, _ARCHITECTURES[machine]), refuse]
    program += [(_LOAD, 0, 0, _NUMBER_OFFSET), (_IF_AT_LEAST, 0, 1, _X32_NUMBERS), refuse]
    for numbers in _REFUSED.values():
        if (number := numbers[column]) is not None:
            program += [(_IF_EQUAL, 0, 1, number), refuse]
    program.append((_RETURN, 0, 0, _ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
