"""Single episodes and branches of a user's own loop."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Literal

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from mulligan import MulliganError, Task, call, tool
from mulligan.core.contexts import Context, conversations, recorded_contexts, view_of
from mulligan.core.episode import Origin
from mulligan.core.faults import Fault
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.core.tree import Event, note
from mulligan.data.leaks import find_leak
from mulligan.data.review import trainable_turns
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.branching import Branch, Runner
from mulligan.rollout.loop import Agent
from mulligan.rollout.own_agent.loading import OwnLoop
from tests.support.bank import Bank
from tests.support.loops import SYSTEM, aside, client_of, converse, one_by_one
from tests.support.scripted import Scripted, contents, in_turn, play

DEPOSIT = call("deposit", amount=11)


def own(loop, env=Bank, patience=None, **hooks):
    return Runner(EnvironmentFactory(env, allow_external=True), OwnLoop(partial(loop, **hooks), patience))


def together(*calls):
    return Message(role="assistant", tool_calls=calls)


def branch_of(episode, runner, model, events, **branch):
    origin = Origin(id="b", job="job", method="sr", task=episode.task, split="train", parent=episode.id)
    branch = Branch(origin.model_copy(update={"faults": episode.faults}), episode.path[:events], **branch)
    return asyncio.run(runner.run(branch, Agent(model, model.name)))


def seen(request):
    return Context(request.history, request.tools)


def test_each_turn_keeps_the_context_that_the_model_saw():
    def shown(messages):  # it keeps the task and the last exchange, and restyles results
        kept = messages[:2] + messages[2:][-2:]
        return [m | {"content": f"<{m['content']}>"} if m["role"] == "tool" else m for m in kept]

    turns = iter([call("balance"), DEPOSIT, "Done."])
    model, runner = Scripted(lambda request: next(turns)), own(converse, shown=shown)
    episode = play(runner, model)
    assert episode.passed
    assert contents(episode) == ["balance()", "0", "deposit(amount=11)", "ok", "Done."]
    assert list(recorded_contexts(episode.path).values()) == [seen(request) for request in model.requests]
    assert [places for _, places in conversations(episode.path, [2, 4, 6])] == [(2, 4), (4,)]
    assert "".join(event.to_json() for event in episode.path).count(SYSTEM) == 1
    asyncio.run(runner.replay(episode))


@given(st.lists(st.lists(st.sampled_from("abcxy"), max_size=6), min_size=1, max_size=5))
def test_any_series_of_contexts_is_stored_exactly(series):
    path = (Event(kind="prompt", author="log", message=Message(role="system", content="a")), note("b"))
    contexts = [Context(tuple(Message(role="user", content=word) for word in words), ()) for words in series]
    for context in contexts:
        turn = Event(kind="action", author="policy", message=Message(role="assistant"), view=view_of(context, path))
        path += (Event.model_validate_json(turn.to_json()), note("c"))
    assert list(recorded_contexts(path).values()) == contexts


def test_an_async_loop_can_stream_and_hear_its_user():
    async def loop(harness):
        messages = [{"role": "user", "content": harness.task.prompt}]
        async with openai.AsyncOpenAI(base_url=harness.base_url, api_key=harness.api_key) as client:
            while True:
                async with client.chat.completions.stream(
                    model="any",
                    messages=messages,
                    tools=[s | {"function": s["function"] | {"strict": True}} for s in harness.schemas],
                ) as stream:
                    said = (await stream.get_final_completion()).choices[0].message
                messages.append(said.model_dump(exclude_none=True))
                for made in said.tool_calls or ():
                    result = await harness.async_tools[made.function.name](**made.function.parsed_arguments)
                    messages.append({"role": "tool", "tool_call_id": made.id, "content": result})
                if not said.tool_calls:
                    if (words := await harness.anext_user_turn()) is None:
                        return
                    messages.append({"role": "user", "content": words})

    task = Task(id="1", prompt="Deposit.", data={"amount": 11}, user=["11"])
    episode = play(own(loop), in_turn("How much?", DEPOSIT, "Done."), task=task)
    assert episode.passed
    assert contents(episode) == ["How much?", "11", "deposit(amount=11)", "ok", "Done."]


def test_the_address_takes_only_its_episodes_key_and_the_key_is_not_stored():
    def loop(harness):
        with pytest.raises(openai.AuthenticationError):
            aside(replace(harness, api_key="another"), "Hello?")
        raise ValueError(f"bad key {harness.api_key}")

    model = in_turn("Done.")
    verdict = play(own(loop), model).verdict
    assert (verdict.outcome, verdict.stop_reason, model.requests) == ("unscored", "agent_error", [])
    assert "crash: the agent raised ValueError: bad key [key] (test_episodes.py" in verdict.error


@pytest.mark.parametrize("turn", [call("transfer"), together(call("balance"), call("transfer"))])
def test_a_loop_that_dies_of_the_models_invalid_call_has_failed(turn):
    runner = own(converse)
    episode = play(runner, in_turn(turn))
    assert (episode.verdict.outcome, episode.verdict.stop_reason) == ("failed", "aborted")
    assert episode.path[-1].error == "invalid"
    assert branch_of(episode, runner, in_turn(DEPOSIT, "Done."), 2).passed


def test_a_loop_that_keeps_its_original_tools_is_unscored():
    class Asked(Bank):
        def verify(self, answer):
            return answer == "It is 7."

    runner = own(converse, Asked, run=lambda harness, calls: ["7"])
    verdict = play(runner, in_turn(call("balance"), "It is 7.")).verdict
    assert (verdict.outcome, verdict.error.partition(":")[0]) == ("unscored", "own_tools")
    assert play(runner, in_turn(DEPOSIT, "It is 7.")).passed  # a write may be blocked


def test_a_script_can_hold_a_question_that_no_simulated_user_answered():
    task = Task(id="1", prompt="Deposit.", data={"amount": 11}, user="You want to deposit 11.")
    model, script = in_turn(None, None, DEPOSIT, "Done."), ["How much?", call("balance")]
    assert play(own(converse), model, task=task, user=Scripted(lambda request: "[END]"), context=script).passed
    assert [message.content for message in model.requests[0].history[2:]] == ["How much?", "", "0"]


def test_the_order_of_parallel_calls_decides_nothing():
    def in_threads(harness, calls):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(lambda one: one_by_one(harness, [one])[0], calls))

    for run in (in_threads, lambda harness, calls: one_by_one(harness, calls[::-1])[::-1]):
        model = in_turn(together(DEPOSIT, call("balance")), "Done.")
        assert contents(play(own(converse, run=run), model))[1:3] == ["ok", "11"]
        assert [message.content for message in model.requests[1].history[-2:]] == ["ok", "11"]


def test_a_call_that_the_loop_blocks_never_runs_and_gets_no_loss():
    def guarded(harness, calls):
        harness.tools["balance"]()
        return ["Too much."] if calls[0][1]["amount"] > 50 else one_by_one(harness, calls)

    runner = own(converse, run=guarded)
    episode = play(runner, model := in_turn(call("deposit", amount=99), DEPOSIT, "Done."))
    assert episode.passed
    assert (episode.path[2].kind, trainable_turns(episode)) == ("interrupted", (4, 6))
    assert branch_of(episode, runner, model, 6).path == episode.path


def test_a_changed_call_runs_as_the_loops_own():
    runner = own(converse, run=lambda harness, calls: [harness.tools["deposit"](11)])
    episode = play(runner, model := in_turn(call("deposit", amount=99), "Done."))
    assert episode.passed
    assert [(event.kind, event.author) for event in episode.path[2:5:2]] == [
        ("interrupted", "policy"),
        ("action", "loop"),
    ]
    assert trainable_turns(episode) == (6,)
    assert branch_of(episode, runner, model, 6).path == episode.path


def test_a_write_that_ran_with_its_turn_but_was_dropped_is_unscored():
    runner = own(converse, run=lambda harness, calls: [*one_by_one(harness, calls[:1]), "Skipped."])
    verdict = play(runner, in_turn(together(call("balance"), DEPOSIT), "Done.")).verdict
    assert (verdict.outcome, verdict.error.partition(":")[0]) == ("unscored", "dropped_call")


def test_an_external_call_never_runs_before_the_loop_makes_it():
    sent = []

    class Mailer(Bank):
        @tool(effect="external")
        def mail(self) -> None:
            """Send mail."""
            sent.append(1)

    verdict = play(own(converse, Mailer), in_turn(together(DEPOSIT, call("mail")), "Done.")).verdict
    assert (verdict.error.partition(":")[0], sent) == ("external_call", [])


def test_the_loops_own_calls_meet_faults_and_get_no_loss():
    def retrying(harness, calls):
        [result] = one_by_one(harness, calls)
        return one_by_one(harness, calls) if result.startswith("Error") else [result]

    def loop(harness):
        converse(harness, system=f"The balance is {harness.tools['balance']()}.", run=retrying)

    runner, model = own(loop), in_turn(DEPOSIT, "Done.")
    episode = play(runner, model, faults=(Fault(kind="transient", tool="deposit"),))
    assert episode.passed
    assert [event.author for event in episode.path if event.kind == "action"] == ["loop", "policy", "loop", "policy"]
    assert trainable_turns(episode) == (4, 8)
    assert [branch_of(episode, runner, model, events).path for events in (4, 6, 8)] == [episode.path] * 3
    play(runner, model, context=[call("deposit", amount=3)])  # a planted mistake comes after the loop's first read
    assert model.requests[-1].history[0].content == "The balance is 0."


def test_side_calls_are_counted_replayed_and_never_guided():
    def loop(harness):
        route = aside(harness, "Which desk?", response_format={"type": "json_object"}).content
        converse(harness, system=f"You work at {route}.")

    desks, teller = itertools.count(), in_turn(DEPOSIT, "Done.")
    model = Scripted(lambda request: teller.policy(request) if request.tools else f"desk {next(desks)}")
    episode = play(runner := own(loop), model, guidance="Be exact.")
    assert (episode.usage.calls, trainable_turns(episode)) == (3, (2, 4))
    assert [bool(request.guidance) for request in model.requests] == [False, True, True]
    assert "JSON" in model.requests[0].history[-1].content
    assert "Be exact" not in "".join(event.to_json() for event in episode.path)
    branch = branch_of(episode, runner, model, 4)
    assert (branch.path, branch.usage.calls) == (episode.path, 1)


def test_a_clock_is_no_divergence_but_another_prompt_is():
    model = in_turn(DEPOSIT, "Done.")
    episode = play(own(converse, system="It is Monday, 2031-03-03T09:59:01. Be kind."), model)
    later = branch_of(episode, own(converse, system="It is Tuesday, 2031-03-04T10:00:12. Be kind."), model, 4)
    assert later.passed
    assert recorded_contexts(later.path)[4] == seen(model.requests[-1])
    verdict = branch_of(episode, own(converse, system="It is Monday, 2031-03-03T09:59:01. Be rude."), model, 4).verdict
    assert (verdict.outcome, verdict.stop_reason) == ("unscored", "replay_differs")
    assert all(part in verdict.error for part in ("divergence: at message 2", "Be rude", "Be kind"))


def test_a_correction_reaches_a_loop_that_has_no_user():
    runner, model = own(converse, talks=False), in_turn("Done.", DEPOSIT, "Done.")
    branch = branch_of(play(runner, model), runner, model, 3, context=[note("You forgot.")])
    assert branch.passed
    assert [message.content for message in model.requests[-1].history[2:]] == ["Done.", "You forgot.", "", "ok"]
    assert recorded_contexts(branch.path)[6] == seen(model.requests[-1])


def test_what_the_loop_trimmed_away_is_not_visible_to_the_leak_check():
    task, words = Task(id="1", prompt="Use code_77."), "I used code_77."
    whole = play(own(converse), in_turn(words), task=task)
    trimmed = play(
        own(converse, shown=lambda messages: [{"role": "user", "content": "Go."}]), in_turn(words), task=task
    )
    assert find_leak(whole.path, [2], "Try code_77.", "") is None
    assert find_leak(trimmed.path, [2], "Try code_77.", "").reason == "value_from_guidance"


def test_limits_stop_a_loop_that_has_none():
    model = Scripted(lambda request: call("balance"))
    assert (play(own(converse), model, max_turns=3).verdict.stop_reason, len(model.requests)) == ("max_turns", 3)
    cut = Completion(Message(role="assistant", content="I wi"), "length", Usage(calls=1))
    assert play(own(converse), in_turn(cut)).verdict.stop_reason == "max_tokens"

    def spinning(harness):
        while True:
            with suppress(Exception):
                harness.tools["balance"]()

    assert play(own(spinning), model).verdict.error.startswith("runaway")


def test_a_loop_that_hangs_is_unscored(monkeypatch):
    monkeypatch.setattr("mulligan.rollout.own_agent.loading._SECONDS_TO_UNWIND", 0.01)
    release = threading.Event()
    verdict = play(own(lambda harness: release.wait(), patience=0.05), in_turn("Done.")).verdict
    release.set()
    assert (verdict.outcome, verdict.error.partition(":")[0]) == ("unscored", "hang")


def test_the_sdks_retry_of_a_slow_request_is_the_same_turn():
    class Slow(Scripted):
        async def complete(self, request):
            await asyncio.sleep(0.3)
            return await super().complete(request)

    def loop(harness):
        client = client_of(harness, timeout=0.2, max_retries=5)
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}], tools=harness.schemas)

    model = Slow(lambda request: "Done.")
    assert (contents(play(own(loop), model)), len(model.requests)) == (["Done."], 1)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"tool_choice": "required"}, "cannot have tool_choice"),
        ({"n": 2}, "cannot have n"),
        ({"tools": [{"type": "function", "function": {"name": name}} for name in ("balance", "pay")]}, "offers pay"),
    ],
)
def test_a_request_that_cannot_be_honoured_is_refused(fields, complaint):
    with pytest.raises(MulliganError, match=complaint):
        play(own(lambda harness: aside(harness, "Hi", **{"tools": harness.schemas} | fields)), in_turn("Done."))


def test_langchain_derives_each_tools_schema_and_runs_it():
    pytest.importorskip("langgraph")
    from langchain_core.utils.function_calling import convert_to_openai_tool
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    class Payee(BaseModel):
        name: str

    class Payer(Bank):
        @tool(effect="write")
        def pay(self, payee: Payee, speed: Literal["slow", "fast"] = "slow") -> str:
            """Pay someone."""
            return f"{payee.name} {speed}"

    async def loop(harness):
        node = ToolNode(list(harness.async_tools.values()))
        offered = [convert_to_openai_tool(each) for each in node.tools_by_name.values()]
        llm = ChatOpenAI(base_url=harness.base_url, api_key=harness.api_key, streaming=True).bind_tools(offered)
        graph = StateGraph(MessagesState).add_node("tools", node)
        graph.add_node("model", lambda state: {"messages": [llm.invoke(state["messages"])]})
        graph.add_edge(START, "model").add_edge("tools", "model").add_conditional_edges("model", tools_condition)
        await graph.compile().ainvoke({"messages": [("user", harness.task.prompt)]})

    model = in_turn(call("deposit"), together(call("pay", payee={"name": "Bo"}), DEPOSIT), "Done.")
    episode = play(own(loop, Payer), model)
    assert episode.passed
    assert (episode.path[3].error, contents(episode)[3], trainable_turns(episode)) == ("invalid", "Bo slow", (4, 7))
    schemas = model.requests[0].tools[-1].parameters["properties"]
    assert schemas["speed"]["enum"] == ["slow", "fast"]
    assert schemas["payee"]["properties"]["name"]["type"] == "string"
