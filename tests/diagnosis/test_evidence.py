import json
from collections import Counter

import pytest

import mulligan
from benchmarks.diagnosis import measure
from mulligan import MulliganError, Task, ToolError, call, tool
from mulligan.core.errors import ModelError
from mulligan.methods.confirming import fisher_one_sided
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, careless_teller, contents, in_turn, stored


class NoReference(Bank):
    def reference(self):
        return []


def diagnosis_of(run):
    return mulligan.show(run).diagnosis


def critic(**opinion):
    return Scripted(lambda request: f"Let me think {{}}.\n```json\n{json.dumps(opinion)}\n```", "critic")


def test_planted_mistakes_are_found_among_harmless_noise():
    hits = sum(measure(episodes=120, seed=2).values(), Counter())
    assert hits["with reference"] >= 0.95 * hits["episodes"]
    assert hits["without"] > max(hits["first turn"], hits["last turn"])


@pytest.mark.parametrize(
    ("turns", "status", "index"),
    [
        ([call("deposit", amount=12), "Done."], "verified", 2),
        ([call("deposit", amount=11), call("deposit", amount=11), "Done."], "verified", 4),
        ([call("balance"), "Done."], "verified", 4),
        ([call("deposit", amount=11), "No."], "verified", 4),
        ([call("deposit", amount=12), "No."], "hypothesis", 2),
    ],
)
def test_a_difference_is_verified_only_if_undoing_it_alone_passes(tmp_path, turns, status, index):
    mulligan.collect(tmp_path, env=Bank, model=in_turn(*turns), tasks=1)
    mulligan.diagnose(tmp_path, env=Bank)
    mulligan.diagnose(tmp_path)  # knowing less must not replace it
    assert (diagnosis_of(tmp_path).status, diagnosis_of(tmp_path).message_index) == (status, index)


def test_failures_are_grouped_by_pattern_with_the_most_common_first(tmp_path):
    def policy(request):
        return "Done." if "11" in request.history[1].content else careless_teller(request)

    mulligan.collect(tmp_path, env=Bank, model=Scripted(policy))
    patterns = mulligan.diagnose(tmp_path, env=Bank).patterns
    assert [(p.pattern, p.failures) for p in patterns] == [
        ("wrong amount in deposit", 5),
        ("finishes without deposit", 1),
    ]


def test_a_suspect_verifier_is_flagged_and_its_failures_are_not_repaired(tmp_path):
    class Unsound(Bank):
        def verify(self, answer):
            return {11: False, 12: True}.get(self.task.data["amount"], super().verify(answer))

    options = {"env": Unsound, "model": Scripted(careful_teller)}
    mulligan.collect(tmp_path, **options)
    result = mulligan.diagnose(tmp_path, env=Unsound)
    assert result.suspect_verifier == {"11": "the reference solution fails", "12": "doing nothing passes"}
    assert result.causes == {"evaluator_error": 1}
    assert mulligan.repair(tmp_path, method="sr", **options).rejections == {"evaluator_error": 1}


@pytest.mark.parametrize(
    ("user", "agent", "cause", "index"),
    [
        (["Make it 31.", "[END]"], [call("deposit", amount=31), "Done."], "user_error", 3),
        (["[END]"], [], "user_error", 2),
        (["Never mind.", "[END]"], ["Bye."], "user_error", 2),
        (["Make it 11.", "[END]"], [call("deposit", amount=31), "Done."], "wrong_arguments", 4),
    ],
)
def test_a_simulated_users_error_is_told_from_the_agents(tmp_path, user, agent, cause, index):
    class Counter(Bank):
        @classmethod
        def tasks(cls, split):
            return [Task(id=split, prompt=f"Hello {split}.", data={"amount": 11}, user="You want to deposit 11.")]

    mulligan.collect(tmp_path, env=Counter, model=in_turn("How much?", *agent), user_model=in_turn(None, *user))
    mulligan.diagnose(tmp_path, env=Counter)
    assert (diagnosis_of(tmp_path).cause, diagnosis_of(tmp_path).message_index) == (cause, index)


