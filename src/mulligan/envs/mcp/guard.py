"""Runs a server, and kills its whole process group once the server or Mulligan has gone: `guard.py PID COMMAND...`."""

import os
import signal
import subprocess
import sys
from contextlib import suppress


def main(parent: int, command: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)  # the server gets it too, and this must see the server out
    try:
        server = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")
    while server.returncode is None and os.getppid() == parent:
        with suppress(subprocess.TimeoutExpired):
            server.wait(0.2)
    os.killpg(os.getpid(), signal.SIGKILL)  # the SDK starts this in a session of its own


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
