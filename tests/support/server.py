"""A mock OpenAI-compatible server on the loopback interface."""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    """A reply sent as it is. A `body` that is not a string goes as JSON."""

    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)
    cut_at: int | None = None
    """The connection is dropped after this many bytes of the body."""


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)
    """The JSON body of every request, in order of arrival."""
    headers: list = field(default_factory=list)
    """The headers of every request, with lower-case names."""


def says(text):
    return {"role": "assistant", "content": text}


def calls(name, /, **arguments):
    call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def completion(message, *, finish_reason="stop", prompt_tokens=10, completion_tokens=5):
    choice = {"index": 0, "message": message, "finish_reason": finish_reason}
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return Response(body={"object": "chat.completion", "choices": [choice], "usage": usage})


def failure(status, message="failed"):
    """An error that a client may retry at once."""
    return Response(status, {"error": {"message": message}}, {"retry-after-ms": "1"})


@contextmanager
def serve(reply):
    """Answer each chat request with `reply(body)`: an assistant message, an HTTP status, or a `Response`.

    An exception in `reply` is raised again when the block ends.
    """
    server, lock, crashes = Server(), threading.Lock(), []

    def respond(path, body):
        if path != "/v1/chat/completions":
            return Response(404, "404 page not found")
        try:
            answer = reply(body)
        except Exception as error:
            crashes.append(error)
            return failure(500, repr(error))
        if isinstance(answer, Response):
            return answer
        return failure(answer) if isinstance(answer, int) else completion(answer)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            with lock:
                server.requests.append(body)
                server.headers.append({name.lower(): value for name, value in self.headers.items()})
            response = respond(self.path, body)
            payload = (response.body if isinstance(response.body, str) else json.dumps(response.body)).encode()
            headers = {"content-type": "application/json", "content-length": len(payload), **response.headers}
            self.send_response(response.status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(payload[: response.cut_at])
            self.close_connection = response.cut_at is not None

        def log_message(self, *args):
            """Keep test output quiet."""

    class Listener(ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, request, client_address):
            """Clients hang up in tests of timeouts and kills."""

    with Listener(("127.0.0.1", 0), Handler) as listener:
        server.url = f"http://127.0.0.1:{listener.server_port}/v1"
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            listener.shutdown()
            if crashes:
                raise crashes[0]
