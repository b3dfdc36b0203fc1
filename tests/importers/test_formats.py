import copy
import json

import pytest

from mulligan import call
from mulligan.core.messages import guess_effect
from mulligan.core.tree import agent_view, executed_calls, messages_of
from mulligan.data.importers import read_episodes
from mulligan.data.review import review_log
from tests.importers.logs import CHAT, FORMS, SCHEMA, calls, read, read_one, result, save, says, user
from tests.support.bank import Bank
from tests.support.scripted import in_turn, play


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_messages_that_the_agent_loop_writes(tmp_path, form):
    played = play(Bank, in_turn(call("deposit", amount=11), "Done."))
    (found,) = read_episodes(save(tmp_path, FORMS[form]), "job")
    assert found.format == form.split()[0]
    assert messages_of(found.episode.path) == messages_of(played.path)
    assert [event.kind for event in found.episode.path] == [event.kind for event in played.path]


@pytest.mark.parametrize("form", ["openai-chat", "openai-responses", "anthropic", "sharegpt", "atif"])
def test_tools_are_read(tmp_path, form):
    (tool,) = read_one(tmp_path, FORMS[form]).path[0].tools
    assert (tool.name, tool.description, tool.parameters) == ("deposit", "Add.", SCHEMA)


def test_a_tool_without_a_schema_gets_an_effect_but_no_invented_schema(tmp_path):
    turns = [user("Go."), calls(("a", "get_user", {}), ("b", "refund", {})), result("a", "1"), result("b", "2")]
    episode = read_one(tmp_path, {"messages": turns, "tools": ["get_user"]})
    assert episode.path[0].tools == ()
    assert [made.effect for made in executed_calls(episode.path)] == ["read", "write"]
    assert {guess_effect(name) for name in ("listFiles", "mcp__git__show", "web_search", "think")} == {"read"}
    assert {guess_effect(name) for name in ("checkout", "issue_refund", "", "bash")} == {"write"}


@pytest.mark.parametrize(
    ("fields", "outcome", "score"),
    [
        ({}, "unscored", None),
        ({"reward": None}, "unscored", None),
        ({"reward": 1}, "passed", 1),
        ({"reward": -1}, "failed", 0),
        ({"score": "0.5"}, "failed", 0.5),
        ({"score": 0.9, "passed": True}, "passed", 0.9),
        ({"score": 7}, "unscored", None),
        ({"score": float("nan")}, "unscored", None),
        ({"success": False}, "failed", 0),
        ({"outcome": "Success"}, "passed", 1),
        ({"outcome": "timeout"}, "unscored", None),
        ({"metadata": {"resolved": True}}, "passed", 1),
        ({"verifier_result": {"rewards": {"reward": 0}}}, "failed", 0),
    ],
)
def test_outcomes(tmp_path, fields, outcome, score):
    verdict = read_one(tmp_path, {"messages": CHAT, **fields}).verdict
    assert (verdict.outcome, verdict.score, bool(verdict.error)) == (outcome, score, outcome == "unscored")


def test_a_tau_bench_crash_is_unscored(tmp_path):
    verdict = read_one(tmp_path, {"task_id": 3, "reward": 0.0, "info": {"error": "timed out"}, "traj": []}).verdict
    assert (verdict.outcome, verdict.stop_reason, verdict.error) == ("unscored", "environment_error", "timed out")


def test_a_tau2_user_calls_tools_out_of_the_agents_sight(tmp_path):
    results = copy.deepcopy(FORMS["tau2"])
    own = [user(None) | {"tool_calls": [{"id": "a", "name": "pay", "arguments": {}}]}, result("a", "Error: no card")]
    results["simulations"][0]["messages"][:0] = [says("Hello!"), user("Hi."), says("Please pay."), *own]
    results["simulations"][0]["reward_info"]["reward"] = 1
    episode = read_one(tmp_path, dict(reversed(results.items())))
    assert (episode.task.id, episode.task.family, episode.task.prompt, episode.model) == ("7", "bank", "Hi.", "m")
    assert [event.kind for event in episode.path[:7]] == [*["prompt"] * 3, "action", "aside", "aside", "reply"]
    assert [index for index, _ in agent_view(episode.path)] == [0, 1, 2, 3, 6, 7, 8, 9]
    assert [made.name for made in executed_calls(episode.path)] == [step.name for step in episode.reference]
    assert review_log(episode, "").trained == (3, 7, 9)


def test_results_find_their_calls_when_ids_repeat_or_come_out_of_order(tmp_path):
    turns = [
        user("Go."),
        *(calls(("a", "one", {}), ("b", "two", {})), result("b", "two"), result("a", "one")),
        *(calls(("a", "three", {}), ("a", "four", {})), result("a", "four", name="four"), result("a", "three")),
        *(calls(("", "five", {}), ("", "six", {})), result("", "five"), result(None, "six")),
        *(calls(("c", "seven", {})), calls(("d", "eight", {})), result("c", "seven"), result("d", "eight")),
    ]
    episode = read_one(tmp_path, turns)
    made = list(executed_calls(episode.path))
    assert [each.result for each in made] == [each.name for each in made]
    assert len({each.call.id for each in made}) == 8
    assert (episode.omission, episode.verdict.stop_reason) == (None, "log_ends")
    assert agent_view(episode.path)[0][0] == 1


