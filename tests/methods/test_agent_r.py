"""Revisions: what is cut, said, executed and trained."""

import pytest

import mulligan
from mulligan import Observation, ToolError, call, tool
from mulligan.core.errors import ContextFullError
from mulligan.core.tree import NOT_RUN
from mulligan.methods.agent_r.critique import INSTRUCTIONS
from mulligan.methods.agent_r.revision import GO_ON
from tests.rollout.test_loop import Corridor
from tests.support.bank import Bank, ReplayedBank
from tests.support.scripted import Scripted, careful_teller, contents, in_turn, stored

RIGHT, WRONG, BALANCE = call("deposit", amount=11), call("deposit", amount=12), call("balance")
REASON = "I paid in too much."


def is_critique(request):
    return request.history[0].content == INSTRUCTIONS


def blames(step, reason=REASON):
    return lambda request: f"bad: {reason}" if step in request.history[1].content.split("assistant:")[-1] else "good"


def revise(run, bad, good, critic=None, *, env=Bank, live=None, attempts=1, **settings):
    """The failure takes the turns `bad`, the search finds `good`, and `live` acts after a signal."""
    critic = critic or blames(str(WRONG))

    def policy(request):
        if is_critique(request):
            return critic(request)
        signalled = any(turn.role == "assistant" and "I " in turn.content for turn in request.history)
        return live(request) if signalled else in_turn(*good).policy(request)

    model = Scripted(policy)
    mulligan.collect(run, env=env, model=in_turn(*bad), tasks=1)
    result = mulligan.repair(run, env=env, model=model, method="agent-r", attempts=attempts, agent_r=settings)
    assert mulligan.audit(run, env=env).violations == []
    return result, stored(run, method="agent-r"), model.requests


def test_a_splice_that_reads_well_but_fails_when_executed_is_rejected(tmp_path):
    result, [(revision, _)], _ = revise(tmp_path, [WRONG, "Done."], [RIGHT, "Done."])
    [(good, _)] = stored(tmp_path, method="agent-r-search")
    assert good.passed
    assert revision.path[4].message.tool_calls[0].same_as(RIGHT)
    assert contents(revision)[3:] == contents(good)[1:] == ["ok", "Done."]  # just what pasting it would show
    assert result.rejections == {"failed": 1}


@pytest.mark.parametrize("env", [Bank, ReplayedBank])
def test_a_splice_that_needs_compensation_goes_on_live_and_is_accepted(tmp_path, env):
    good = [RIGHT, BALANCE, "Done."]
    _, [(revision, review)], _ = revise(tmp_path, [WRONG, "Done."], good, env=env, live=careful_teller)
    assert contents(revision)[3:] == ["ok", "balance()", "23", "deposit(amount=-12)", "ok", "Done."]
    assert [event.author for event in revision.path[2::2]] == ["policy", "script", "script", "policy", "policy"]
    assert (review.trained, review.scope) == ((4, 6, 8, 10), "replayed")
    assert revision.usage.calls == 1 + 2  # the critique, and the live turns


def test_the_signal_names_the_mistake_and_never_stands_as_a_final_answer(tmp_path):
    zero = call("deposit", amount=0)
    _, [(revision, review)], _ = revise(tmp_path, [zero, "No."], [RIGHT, "Done."], blames(str(zero)))
    signal = revision.path[4].message
    assert signal.content.endswith(f". {REASON}")
    assert signal.tool_calls[0].same_as(RIGHT)
    assert review.trained == (4, 6)


def test_where_the_damage_blocks_the_good_action_the_signal_goes_with_a_live_turn(tmp_path):
    class Capped(Bank):
        @tool(effect="write")
        def deposit(self, amount: int) -> str:
            """Add to the balance, up to 20."""
            if self.balance() + amount > 20:
                raise ToolError("over_the_cap")
            return super().deposit(amount)

    _, [(revision, review)], _ = revise(tmp_path, [WRONG, "Done."], [RIGHT, "Done."], env=Capped, live=careful_teller)
    signal = revision.path[4].message
    assert (signal.content.endswith(REASON), str(signal.tool_calls[0])) == (True, "deposit(amount=-1)")
    assert (review.trained, revision.usage.calls) == ((4, 6), 3)


def test_a_good_path_is_an_example_too(tmp_path):
    revise(tmp_path, ["No."], [RIGHT, "Done."])
    [(_, review)] = stored(tmp_path, method="agent-r-search")
    assert (review.trained, review.scope) == ((2, 4), "replayed")


def test_only_the_steps_from_the_fork_to_the_first_bad_one_are_judged(tmp_path):
    bad, good = [BALANCE, call("deposit", amount=5), WRONG, BALANCE, "Done."], [BALANCE, RIGHT, "Done."]
    _, [(revision, _)], requests = revise(tmp_path, bad, good)
    shown = [request.history[1].content.count("assistant:") for request in requests if is_critique(request)]
    assert shown == [2, 3]
    assert (revision.branch, revision.variant) == (8, "revised_at_mistake")


def full_window(request):
    raise ContextFullError("too long")


