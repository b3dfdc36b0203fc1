import asyncio
import subprocess
import sys
import threading
import time
import traceback
from contextlib import aclosing

import pytest

from mulligan.core.errors import ContextFullError, ModelError, MulliganError
from mulligan.core.messages import Message, ToolSpec
from mulligan.core.model import Guidance, Request, Sampling, Usage
from mulligan.models.endpoint import EndpointModel
from tests.support.server import Response, calls, completion, failure, says, serve

KEY = "sk-test/0123456789"
TOOLS = (ToolSpec(name="f", description="Does it.", parameters={"type": "object"}, effect="read"),)
QUESTION = Message(role="user", content="Go.")


def request(*later, tools=TOOLS, guidance=None):
    return Request((QUESTION, *later), tools, Sampling(temperature=0.5, max_tokens=64), seed=7, guidance=guidance)


def ask(url, *requests, api_key=None, max_retries=2, **options):
    """The completion of the last request."""

    async def in_order():
        model = EndpointModel("tiny", url, api_key=api_key, max_retries=max_retries, **options)
        async with aclosing(model):
            return [await model.complete(each) for each in requests or [request()]][-1]

    return asyncio.run(in_order())


def answer_to(reply, *requests, **options):
    with serve(lambda body: reply) as server:
        return ask(server.url, *requests, **options)


def in_turn(*replies):
    remaining = iter(replies)
    return lambda body: next(remaining)


def calling(*arguments):
    return {"content": None, "tool_calls": [{"id": "", "function": {"name": "f", "arguments": a}} for a in arguments]}


def test_the_request_on_the_wire():
    with serve(lambda body: says("Done.")) as server:
        guided = request(guidance=Guidance(text="Hint.", position=1))
        done = ask(server.url, guided, api_key=KEY, extra_body={"top_k": 5, "top_p": None})
    assert server.requests == [
        {
            "model": "tiny",
            "messages": [{"role": "user", "content": "Go.\n\nHint."}],
            "tools": [TOOLS[0].to_openai()],
            "temperature": 0.5,
            "seed": 7,
            "max_tokens": 64,
            "top_k": 5,
        }
    ]
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    assert server.headers[0]["content-type"] == "application/json"
    assert (done.message.content, done.finish) == ("Done.", "stop")
    assert done.usage == Usage(calls=1, prompt_tokens=10, sampled_tokens=5)


@pytest.mark.parametrize(
    ("reply", "content", "reasoning", "called"),
    [
        (calls("f", a=1), "", "", ["f(a=1)"]),
        (calling({"a": 1}, "", None), "", "", ["f(a=1)", "f()", "f()"]),
        ({"content": "Hi", "tool_calls": []}, "Hi", "", []),
        ({"content": None}, "", "", []),
        ({"content": None, "refusal": "No."}, "No.", "", []),
        ({"content": [{"type": "text", "text": "Hi"}]}, "Hi", "", []),
        ({"content": "Hi", "reasoning": "Hm"}, "Hi", "Hm", []),
        ({"content": "Hi", "reasoning_content": "Hm"}, "Hi", "Hm", []),
        (says("<think>Hm</think>\nHi"), "Hi", "Hm", []),
        ({"content": "a\ud800", "reasoning": "b\ud800"}, "a?", "b?", []),
        (says('So <tool_call>{"name": "f", "arguments": {}}</tool_call>'), "So", "", ["f()"]),
    ],
)
def test_dialects(reply, content, reasoning, called):
    message = answer_to(reply).message
    assert (message.content, message.reasoning, message.malformed) == (content, reasoning, "")
    assert [str(call) for call in message.tool_calls] == called
    assert not any(call.id for call in message.tool_calls)


def test_without_tools_a_quoted_call_is_text():
    text = 'It wrote <tool_call>{"name": "f"}</tool_call>'
    assert answer_to(says(text), request(tools=())).message == Message(role="assistant", content=text)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": None}])
def test_usage_may_be_missing(usage):
    reply = Response(body={"choices": [{"message": says("Hi")}], "usage": usage})
    assert answer_to(reply).usage == Usage(calls=1)


def test_reasoning_that_is_only_in_the_total_counts_as_sampled():
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert answer_to(Response(body={"choices": [{"message": says("Hi")}], "usage": usage})).usage.sampled_tokens == 105


@pytest.mark.parametrize(
    ("reply", "raw"),
    [
        (calling("{}", '{"a": '), '{"a": '),
        (calling("[1]"), "[1]"),
        (calling({"a": float("nan")}), "NaN"),
        ({"tool_calls": ["nonsense"]}, "nonsense"),
        (says("<tool_call>f()</tool_call>"), "f()"),
    ],
)
def test_a_malformed_call_goes_back_as_text(reply, raw):
    with serve(lambda body: reply) as server:
        message = ask(server.url).message
        ask(server.url, request(message, QUESTION))
    assert message.malformed
    assert raw in message.content
    assert server.requests[1]["messages"][1] == says(message.content)


def test_a_turn_cut_by_the_length_limit_never_runs():
    cut = answer_to(completion(calls("f", a=1), finish_reason="length"))
    assert (cut.finish, cut.message.tool_calls) == ("length", ())
    assert '{"a": 1}' in cut.message.content


