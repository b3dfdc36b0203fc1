"""A `[serve]` command: converts the weights, and restarts the llama.cpp server whose pid is in server.pid."""

import os
import signal
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.gguf_file import write_gguf
from tests.support.real_servers import _is_healthy

PID = Path("server.pid")


def start(weights, name, port):
    file = write_gguf(Path(weights), Path(f"{name}.gguf"))
    stop(port)
    arguments = ["--model", file, "--alias", name, "--host", "127.0.0.1", "--port", port, "--ctx-size", 1024]
    command = ["llama-server", "--jinja", "--no-warmup", "--threads", "1", *map(str, arguments)]
    with Path("server.log").open("a") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
    PID.write_text(str(server.pid))
    return server


def stop(port):
    if PID.exists():
        os.kill(int(PID.read_text()), signal.SIGKILL)
        PID.unlink()
    while _is_healthy(port):
        time.sleep(0.05)


if __name__ == "__main__":
    start(os.environ["MULLIGAN_WEIGHTS"], os.environ["MULLIGAN_NAME"], urlsplit(os.environ["MULLIGAN_URL"]).port)
