import platform
import subprocess
import sys

import pytest

PROGRAM = """
from pathlib import Path
import runpy, sys

keeping_freed_memory = runpy.run_path(sys.argv[1])["keeping_freed_memory"]  # without torch, which takes seconds


def megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 >> 20


with keeping_freed_memory() as after_step:
    for size in (100, 100, 400, 100):
        len(b"x" * (size << 20))
        after_step()
        print(megabytes())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators are left alone")
def test_a_steps_memory_is_kept_but_a_grown_heap_is_handed_back():
    from mulligan.training import allocator

    output = subprocess.run([sys.executable, "-c", PROGRAM, allocator.__file__], capture_output=True, check=True).stdout
    first, second, grown, later = map(int, output.split())
    assert min(first, second, later) > 100 > grown
    assert later < 200