def test_a_server_that_wants_max_completion_tokens_is_asked_wrongly_once():
    refusal = failure(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    with serve(lambda body: refusal if "max_tokens" in body else says("Hi")) as server:
        ask(server.url, request(), request())
    assert [body.get("max_completion_tokens") for body in server.requests] == [None, 64, 64]


def test_a_prompt_that_fits_is_not_lost_to_the_room_kept_for_the_reply():
    refusal = failure(400, "'max_tokens' or 'max_completion_tokens' is too large: the maximum context length is 70")
    with serve(lambda body: refusal if "max_tokens" in body else says("Hi")) as server:
        assert ask(server.url).message.content == "Hi"


def test_retries_honour_retry_after():
    with serve(in_turn(Response(429, headers={"retry-after": "0.2"}), 503, says("Hi"))) as server:
        started = time.monotonic()
        assert ask(server.url).message.content == "Hi"
    assert time.monotonic() - started >= 0.2


@pytest.mark.parametrize(
    ("reply", "kind", "words", "attempts"),
    [
        (failure(503, f"Down.\nKey {KEY}"), ModelError, "503 (Down. Key [key])", 3),
        (failure(429), ModelError, "429", 3),
        (Response(body={"choices": []}), ModelError, "no chat completion", 1),
        (Response(body=f"<html>\n{KEY}</html>"), ModelError, "no chat completion", 1),
        (completion(says("Hal"), finish_reason="abort"), ModelError, "no chat completion", 1),
        (failure(400, "This model's maximum context length is 8192 tokens"), ContextFullError, "not fit", 1),
        (failure(400, "request exceeds the available context size"), ContextFullError, "not fit", 1),
        (Response(400, {"detail": "The model takes at most 512 (`--max-model-len`)."}), ContextFullError, "not fit", 1),
        (Response(body={"error": {"message": "prompt is too long"}}), ContextFullError, "too long", 1),
        (failure(401, f"Bad key {KEY}"), MulliganError, "--base-url together with --api-key-env NAME", 1),
        (failure(403), MulliganError, "--api-key-env NAME", 1),
        (failure(402), MulliganError, "credit", 1),
        (failure(404, "The model `tiny` does not exist."), MulliganError, "--model", 1),
        (Response(400, '{"detail": "' + KEY.replace("/", "\\/") + '"}'), MulliganError, "[key]", 1),
    ],
)
def test_a_failure_is_one_line_of_the_right_kind_without_the_key(reply, kind, words, attempts):
    with serve(lambda body: reply) as server, pytest.raises(kind) as caught:
        ask(server.url, api_key=KEY)
    assert type(caught.value) is kind
    assert words in str(caught.value)
    assert "\n" not in str(caught.value)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert len(server.requests) == attempts


def test_a_refusal_after_a_success_costs_one_episode():
    with serve(in_turn(says("Hi"), 400)) as server, pytest.raises(ModelError):
        ask(server.url, request(), request())


def test_a_wrong_path_names_the_fix():
    with serve(lambda body: says("Hi")) as server, pytest.raises(MulliganError, match="ends in /v1"):
        ask(server.url.removesuffix("/v1"))


def test_a_server_that_hangs_is_an_outage():
    released = threading.Event()
    with serve(lambda body: released.wait(5) and says("Late.")) as server:
        with pytest.raises(ModelError, match="No reply"):
            ask(server.url, timeout=0.05, max_retries=0)
        released.set()


@pytest.mark.parametrize("address", ["localhost:8000", "", "http://", "http://localhost:port/v1"])
def test_a_bad_address_is_refused_before_any_request(address):
    with pytest.raises(MulliganError, match="--base-url"):
        EndpointModel("tiny", address, api_key=None)


def test_a_key_that_cannot_be_sent_is_not_quoted():
    with pytest.raises(MulliganError, match="API key") as caught:
        answer_to(says("Hi"), api_key=f"{KEY}\nmore")
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("api_key", [None, KEY])
def test_nothing_comes_from_the_environment(api_key, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: ambient\nAuthorization: Bearer ambient")
    with serve(lambda body: says("Hi")) as server:
        ask(server.url, api_key=api_key)
    assert "ambient" not in str(server.headers)
    assert server.headers[0].get("authorization") == (api_key and f"Bearer {api_key}")


def test_a_redirect_is_not_followed():
    with serve(lambda body: says("Hi")) as elsewhere, pytest.raises(MulliganError, match="redirect"):
        answer_to(Response(307, headers={"location": f"{elsewhere.url}/chat/completions"}), api_key=KEY)
    assert elsewhere.requests == []


def converse(counts, fingerprint=None):
    """A conversation that grows by a turn for each of the prompt sizes that the server reports."""
    replies = [completion(says("Hi"), prompt_tokens=count) for count in counts]
    for reply in replies:
        reply.body["system_fingerprint"] = fingerprint
    turn = [Message(role="assistant", content="Hi"), QUESTION]
    with serve(in_turn(*replies)) as server:
        return ask(server.url, *(request(*turn * length) for length in range(len(counts))))


@pytest.mark.parametrize(("counts", "fingerprint"), [([900, 2048, 2048], None), ([2000, 1900], "fp_ollama")])
def test_a_silently_cut_prompt_is_noticed(counts, fingerprint):
    with pytest.raises(ContextFullError, match="cut the prompt"):
        converse(counts, fingerprint)


@pytest.mark.parametrize("counts", [[10, 10, 10], [0, 0, 0], [10, 20, 0], [10, 20, 30], [10, 30, 20]])
def test_odd_usage_is_no_false_alarm(counts):
    assert converse(counts).message.content == "Hi"


def test_many_requests_are_in_flight_at_once():
    everyone = threading.Barrier(32, timeout=10)

    async def at_once(url):
        async with aclosing(EndpointModel("tiny", url, api_key=None)) as model:
            return await asyncio.gather(*(model.complete(request()) for _ in range(everyone.parties)))

    with serve(lambda body: says(str(everyone.wait()))) as server:
        assert len({done.message.content for done in asyncio.run(at_once(server.url))}) == everyone.parties


def test_the_endpoint_needs_no_local_extra():
    code = "import sys, mulligan.models.endpoint; print({'torch', 'transformers', 'jinja2'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