def test_a_critic_gives_a_hypothesis_where_rules_cannot_and_is_asked_once(tmp_path):
    mulligan.collect(tmp_path, env=NoReference, model=Scripted(careless_teller), tasks=1)
    assert mulligan.diagnose(tmp_path).causes == {"unknown": 1}
    model = critic(message_index=2, cause="wrong_arguments", reason="One too many.")
    for options in ({"critic_model": model}, {"critic_model": model}, {"env": NoReference}):
        assert mulligan.diagnose(tmp_path, **options).causes == {"wrong_arguments": 1}
    assert (diagnosis_of(tmp_path).source, diagnosis_of(tmp_path).status) == ("critic", "hypothesis")
    assert len(model.requests) == 1
    assert "[2] assistant: deposit(amount=12)" in model.requests[0].history[1].content


@pytest.mark.parametrize("opinion", [{"message_index": 3}, {"message_index": 99}, {"message_index": None}, {"x": 1}])
def test_a_critic_that_blames_no_turn_of_the_agent_leaves_it_unknown(tmp_path, opinion):
    mulligan.collect(tmp_path, env=NoReference, model=Scripted(careless_teller), tasks=1)
    assert mulligan.diagnose(tmp_path, critic_model=critic(**opinion)).causes == {"unknown": 1}


def test_a_critics_outage_is_tried_again(tmp_path):
    def down(request):
        raise ModelError("down")

    mulligan.collect(tmp_path, env=NoReference, model=Scripted(careless_teller), tasks=1)
    assert mulligan.diagnose(tmp_path, critic_model=Scripted(down, "critic")).causes == {"unknown": 1}
    assert mulligan.diagnose(tmp_path, critic_model=critic(message_index=2)).causes == {"wrong_plan": 1}


def test_fishers_test_on_known_tables():
    assert fisher_one_sided(3, 4, 1, 4) == pytest.approx(17 / 70)
    assert fisher_one_sided(4, 8, 0, 8) == pytest.approx(70 / 1820)
    assert fisher_one_sided(0, 8, 0, 8) == 1


@pytest.mark.parametrize(("blamed", "status"), [(2, "verified"), (4, "hypothesis")])
def test_replay_verifies_the_turn_that_matters_within_its_budget(tmp_path, blamed, status):
    def never_mends(request):
        return careful_teller(request) if len(request.history) == 2 else "Done."

    mulligan.collect(tmp_path, env=NoReference, model=Scripted(careless_teller), tasks=3)
    model = Scripted(never_mends)
    options = {"env": NoReference, "model": model, "critic_model": critic(message_index=blamed), "replay_budget": 40}
    for _ in range(2):
        result = mulligan.diagnose(tmp_path, **options)
    assert result.verified == (2 if status == "verified" else 0)
    assert len(stored(tmp_path, method="replay-before")) == 16
    assert len(stored(tmp_path, method="replay-after")) == (16 if blamed == 2 else 0)
    assert not any(request.guidance for request in model.requests)
    assert mulligan.audit(tmp_path, env=NoReference).violations == []


