import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mulligan
from mulligan import Fault, call
from mulligan.core.episode import Label
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Sampling, Usage
from mulligan.core.skills import Diagnosis
from mulligan.core.tree import note
from mulligan.data.pairs import Pair, select_pairs
from mulligan.data.review import review_log
from mulligan.store import Store
from mulligan.store.findings import Basis
from tests.pipeline.test_guarantees import SECRET, bases, environment, erratic, seeds
from tests.support.bank import Bank
from tests.support.scripted import Scripted, in_turn, play, stored

READ, RIGHT, WRONG = call("balance"), call("deposit", amount=11), call("deposit", amount=12)
ADVICE = "Count every coin twice before you bank it."


def episode(*turns, marked=None, **branch):
    return play(Bank, in_turn(*turns), **branch).model_copy(update=marked or {})


@pytest.fixture
def pair_up(tmp_path):
    """Stores the episodes under their keywords. Gives each pair as (chosen, rejected, branch, guided), and reasons."""

    def pair_up(*, guided=False, labels=None, diagnoses=None, **episodes):
        with Store.open(tmp_path, "create") as store:
            job = store.jobs.start("collect", {}, {})
            for id, played in episodes.items():
                store.add(played.model_copy(update={"id": id, "job": job}), review_log(played, hidden=""))
            store.findings.add_labels(labels or {})
            for id, diagnosis in (diagnoses or {}).items():
                store.findings.add_diagnosis(id, diagnosis, Basis())
            found = [fate for fate in select_pairs(store, guided=guided) if fate not in ("failed", "unscored")]
        return [(p.chosen.id, p.rejected.id, p.branch, p.guided) if isinstance(p, Pair) else p for p in found]

    return pair_up


def test_the_failure_with_the_longest_shared_prefix_is_rejected(pair_up):
    found = pair_up(good=episode(READ, RIGHT, "Done."), early=episode("No."), late=episode(READ, WRONG, "Done."))
    assert found == [("good", "late", 4, False)]


def test_equally_near_failures_take_turns_and_no_pair_repeats(pair_up):
    passes = {"a": episode(RIGHT, "Done."), "b": episode(RIGHT, "Done!"), "twin": episode(RIGHT, "Done.")}
    found = pair_up(**passes, x=episode("No."), y=episode("Never."), z=episode("No."))
    assert found.count("duplicate") == 1
    assert sorted(fate[1] for fate in found if fate != "duplicate") == ["x", "y"]


@pytest.mark.parametrize(
    ("marked", "reason"),
    [
        ({"faults": (Fault(kind="transient", tool="balance"),)}, "different_state"),
        ({"environment": "another"}, "different_state"),
        ({"sampling": Sampling(max_tokens=5)}, "different_budget"),
        ({"max_turns": 1}, "different_budget"),
        ({"guidance": ADVICE}, "guided"),
        ({"recorded": True}, "no_failure_to_pair"),
        ({"omission": "missing_result"}, "no_failure_to_pair"),
        ({"task": Bank.tasks("train")[1]}, "no_failure_to_pair"),
    ],
)
def test_an_unfair_failure_is_refused_by_name(pair_up, marked, reason):
    assert pair_up(good=episode(RIGHT, "Done."), bad=episode("No.", marked=marked)) == [reason]


def test_a_failure_that_is_not_the_policys_is_never_rejected(pair_up):
    outage = episode("Down.")
    verdict = outage.verdict.model_copy(update={"outcome": "unscored", "stop_reason": "model_error", "error": "down"})
    found = pair_up(
        good=episode(RIGHT, "Done."),
        outage=outage.model_copy(update={"verdict": verdict}),
        vetoed=episode("No."),
        misjudged=episode("Never."),
        labels={"vetoed": Label(veto=True)},
        diagnoses={"misjudged": Diagnosis(message_index=2, cause="evaluator_error", evidence="")},
    )
    assert found == ["no_failure_to_pair"]


def test_a_task_that_was_held_out_gives_no_pair(pair_up):
    found = pair_up(good=episode(RIGHT, "Done."), bad=episode("No."), dev=episode("Later.", marked={"split": "dev"}))
    assert set(found) == {"held_out_task"}


def test_a_pass_that_a_person_overruled_is_not_chosen(pair_up):
    found = pair_up(good=episode(RIGHT, "Done."), bad=episode("No."), labels={"good": Label(outcome="failed")})
    assert found == ["labelled_failed"]


@pytest.mark.parametrize(("limit", "fate"), [(2, "different_budget"), (3, ("retry", "bad", 4, False))])
def test_a_retry_may_not_win_through_the_fresh_budget_of_its_branch(pair_up, limit, fate):
    bad = episode(READ, READ, READ, max_turns=limit)
    retry = episode(READ, RIGHT, "Done.", history=bad.path[:4], max_turns=limit)
    assert pair_up(retry=retry, bad=bad) == [fate]