@pytest.mark.parametrize(
    ("content", "fields", "error"),
    [
        ("no", {"is_error": True}, "refused"),
        ("no", {"error": True}, "refused"),
        ("no", {"status": "error"}, "refused"),
        ("Error: no", {}, "refused"),
        ('{"error": "no"}', {}, "refused"),
        ('{"error": null}', {"error": False}, None),
        ("Errors found: 0", {}, None),
    ],
)
def test_an_error_makes_its_call_context_only(tmp_path, content, fields, error):
    episode = read_one(tmp_path, {"messages": [*CHAT[:3], result("a", content, **fields), CHAT[4]], "reward": 1})
    review = review_log(episode, "")
    assert (episode.path[3].error, review.trained, review.scope) == (error, (4,) if error else (2, 4), "recorded")


def test_unreadable_arguments_are_kept_as_a_malformed_turn(tmp_path):
    turns = [*CHAT[:2], calls(("x", "deposit", '{"amount": ')), result("x", "bad JSON"), *CHAT[2:]]
    episode = read_one(tmp_path, {"messages": turns, "reward": 1})
    broken, answer = episode.path[2:4]
    assert broken.message.malformed and '{"amount": ' in broken.message.content and not broken.message.tool_calls
    assert (answer.message.content, answer.error) == ("bad JSON", "invalid")
    assert review_log(episode, "").trained == (4, 6)


@pytest.mark.parametrize(
    ("turns", "omission"),
    [
        ([user([{"type": "text", "text": "This?"}, {"type": "image_url"}]), says("A cat.")], "non_text_content"),
        ([*CHAT[:3], result("a", [{"type": "image", "source": {}}]), CHAT[4]], "non_text_content"),
        ([CHAT[1], {"type": "web_search_call", "id": "w"}, CHAT[4]], "non_text_content"),
        ([*CHAT[:3], CHAT[4]], "missing_result"),
        ([*CHAT[:2], *CHAT[3:]], "missing_call"),
        ([*CHAT[:3], result("a", [{"type": "savings"}]), CHAT[4]], None),
    ],
)
def test_an_episode_that_the_path_cannot_hold_whole_is_no_example(tmp_path, turns, omission):
    assert review_log(read_one(tmp_path, {"messages": turns, "reward": 1}), "").rejection == omission


def test_a_turn_of_weight_zero_stays_context(tmp_path):
    turns = [*CHAT[:2], CHAT[2] | {"weight": 0}, *CHAT[3:]]
    assert review_log(read_one(tmp_path, {"messages": turns, "reward": 1}), "").trained == (4,)


def test_reasoning_is_kept_apart_from_words(tmp_path):
    thinking = says([{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}])
    item = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]}
    for turns in ([thinking], [item, says("Yes.")], [says("Yes.") | {"reasoning_content": "Hm."}]):
        (message,) = messages_of(read_one(tmp_path, [user("Well?"), *turns]).path[2:])
        assert (message.reasoning, message.content) == ("Hm.", "Yes.")


def test_interleaved_requests_join_into_their_conversations(tmp_path):
    def exchange(turns):
        return {"request": {"messages": turns[:-1]}, "response": {"choices": [{"message": turns[-1]}]}}

    other = [user("Hi."), says("Hello.")]
    records = read(save(tmp_path, *map(exchange, [CHAT[:3], CHAT[:3], other, CHAT, CHAT])))
    assert [(skip.reason, skip.place[-6:]) for skip in records[:2]] == [
        ("continued_later", f"line {n}") for n in (1, 2)
    ]
    assert [len(episode.path) for episode in records[2:]] == [3, 5, 5]


def test_responses_are_chained_by_previous_response_id(tmp_path):
    whole = FORMS["openai-responses"]
    first = {"request": whole | {"input": whole["input"][:1]}, "response": {"id": "r1", "output": whole["input"][1:3]}}
    request = {"instructions": whole["instructions"], "input": whole["input"][3:], "previous_response_id": "r1"}
    second = {"request": request, "response": {"id": "r2", "output": whole["output"]}}
    assert read(save(tmp_path, first, second))[-1].path == read_one(tmp_path, whole).path
    assert read_one(tmp_path, second).reason == "missing_history"


def test_messages_and_tools_may_be_json_strings(tmp_path):
    record = FORMS["openai-chat"]
    assert read_one(tmp_path, {key: json.dumps(value) for key, value in record.items()}) == read_one(tmp_path, record)
