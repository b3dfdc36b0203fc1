"""Real inference servers, on the loopback interface. Each block gives the base URL."""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

_HOST = "127.0.0.1"
_SECONDS_TO_START = 180


def llama_server(gguf_file, *, context, slots=1, threads=1, options=()):
    """`context` is the window of each slot."""
    sizes = ["--ctx-size", context * slots, "--parallel", slots, "--threads", threads]
    return _serving("llama-server", "--model", gguf_file, "--jinja", "--no-warmup", *sizes, *options)


def transformers_server(checkpoint, *, context):
    """Requests must name the model by its folder."""
    program = Path(sys.executable).with_name("transformers")
    return _serving(program, "serve", checkpoint, "--device", "cpu", "--max-model-len", context)


@contextmanager
def _serving(*command):
    with socket.create_server((_HOST, 0)) as spare:
        port = spare.getsockname()[1]
    arguments = [*map(str, command), "--host", _HOST, "--port", str(port)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        try:
            deadline = time.monotonic() + _SECONDS_TO_START
            while not _is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read().decode(errors='replace')[-2000:]}")
                time.sleep(0.1)
            yield f"http://{_HOST}:{port}/v1"
        finally:
            process.kill()


def _is_healthy(port):
    with suppress(OSError), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
