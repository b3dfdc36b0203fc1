"""Selection, pairing, reading a verdict, and the metrics."""

import pytest

from mulligan import Task, call
from mulligan.core.agent_r_settings import AgentRSettings
from mulligan.core.episode import Episode, Verdict
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Usage
from mulligan.core.tree import Event
from mulligan.evaluation.revisions import count_repeats
from mulligan.methods.agent_r.critique import Judgement, read_judgement
from mulligan.methods.agent_r.pairs import next_pair
from mulligan.methods.agent_r.trajectory import Trajectory, action_of
from mulligan.methods.agent_r.tree import Node


def path(moves, score=0.0, stop_reason="answered"):
    events = [Event(kind="action", author="policy", message=Message(role="assistant", content=move)) for move in moves]
    verdict = Verdict(outcome="passed" if score == 1 else "failed", stop_reason=stop_reason, score=score)
    origin = {"id": moves, "job": "", "method": "", "task": Task(id="task", prompt=""), "split": "train"}
    return Trajectory.of(Episode(**origin, path=events, verdict=verdict, environment=""))


def expanded_root(*paths):
    root = Node(paths[0], expanded=True)
    for trajectory in paths:
        root.backpropagate(trajectory)
    return root


def moves_to(node):
    return node and node.first.episode.id[: node.depth]


def test_paths_that_make_the_same_action_share_a_child_and_its_reward():
    root = expanded_root(path("ab", 1), path("ac", 0.5), path("db"))
    assert [(child.visits, child.total_reward) for child in root.children.values()] == [(2, 1.5), (1, 0)]


def test_an_action_is_its_calls_whatever_the_words_and_ids_around_them():
    def turn(words, made):
        return action_of(Message(role="assistant", content=words, tool_calls=(made,)))

    assert turn("So.", call("f", a=1, b=2)) == turn("", call("f", b=2, a=1).model_copy(update={"id": "c1"}))
    assert turn("", call("f", a=1)) != turn("", call("f", a=2))


@pytest.mark.parametrize(("reward", "chosen"), [(0.14, "a"), (0.15, "a"), (0.17, "b")])
def test_selection_is_by_uct(reward, chosen):
    # With 5 visits at the root, the bonus is 0.317 for one visit and 0.159 for four.
    root = expanded_root(path("ax"), *[path("bx", reward)] * 4)
    assert moves_to(root.select(0.25, 20)) == chosen


def test_selection_passes_over_what_is_finished_or_too_deep():
    root = expanded_root(path("a", 1), path("bcd"))
    assert moves_to(root.select(0.25, 20)) == "b"
    root.select(0.25, 20).expanded = True
    assert (moves_to(root.select(0.25, 20)), root.select(0.25, 2)) == ("bc", None)


def test_each_bad_path_first_gets_the_good_one_that_stays_with_it_longest():
    paths, taken = [path("abx"), path("cx"), path("cd", 1), path("abc", 0.9), path("abx")], []
    while pair := next_pair(paths, taken, alpha=0.5, margin=0.2):
        taken.append(pair)
    found = [(pair.bad.episode.id, pair.good.episode.id, pair.fork) for pair in taken]
    assert found == [("abx", "abc", 2), ("cx", "cd", 1), ("abx", "cd", 0), ("cx", "abc", 0)]


@pytest.mark.parametrize(
    ("bad", "good"),
    [
        (path("a"), path("b", 0.4)),
        (path("a", 0.7), path("b", 0.9)),
        (path("a"), path("b", 1, "max_turns")),
        (path("a", 0, "max_turns"), path("ab", 1)),
    ],
    ids=["under alpha", "within the margin", "unfinished", "no step to revise"],
)
def test_what_makes_no_pair(bad, good):
    assert next_pair([bad, good], [], alpha=0.5, margin=0.2) is None


def test_alpha_rises_by_round():
    assert [AgentRSettings().alpha_in(round) for round in range(5)] == [0.5, 0.5, 0.7, 1.0, 1.0]


@pytest.mark.parametrize(
    ("reply", "finish", "judgement"),
    [
        ("Good.", "stop", Judgement("good")),
        ("**Bad**: I used the wrong SKU.", "stop", Judgement("bad", "I used the wrong SKU.")),
        ("The order was ignored.\nVerdict: bad", "stop", Judgement("bad")),
        ("bad: I used the wr", "length", Judgement("bad")),
        ('bad: <tool_call>{"name": "f"}</tool_call>', "stop", Judgement("bad")),
        ("Good, bad or uncertain?", "stop", None),
        ("good\nbad", "stop", None),
        ("Bad luck, but the step was fine.", "stop", None),
        ("", "stop", None),
    ],
)
def test_reading_a_verdict(reply, finish, judgement):
    assert read_judgement(Completion(Message(role="assistant", content=reply), finish, Usage())) == judgement


@pytest.mark.parametrize(
    ("actions", "repeats"), [("aaaa", [3, 0, 0]), ("xababab", [0, 2, 0]), ("aabaab", [2, 0, 1]), ("abca", [0, 0, 0])]
)
def test_repeats_are_counted_at_their_own_length(actions, repeats):
    assert [count_repeats(actions, length) for length in (1, 2, 3)] == repeats