@pytest.fixture
def labelled(tmp_path):
    """Labels the one failure and the one success of a run, from a file in which their ids are filled in."""

    def policy(request):
        return careless_teller(request) if "11" in request.history[1].content else careful_teller(request)

    mulligan.collect(tmp_path, env=Bank, model=Scripted(policy), tasks=2)
    ids = {episode.verdict.outcome: episode.id[:10] for episode, _ in stored(tmp_path)}

    def load(name, text):
        (tmp_path / name).write_bytes(text.replace("FAILURE", ids["failed"]).replace("SUCCESS", ids["passed"]).encode())
        return mulligan.label(tmp_path, tmp_path / name)

    return load


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.jsonl", '{"id": "FAILURE", "message_index": 4, "cause": "wrong_plan", "outcome": null}\n'),
        ("labels.json", '[{"id": "FAILURE", "message_index": 4, "cause": "wrong_plan"}]'),
        ("labels.csv", "\ufeff\r\nID;Message index;Cause;Veto\r\n;;;\r\nFAILURE; 4 ;Wrong_Plan;\r\n"),
    ],
)
def test_a_persons_wrong_turn_overrides_every_other_source(tmp_path, labelled, name, text):
    options = {"env": Bank, "model": Scripted(careful_teller), "method": "sr"}
    mulligan.repair(tmp_path, **options)
    labelled(name, text)
    mulligan.diagnose(tmp_path, env=Bank, critic_model=critic(message_index=2))
    assert (diagnosis_of(tmp_path).source, diagnosis_of(tmp_path).message_index) == ("label", 4)
    mulligan.repair(tmp_path, **options)
    assert ["deposit(amount=12)", "ok", "deposit(amount=-1)"] in [
        contents(e)[:3] for e, _ in stored(tmp_path, method="sr")
    ]


def test_an_outcome_or_a_veto_keeps_an_episode_and_its_repairs_out(tmp_path, labelled):
    mulligan.repair(tmp_path, env=Bank, model=Scripted(careless_teller), method="sr")
    assert mulligan.stats(tmp_path).funnel.examples == 2
    assert labelled("labels.csv", "id,outcome,veto\nFAILURE,,yes\nSUCCESS,failed,\n").outcomes_changed == 1
    stats = mulligan.stats(tmp_path)
    assert stats.funnel.rejections == {"failed": 1, "vetoed": 1, "labelled_failed": 1}
    assert stats.outcomes_by_method["collect"].failed == 2
    assert mulligan.audit(tmp_path, env=Bank).violations == []


def test_a_label_cannot_make_a_verified_example_of_what_the_verifier_failed(tmp_path, labelled):
    labelled("labels.csv", "id,outcome\nFAILURE,passed\n")
    assert mulligan.diagnose(tmp_path).failures == 0
    assert mulligan.stats(tmp_path).funnel.examples == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("ffffffff,failed,", "line 3: id 'ffffffff' names no episode"),
        ("FAILURE,maybe,", "line 3: outcome: Input should be 'passed' or 'failed'"),
        ("FAILURE,,3", r"line 3: message 3 cannot be the wrong turn; choose among \[2, 4\]"),
        ("SUCCESS,passed,", "line 3: episode .* has another label"),
    ],
)
def test_one_bad_label_stores_none(tmp_path, labelled, row, message):
    with pytest.raises(MulliganError, match=message):
        labelled("labels.csv", f"id,outcome,message_index\nSUCCESS,failed,\n{row}\n")
    assert mulligan.stats(tmp_path).failed == 1


def test_logs_without_an_outcome_are_ranked_and_a_label_gives_them_one(tmp_path):
    def log(question, result, answer):
        made = {"id": "1", "type": "function", "function": {"name": "get_stock", "arguments": "{}"}}
        turns = [("user", question), ("assistant", None), ("tool", result), ("assistant", answer)]
        messages = [{"role": role, "content": content} for role, content in turns]
        messages[1]["tool_calls"], messages[2]["tool_call_id"] = [made], "1"
        return json.dumps({"messages": messages})

    (tmp_path / "logs.jsonl").write_text(f"{log('Fine?', '2', 'Two.')}\n{log('Bad?', 'Error: down', 'Sorry.')}\n")
    run = tmp_path / "run"
    mulligan.import_episodes(run, tmp_path / "logs.jsonl")
    result = mulligan.diagnose(run)
    worst, best = result.to_review
    assert (result.failures, best.score) == (0, 0)
    assert mulligan.show(run, worst.episode).episode.task.prompt == "Bad?"

    (tmp_path / "labels.csv").write_text(f"id,outcome\n{worst.episode},failed\n{best.episode},passed\n")
    mulligan.label(run, tmp_path / "labels.csv")
    assert mulligan.diagnose(run).causes == {"wrong_arguments": 1}
    assert mulligan.stats(run).funnel.rejections == {"failed": 1, "not_replayed": 1}


