from dataclasses import replace

import pytest

import mulligan
from mulligan import Skill, call
from mulligan.core.tree import NOT_RUN
from tests.rollout.test_loop import Corridor
from tests.support.bank import Bank, ReplayedBank
from tests.support.scripted import Scripted, careless_teller, contents, in_turn, stored

ADVICE = "Count every coin twice before you bank it."
RIGHT, WRONG = "deposit(amount=11)", "deposit(amount=12)"


class Advised(Bank):
    @classmethod
    def skills(cls):
        return [Skill(name="count", text=ADVICE)]


def after_a_read(request):
    return call("balance") if len(request.history) == 2 else careless_teller(without_the_read(request))


def without_the_read(request):
    return replace(request, history=request.history[:2] + request.history[4:])


def repair(run, method, policy=after_a_read, env=Advised, collect=None, **options):
    model = Scripted(policy)
    mulligan.collect(run, env=env, model=model, tasks=1, **(collect or {}))
    model.requests.clear()
    result = mulligan.repair(run, env=env, model=model, method=method, **options)
    return result, stored(run, method=method), model.requests


@pytest.mark.parametrize("env", [Advised, ReplayedBank])
@pytest.mark.parametrize(
    ("method", "turns", "trained", "guided_at"),
    [
        ("sr", ["balance()", "0", RIGHT, "ok", "Done."], (4, 6), 4),
        ("kr", ["balance()", "0", RIGHT, "ok", "Done."], (2, 4, 6), 2),
        ("forward", ["balance()", "0", WRONG, "ok", "deposit(amount=-1)", "ok", "Done."], (6, 8), 6),
    ],
)
def test_each_method_branches_where_it_should(tmp_path, env, method, turns, trained, guided_at):
    _, [(episode, review)], requests = repair(tmp_path, method, env=env)
    assert contents(episode) == turns
    assert (review.trained, review.scope) == (trained, "replayed")
    assert {request.guidance.position for request in requests} == {guided_at}
    assert episode.parent == stored(tmp_path, method="collect")[0][0].id


def test_ur_shows_a_write_as_interrupted_and_keeps_the_skill_from_the_policy(tmp_path):
    _, [(episode, review)], requests = repair(tmp_path, "ur")
    assert [event.kind for event in episode.path[4:7]] == ["interrupted", "note", "note"]
    assert contents(episode)[2:4] == [WRONG, NOT_RUN]
    assert contents(episode)[5:] == [RIGHT, "ok", "Done."]
    assert review.trained == (7, 9)
    assert not any(request.guidance or ADVICE in str(request.messages()) for request in requests)


def test_ur_keeps_the_real_result_of_a_turn_that_changed_nothing(tmp_path):
    policy = in_turn(call("deposit", amount=0), "Done.").policy
    _, [(episode, _), *_], _ = repair(tmp_path, "ur", policy, attempts=1)
    assert [event.kind for event in episode.path[2:5]] == ["action", "result", "note"]
    assert contents(episode)[1] == "Error: zero_amount"


def test_ur_takes_back_a_move_in_a_text_game(tmp_path):
    def policy(request):
        return "east" if sum("are at" not in m.content for m in request.history if m.role == "user") > 1 else "west"

    _, [(episode, review)], _ = repair(tmp_path, "ur", policy, Corridor, {"max_turns": 1})
    assert episode.path[2].kind == "interrupted"
    assert (contents(episode)[-1], review.rejection) == ("You are at 2.", None)


def test_corrections_take_all_four_styles_and_a_simulator_that_quotes_the_skill_is_rejected(tmp_path):
    simulator = Scripted(lambda request: ADVICE)
    result, episodes, _ = repair(tmp_path, "ur", user_model=simulator, attempts=4)
    assert {episode.variant for episode, _ in episodes} == {"direct", "partial", "ambiguous", "wrong"}
    assert all(ADVICE in request.history[0].content for request in simulator.requests)
    assert result.rejections == {"quotes_guidance": 4}


@pytest.mark.parametrize(("method", "start"), [("retry", 2), ("retry-sr", 4), ("retry-forward", 6)])
def test_the_controls_get_no_guidance_and_all_their_attempts(tmp_path, method, start):
    result, episodes, requests = repair(tmp_path, method, attempts=3)
    assert (result.candidates, result.rejections) == (3, {"failed": 3})
    assert {episode.branch for episode, _ in episodes} == {start}
    assert not any(request.guidance for request in requests)


@pytest.mark.parametrize("method", ["sr", "kr", "retry"])
def test_no_repair_passes_by_drawing_no_fault(tmp_path, method):
    _, episodes, _ = repair(tmp_path, method, collect={"faults": 1})
    [(failure, _)] = stored(tmp_path, method="collect")
    assert failure.faults
    assert all(episode.faults == failure.faults for episode, _ in episodes)
    assert all(any(event.fault for event in episode.path) for episode, _ in episodes)


def test_a_repair_is_rejected_if_doing_nothing_would_pass(tmp_path):
    class Idle(Bank):
        def verify(self, answer):
            return sum(self.entries) in (0, 11)

    assert repair(tmp_path, "sr", env=Idle, attempts=1)[0].rejections == {"passes_doing_nothing": 1}


def test_a_repair_that_names_its_guidance_is_rejected(tmp_path):
    def indiscreet(request):
        turn = after_a_read(request)
        return "Done, as the hint said." if request.guidance and turn == "Done." else turn

    assert repair(tmp_path, "sr", indiscreet, attempts=2)[0].rejections == {"mentions_guidance": 2}


def test_a_method_that_does_not_apply_is_counted(tmp_path):
    assert repair(tmp_path / "a", "forward", lambda request: "No.")[0].rejections == {"wrong_turn_was_last": 1}
    planted = repair(tmp_path / "b", "sr", lambda request: "Done.", collect={"mistakes": 1})[0]
    assert planted.rejections == {"planted_mistake": 1}


def test_a_mistake_inside_a_success_is_context_only(tmp_path):
    balance = call("balance")
    model = in_turn(call("deposit", amount=0), balance, balance, call("deposit", amount=11), balance, "Done.")
    mulligan.collect(tmp_path, env=Bank, model=model, tasks=1)
    [(_, review)] = stored(tmp_path)
    assert (review.trained, review.scope) == ((4, 8, 10, 12), "executed")


def test_a_write_that_a_success_took_back_is_context_only(tmp_path):
    pay, refund = call("deposit", amount=11), call("deposit", amount=-11)
    mulligan.collect(tmp_path, env=Bank, model=in_turn(pay, pay, refund, "Done."), tasks=1)
    assert [review.trained for _, review in stored(tmp_path)] == [(2, 6, 8)]


def test_a_refusal_that_the_task_must_find_is_trained_once(tmp_path):
    zero = call("deposit", amount=0)

    class Refusing(Bank):
        def verify(self, answer):
            return answer == "It is refused."

        def reference(self):
            return [zero, "It is refused."]

    mulligan.collect(tmp_path, env=Refusing, model=in_turn(zero, zero, "It is refused."), tasks=1)
    assert [review.trained for _, review in stored(tmp_path)] == [(2, 6)]
    assert mulligan.audit(tmp_path).violations == []
