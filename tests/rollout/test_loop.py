import pytest

from mulligan import Environment, MulliganError, Observation, Opening, Task, call
from mulligan.core.errors import ContextFullError, ModelError
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.core.tree import note
from tests.support.bank import Bank
from tests.support.scripted import Scripted, contents, in_turn, play

DEPOSIT = call("deposit", amount=11)


class Corridor(Environment):
    """A text game: no tools, and every line is a move."""

    @classmethod
    def tasks(cls, split):
        return [Task(id=split, prompt=f"Reach the {split} door.")]

    async def start(self):
        self.position = 0
        return Opening("Say east or west.", self.task.prompt)

    async def hear(self, text):
        if text not in ("east", "west"):
            return Observation.failure("invalid", "no such move")
        self.position += 1 if text == "east" else -1
        return Observation(f"You are at {self.position}.", ends_episode=self.position == 2)

    async def score(self, answer, transcript):
        return self.position == 2


def raising(error, after):
    def policy(request):
        if len(request.history) > 2 + 2 * after - 1:
            raise error
        return DEPOSIT

    return Scripted(policy)


def test_parallel_calls_run_in_order_with_ids_of_their_own():
    turn = Message(role="assistant", tool_calls=(DEPOSIT, call("balance")))
    episode = play(Bank, in_turn(turn, "Done."))
    ids = [made.id for made in episode.path[2].message.tool_calls]
    assert contents(episode)[1:3] == ["ok", "11"]
    assert [event.message.tool_call_id for event in episode.path[3:5]] == ids
    assert len(set(ids)) == 2 and all(len(id) == 9 and id.isalnum() for id in ids)
    assert (episode.passed, episode.usage.calls) == (True, 2)


def test_a_malformed_call_is_answered_and_is_no_final_answer():
    broken = Message(role="assistant", content="<tool_call>{", malformed="not JSON")
    episode = play(Bank, in_turn(broken, DEPOSIT, "Done."))
    assert contents(episode)[1] == "Error: malformed_call: not JSON"
    assert episode.passed


def test_a_turn_cut_by_the_token_limit_never_runs():
    cut = Completion(Message(role="assistant", content="Done", tool_calls=(DEPOSIT,)), "length", Usage(calls=1))
    episode = play(Bank, in_turn(cut))
    assert (episode.path[-1].kind, episode.verdict.stop_reason, episode.passed) == ("interrupted", "max_tokens", False)


def test_the_turn_limit_ends_a_loop():
    episode = play(Bank, Scripted(lambda request: call("balance")), max_turns=3)
    assert (episode.verdict.outcome, episode.verdict.stop_reason, episode.usage.calls) == ("failed", "max_turns", 3)


@pytest.mark.parametrize(
    ("error", "after", "outcome", "stop_reason"),
    [
        (ModelError("down"), 1, "unscored", "model_error"),
        (ContextFullError("full"), 0, "unscored", "model_error"),
        (ContextFullError("full"), 1, "failed", "context_full"),
    ],
)
def test_an_outage_is_no_failure_but_filling_the_window_is(error, after, outcome, stop_reason):
    episode = play(Bank, raising(error, after))
    assert (episode.verdict.outcome, episode.verdict.stop_reason) == (outcome, stop_reason)
    assert len(episode.path) == 2 + 2 * after


def test_guidance_is_shown_at_the_branch_point_and_never_stored():
    first = play(Bank, in_turn(call("balance"), "No."))
    model = in_turn(None, DEPOSIT, "Done.")
    episode = play(Bank, model, history=first.path[:4], guidance="Whisper.")
    assert [request.messages()[4].content for request in model.requests] == ["Whisper."] * 2
    assert "Whisper" not in str(episode.path)
    assert (episode.branch, episode.passed) == (4, True)


def test_a_note_lets_a_branch_continue_past_a_wrong_answer():
    first = play(Bank, in_turn("No."))
    episode = play(Bank, in_turn(None, DEPOSIT, "Done."), history=first.path, context=[note("Try it.")])
    assert contents(episode) == ["No.", "Try it.", "deposit(amount=11)", "ok", "Done."]
    assert episode.passed


def test_a_branch_resumes_a_scripted_user():
    task = Task(id="talk", prompt="Hello.", data={"amount": 11}, user=["Deposit 11.", "Thanks."])
    model = in_turn("Hi.", DEPOSIT, "Anything else?", "Done.")
    first = play(Bank, model, task=task)
    assert contents(first) == ["Hi.", "Deposit 11.", "deposit(amount=11)", "ok", "Anything else?", "Thanks.", "Done."]
    assert all(play(Bank, model, task=task, history=first.path[:cut]).path == first.path for cut in (3, 4, 6, 7))


def test_a_simulated_user_hears_only_words_and_is_not_asked_again_on_a_branch():
    task = Task(id="talk", prompt="Hello.", data={"amount": 11}, user="You want 11 deposited.")
    model, user = in_turn("How much?", DEPOSIT, "Done."), in_turn(None, "11, please.", "Bye. [END]")
    first = play(Bank, model, task=task, user=user)
    heard = user.requests[-1].history
    assert first.passed
    assert "You want 11 deposited." in heard[0].content
    assert [message.content for message in heard[2:]] == ["Hello.", "How much?", "11, please.", "Done."]
    assert play(Bank, model, task=task, user=user, history=first.path[:6]).path == first.path
    assert len(user.requests) == 3
    with pytest.raises(MulliganError, match="--user-model"):
        play(Bank, model, task=task)


def test_a_text_game_runs_and_branches_on_the_low_level_protocol():
    lost = play(Corridor, in_turn("east", "jump", "west"), max_turns=3)
    won = play(Corridor, Scripted(lambda request: "east"), history=lost.path[:6])
    assert not lost.passed
    assert contents(won) == ["east", "You are at 1.", "jump", "Error: no such move", "east", "You are at 2."]
    assert (won.passed, won.verdict.stop_reason) == (True, "ended")