class Tickets(Bank):
    """A note is harmless, and a deposit after closing is lost."""

    closed = False

    @tool(effect="write")
    def note(self) -> str:
        return "noted"

    @tool(effect="write")
    def close_ticket(self) -> str:
        self.closed = True
        return "closed"

    def deposit(self, amount: int) -> str:
        return "ok" if self.closed else super().deposit(amount)

    def verify(self, answer):
        return self.closed and super().verify(answer)

    def reference(self):
        return [call("balance"), call("deposit", amount=11), call("close_ticket"), "Done."]


NOTE, CLOSE, RIGHT, WRONG = call("note"), call("close_ticket"), call("deposit", amount=11), call("deposit", amount=12)


@pytest.mark.parametrize(
    ("turns", "turn", "cause"),
    [
        ([NOTE, WRONG, CLOSE, "Done."], 1, "wrong_arguments"),
        ([NOTE, CLOSE, RIGHT, "Done."], 1, "wrong_plan"),
        ([CLOSE, "Done."], 0, "wrong_plan"),
        ([WRONG, call("deposit", amount=-12), RIGHT, "Done."], 3, "wrong_plan"),
        ([NOTE, RIGHT, CLOSE, "No."], 3, "answer_inconsistency"),
    ],
)
def test_undoing_tells_the_real_mistake_from_harmless_differences(tmp_path, turns, turn, cause):
    mulligan.collect(tmp_path, env=Tickets, model=in_turn(*turns), tasks=1)
    mulligan.diagnose(tmp_path, env=Tickets)
    found = diagnosis_of(tmp_path)
    assert (found.message_index // 2 - 1, found.cause, found.status) == (turn, cause, "verified")


def test_a_tools_own_timeout_is_a_fault_and_the_blind_retry_is_the_mistake(tmp_path):
    class Flaky(NoReference):
        def deposit(self, amount: int) -> str:
            super().deposit(amount)
            if len(self.entries) == 1:
                raise ToolError("gateway timed out")
            return "ok"

    mulligan.collect(tmp_path, env=Flaky, model=in_turn(RIGHT, RIGHT, "Done."), tasks=1)
    mulligan.diagnose(tmp_path)
    assert (diagnosis_of(tmp_path).message_index, diagnosis_of(tmp_path).cause) == (4, "environment_fault")


def test_a_critics_guess_that_the_agent_is_blameless_stops_no_repair(tmp_path):
    options = {"env": NoReference, "model": Scripted(careless_teller)}
    mulligan.collect(tmp_path, tasks=1, **options)
    mulligan.diagnose(tmp_path, critic_model=critic(message_index=1, cause="user_error"))
    assert mulligan.repair(tmp_path, method="sr", **options).repaired == 1


def test_labels_add_up_take_effect_at_once_and_take_loss_off_a_turn(tmp_path, labelled):
    mulligan.diagnose(tmp_path, env=Bank)
    labelled("a.csv", "id,veto\nFAILURE,yes\n")
    assert diagnosis_of(tmp_path).status == "verified"
    assert labelled("b.csv", "id,message_index\nFAILURE,4\nSUCCESS,2\n").vetoes == 1
    assert diagnosis_of(tmp_path).source == "label"
    assert [review.trained for _, review in stored(tmp_path, outcome="passed")] == [(4,)]


def test_a_veto_bars_an_examples_duplicates_too(tmp_path):
    mulligan.collect(tmp_path, env=Bank, model=Scripted(careful_teller), tasks=1, samples=2)
    (tmp_path / "labels.csv").write_text(f"id,veto\n{stored(tmp_path)[0][0].id},yes\n")
    mulligan.label(tmp_path, tmp_path / "labels.csv")
    assert mulligan.stats(tmp_path).funnel.rejections == {"vetoed": 2}
