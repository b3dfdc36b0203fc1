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
    keys: set = field(default_factory=set)
    """Each Authorization header that any route was sent, and None for a request without one."""
    is_down: bool = False
    """While it is set, every connection is dropped, even one whose reply is being made."""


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
def serve(reply, routes=None):
    """Answer each chat request with `reply(body)`: an assistant message, an HTTP status, or a `Response`.

    `routes` maps other paths to a function from the body, or None for a GET, to a `Response`. Their requests are not
    recorded. An exception in any of them is raised again when the block ends.
    """
    server, lock, crashes = Server(), threading.Lock(), []
    routes = routes or {}

    def respond(path, body):
        if not (route := reply if path == "/v1/chat/completions" else routes.get(path)):
            return Response(404, "404 page not found")
        try:
            answer = route(body)
        except Exception as error:
            crashes.append(error)
            return failure(500, repr(error))
        if isinstance(answer, Response):
            return answer
        return failure(answer) if isinstance(answer, int) else completion(answer)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            self.answer(None)

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path not in routes and not server.is_down:
                with lock:
                    server.requests.append(body)
                    server.headers.append({name.lower(): value for name, value in self.headers.items()})
            self.answer(body)

        def answer(self, body):
            server.keys.add(self.headers["authorization"])
            response = None if server.is_down else respond(self.path, body)
            if server.is_down or response is None:
                self.close_connection = True
                return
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
