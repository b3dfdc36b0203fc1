"""Stop the C allocator from handing memory back to the system between steps.

On a CPU, each step frees gigabytes of activations, and the next one faults them in again, page by page. That can take
as long as the arithmetic.
"""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

MIB = 2**20
MOST_GROWTH = 1.25

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD, M_MMAP_MAX = -1, -2, -3, -4  # from <malloc.h>
# The padding is for threads other than the main one, whose heaps are otherwise unmapped as soon as they are empty.
KEEPING = {M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1, M_TOP_PAD: 64 * MIB}
# glibc cannot report its settings. These are its defaults, with the thresholds where large tensors drive them.
USUAL = {M_MMAP_MAX: 65536, M_TRIM_THRESHOLD: 64 * MIB, M_TOP_PAD: MIB // 8, M_MMAP_THRESHOLD: 32 * MIB}


@contextmanager
def keeping_freed_memory() -> Iterator[Callable[[], None]]:
    """Applies to the whole process, and only under glibc. The memory is handed back at the end.

    The heap fragments as shapes change, so this gives a function to call after each step, which bounds that.
    """
    if platform.libc_ver()[0] != "glibc":
        yield lambda: None
        return
    libc = ctypes.CDLL(None)
    needed, was_trimmed = 0, True

    def after_step() -> None:
        nonlocal needed, was_trimmed
        resident = int(Path("/proc/self/statm").read_text().split()[1])
        if was_trimmed:  # so the step has touched no more than it needs
            needed = max(needed, resident)
        if was_trimmed := resident > MOST_GROWTH * needed:
            libc.malloc_trim(ctypes.c_size_t(0))

    for option, value in KEEPING.items():
        libc.mallopt(option, value)
    try:
        yield after_step
    finally:
        for option, value in USUAL.items():
            libc.mallopt(option, value)
        libc.malloc_trim(ctypes.c_size_t(0))
