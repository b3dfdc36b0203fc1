"""`collect` through a mock of each server's dialect, and through each way in which a request can fail."""

import json
import threading
from dataclasses import replace

import pytest

import mulligan
from mulligan import Task, ToolEnvironment, tool
from tests.support.scripted import stored
from tests.support.server import Response, calls, completion, failure, says, serve


@pytest.fixture
def bell():
    class Bell(ToolEnvironment):
        """You ring a bell."""

        rung = []  # noqa: RUF012 (it outlives the episodes, as an effect on the world would)

        @classmethod
        def tasks(cls, split):
            return [Task(id=split, prompt=f"Ring low and high, for {split}.")]

        def __init__(self, task):
            self.notes = []

        @tool(effect="write")
        def ring(self, note: str) -> str:
            """Ring one note."""
            self.notes.append(note)
            self.rung.append((self, note))
            return "ding"

        def verify(self, answer):
            return self.notes == ["low", "high"]

    return Bell


def collect(run, env, reply, **options):
    """The episode, and the requests."""
    with serve(reply) as server:
        mulligan.collect(run, env=env, model="m", base_url=server.url, **options)
    [(episode, _)] = stored(run)
    return episode, server.requests


def results(body):
    return [message for message in body["messages"] if message["role"] == "tool"]


def ringer(body):
    return [calls("ring", note="low"), calls("ring", note="high"), says("Done.")][len(results(body))]


def both_notes(ids, encode=json.dumps):
    functions = ({"name": "ring", "arguments": encode({"note": note})} for note in ("low", "high"))
    return [{"id": id, "function": function} for id, function in zip(ids, functions, strict=True)]


IN_TEXT = "".join(f"<tool_call>{json.dumps(call['function'])}</tool_call>" for call in both_notes("ab", dict))
DIALECTS = {
    "null content": {"content": None, "tool_calls": both_notes("ab")},
    "arguments as objects": {"content": "", "tool_calls": both_notes("ab", dict)},
    "empty ids": {"tool_calls": both_notes(["", None])},
    "repeated ids": {"tool_calls": both_notes("aa")},
    "reasoning": {"reasoning": "Hm.", "tool_calls": both_notes("ab")},
    "reasoning_content": {"reasoning_content": "Hm.", "tool_calls": both_notes("ab")},
    "no parser for calls": {"content": IN_TEXT, "tool_calls": []},
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_gives_the_same_episode(tmp_path, bell, dialect):
    episode, requests = collect(tmp_path, bell, lambda body: says("Done.") if results(body) else DIALECTS[dialect])
    assert episode.passed
    assert episode.path[2].message.reasoning == ("Hm." if "reasoning" in dialect else "")
    ids = [call["id"] for call in requests[1]["messages"][2]["tool_calls"]]
    assert [result["tool_call_id"] for result in results(requests[1])] == ids
    assert len(set(filter(None, ids))) == 2
    assert not {"n", "logprobs", "tool_choice"} & requests[0].keys()  # some servers ignore them


def test_a_server_that_refuses_a_broken_call_in_the_history_never_sees_one(tmp_path, bell):
    def strict(body):
        for message in body["messages"]:
            for call in message.get("tool_calls", ()):
                json.loads(call["function"]["arguments"])
        broken = {"tool_calls": [{"id": "a", "function": {"name": "ring", "arguments": '{"note": '}}]}
        return broken if len(body["messages"]) == 2 else ringer(body)

    assert collect(tmp_path, bell, strict)[0].passed


def test_a_prompt_that_ollama_cuts_ends_the_episode(tmp_path, bell):
    def ollama(body):
        reply = completion(ringer(body), prompt_tokens=2048)
        return replace(reply, body=reply.body | {"system_fingerprint": "fp_ollama"})

    assert collect(tmp_path, bell, ollama)[0].verdict.stop_reason == "context_full"


@pytest.mark.parametrize("trouble", [429, 500, 502, 503, "hang", "dropped"])
def test_a_retry_runs_no_tool_twice(tmp_path, bell, trouble):
    met, retried = [], threading.Event()

    def flaky(body):
        if len(results(body)) != 1:
            return ringer(body)
        met.append(body)
        if len(met) > 1:
            retried.set()
            return ringer(body)
        if trouble == "hang":
            retried.wait(30)
        return failure(trouble) if isinstance(trouble, int) else replace(completion(ringer(body)), cut_at=20)

    episode, _ = collect(tmp_path, bell, flaky, timeout=0.5 if trouble == "hang" else None)
    assert episode.passed
    assert met[0] == met[1]
    assert [note for world, note in bell.rung if world is bell.rung[0][0]] == ["low", "high"]


def test_a_call_cut_by_the_length_limit_is_not_run(tmp_path, bell):
    episode, _ = collect(tmp_path, bell, lambda body: completion(ringer(body), finish_reason="length"))
    assert (episode.verdict.stop_reason, bell.rung) == ("max_tokens", [])


def test_half_a_reply_is_no_failure_of_the_agent(tmp_path, bell):
    with pytest.raises(mulligan.MulliganError, match="could not be scored"):
        collect(tmp_path, bell, lambda body: Response(body='{"choices": [{"mess'))
    assert stored(tmp_path)[0][0].verdict.outcome == "unscored"