def test_a_correction_pairs_only_with_a_try_after_the_same_correction(pair_up):
    bad = episode("No.")

    def corrected(words, *turns):
        return episode("No.", *turns, history=bad.path, context=[note(words)], marked={"method": "ur", "guidance": "x"})

    good = corrected("Please do.", RIGHT, "Done.")
    assert pair_up(good=good, bad=bad, other=corrected("Are you sure?", "Yes.")) == ["different_feedback"]
    assert pair_up(same=corrected("Please do.", "Never.")) == [("good", "same", 4, False)]


def test_planted_and_scripted_turns_are_never_compared(pair_up):
    planted, shown = episode(WRONG, "Done.", context=[WRONG]), episode(script=[RIGHT, "Done."])
    assert pair_up(good=episode(RIGHT, "Done."), planted=planted) == ["not_the_policys_turns"]
    mended = episode(WRONG, call("deposit", amount=-1), "Done.", context=[WRONG])
    assert Counter(pair_up(mended=mended, shown=shown)) == {
        ("mended", "planted", 4, False): 1,
        "not_the_policys_turns": 2,
    }


def test_a_guided_answer_is_marked_and_never_hides_its_unguided_twin(pair_up):
    advised = episode(RIGHT, "Done.", marked={"method": "sr", "guidance": ADVICE})
    assert pair_up(advised=advised, bad=episode("No.")) == ["guided"]
    assert pair_up(guided=True) == [("advised", "bad", 2, True)]
    assert pair_up(plain=episode(RIGHT, "Done."), guided=True) == [("plain", "bad", 2, False), "duplicate"]


def test_a_failure_that_leaks_its_guidance_is_left_out(pair_up):
    leaky = episode(ADVICE, marked={"guidance": ADVICE})
    assert pair_up(good=episode(RIGHT, "Done."), leaky=leaky, guided=True) == ["no_failure_to_pair"]


def test_a_turn_cut_by_the_length_limit_can_be_rejected(pair_up):
    cut = Completion(Message(role="assistant", content="Well, well, we"), "length", Usage(calls=1))
    assert pair_up(good=episode(RIGHT, "Done."), cut=episode(cut)) == [("good", "cut", 2, False)]


def test_a_later_job_changes_no_pair_of_an_earlier_one(tmp_path):
    def collect(*turns):
        return mulligan.collect(tmp_path, env=Bank, model=Scripted(in_turn(*turns).policy, str(turns)), tasks=1)

    collect("No.")
    job = mulligan.repair(tmp_path, env=Bank, model=in_turn(READ, RIGHT, "Done."), method="retry").job
    collect(READ, "Never.")
    with Store.open(tmp_path) as store:
        [own], [nearest] = select_pairs(store, jobs=[job]), select_pairs(store, ["retry"])
    assert (own.rejected.id, own.branch, nearest.branch) == (own.chosen.parent, 2, 4)


def policy_turns(path):
    return sum(event.message.role == "assistant" for event in path)


@settings(max_examples=6)
@given(bases, seeds, st.integers(2, 4), st.integers(2, 4))
def test_every_pair_of_a_random_run_is_fair(base, seed, first_budget, second_budget):
    options = {"env": environment(base), "model": erratic(0.5, outages=0.03), "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        mulligan.collect(run, tasks=2, samples=8, faults=0.2, mistakes=0.2, max_turns=first_budget, **options)
        methods = "sr,ur,retry,retry-sr,retry-forward"
        mulligan.repair(run, method=methods, attempts=2, max_turns=second_budget, **options)
        reviews = {played.id: review for played, review in stored(run)}
        with Store.open(run) as store:
            strict, loose = list(select_pairs(store)), list(select_pairs(store, guided=True))
            assert list(select_pairs(store)) == strict
            assert len(strict) == len(loose) == len(list(store.candidates()))

    assert not any(pair.guided for pair in strict if isinstance(pair, Pair))
    for fates in (strict, loose):
        pairs = [pair for pair in fates if isinstance(pair, Pair)]
        assert len({str(pair.chosen.path) for pair in pairs}) == len(pairs) > 0
        for pair in pairs:
            chosen, rejected, branch = pair.chosen, pair.rejected, pair.branch
            assert (reviews[chosen.id].rejection, rejected.verdict.outcome) == (None, "failed")
            assert (chosen.task, chosen.faults, chosen.sampling) == (rejected.task, rejected.faults, rejected.sampling)
            assert chosen.path[:branch] == rejected.path[:branch]
            assert chosen.path[branch].message != rejected.path[branch].message
            left = rejected.max_turns - policy_turns(rejected.path[rejected.branch : branch])
            assert policy_turns(chosen.path[branch:]) <= left
            assert pair.guided == ("sr" in (chosen.method, rejected.method))
            for side in (chosen, rejected):
                assert (side.split, side.path[branch].author) == ("train", "policy")
                assert branch >= side.branch
                assert {event.author for event in side.path[branch:]} <= {"policy", "environment"}
                assert SECRET not in str(side.path)