@pytest.mark.parametrize(
    ("critic", "revision", "asked"),
    [(lambda request: "Who can say?", "critique", 2), (full_window, "critique", 2), (None, "direct", 0)],
)
def test_with_no_bad_step_the_cut_is_at_the_end_and_the_user_speaks_next(tmp_path, critic, revision, asked):
    _, [(episode, review)], requests = revise(tmp_path, [BALANCE, "No."], [RIGHT, "Done."], critic, revision=revision)
    assert contents(episode)[:4] == ["balance()", "0", "No.", GO_ON]
    assert (episode.variant, review.trained) == ("revised_at_end", (6, 8))
    assert sum(map(is_critique, requests)) == asked


def test_a_signal_that_holds_a_hidden_value_is_rejected(tmp_path):
    class Numbered(Bank):
        def __init__(self, task):
            super().__init__(task)
            self.account = "AC_7731"

    critic = blames("No.", "I forgot about AC_7731.")
    result, _, _ = revise(tmp_path, ["No."], [RIGHT, "Done."], critic, env=Numbered)
    assert result.rejections == {"value_from_hidden_state": 1}


def test_the_signal_is_not_put_beside_a_slip_of_the_good_path(tmp_path):
    _, [(revision, review)], _ = revise(tmp_path, ["No."], [call("deposit", amount=0), RIGHT, "Done."])
    assert revision.path[4].message.tool_calls[0].same_as(RIGHT)
    assert review.trained == (4, 6)


def test_results_are_compared_through_normalize(tmp_path):
    receipts = iter(range(1000))

    class Receipted(Bank):
        @tool(effect="write")
        def deposit(self, amount: int) -> str:
            """Add to the balance."""
            return f"{super().deposit(amount)} #{next(receipts)}"

        def normalize(self, result):
            return result.partition("#")[0]

    result, [(revision, _)], _ = revise(tmp_path, ["No."], [RIGHT, "Done."], env=Receipted)
    assert (result.by_method["agent-r"].examples, revision.path[-1].author) == (1, "script")


class Cliff(Corridor):
    async def hear(self, text):
        return Observation("You fell.", ends_episode=True) if text == "jump" else await super().hear(text)


def test_in_a_text_game_the_signal_is_a_turn_of_its_own(tmp_path):
    game = {"env": Cliff, "live": lambda request: "east"}
    _, [(revision, review)], _ = revise(tmp_path, ["west", "jump"], ["east", "east"], blames("west"), **game)
    assert contents(revision)[3:6] == ["OK.", "east", "You are at 0."]
    assert [event.kind for event in revision.path[4:7]] == ["note", "note", "action"]
    assert review.trained == (4, 6, 8, 10)


def test_a_step_that_ended_the_episode_is_shown_but_not_run(tmp_path):
    class Shredder(Cliff):
        async def call(self, call):
            return Observation("Gone.", ends_episode=True)

    _, [(revision, review)], _ = revise(tmp_path, [call("shred")], ["east", "east"], blames("shred"), env=Shredder)
    assert contents(revision)[:3] == ["shred()", NOT_RUN, GO_ON]
    assert (revision.path[2].kind, review.rejection) == ("interrupted", None)


class Graded(Bank):
    def verify(self, answer):
        return {"Done.": 1, "Nearly.": 0.6}.get(answer.rpartition("\n")[2], 0)


class Lenient(Graded):
    pass_mark = 0.5


@pytest.mark.parametrize(
    ("env", "alpha", "good_paths", "revisions"),
    [
        (Graded, 0.5, {"partial"}, {"partial": 1}),
        (Graded, 0.7, {"failed"}, {"no_pair": 1}),
        (Lenient, 0.5, {None}, {}),
        (Lenient, 0.7, {"score_too_low"}, {"no_pair": 1}),
    ],
)
def test_a_partial_path_is_trained_only_under_a_lower_pass_mark(tmp_path, env, alpha, good_paths, revisions):
    result, _, _ = revise(tmp_path, ["No."], ["Nearly."], env=env, alpha=[alpha])
    assert {review.rejection for _, review in stored(tmp_path, method="agent-r-search")} == good_paths
    assert result.by_method["agent-r"].rejections == revisions


def test_a_repair_can_lower_the_pass_mark_and_a_veto_reaches_every_descendant(tmp_path):
    mulligan.collect(tmp_path, env=Graded, model=in_turn("No."), tasks=1)
    model = Scripted(lambda request: "uncertain" if is_critique(request) else "Nearly.")
    result = mulligan.repair(tmp_path, env=Graded, model=model, method="agent-r", pass_mark=0.5)
    assert {method: funnel.examples for method, funnel in result.by_method.items()} == {
        "agent-r": 1,
        "agent-r-search": 1,
    }
    assert mulligan.audit(tmp_path, env=Graded).violations == []
    assert mulligan.stats(tmp_path).agent_r.revisions[0].verified == 1

    (tmp_path / "labels.csv").write_text(f"id,veto\n{stored(tmp_path, method='collect')[0][0].id},yes\n")
    mulligan.label(tmp_path, tmp_path / "labels.csv")
    assert mulligan.stats(tmp_path).funnel.examples == 0
