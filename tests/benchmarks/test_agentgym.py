"""The AgentGym client against a mock of each dialect, and against a real TextCraft server if one is named."""

import asyncio
import base64
import os
import re
from contextlib import ExitStack

import pytest

import mulligan
from mulligan.core.errors import MulliganError
from mulligan.data.mistakes import find_mistakes
from mulligan.envs.loading import EnvironmentFactory
from tests.benchmarks.agentgym_server import SciWorld, TextCraft, WebShop, serve_gym
from tests.support.scripted import Scripted, contents, in_turn, play, runner_of, stored
from tests.support.server import says, serve

DIALECTS = [TextCraft, SciWorld, WebShop]


@pytest.fixture
def start():
    """Starts a mock, and gives it with a runner."""
    with ExitStack() as stack:

        def start(dialect):
            gym = stack.enter_context(serve_gym(dialect()))
            runner = runner_of(f"agentgym:{gym.url}")
            stack.callback(runner.factory.cls.pool.close)
            return gym, runner

        yield start


def turns(gym, *moves):
    moves = [f"click[{m}]" if "open" in m else f"search[{m}]" for m in moves] if isinstance(gym, WebShop) else moves
    return [f"Thought:\nThis is next.\n\nAction:\n{move}" for move in moves]


def first_index(runner):
    return runner.factory.tasks("train")[0].data["index"]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_episode_is_scored_restored_and_replayed_on_one_instance(start, dialect):
    gym, runner = start(dialect)
    door = first_index(runner)
    lost = play(runner, in_turn(*turns(gym, f"open {door}", "take key", "open 8")))
    assert (lost.verdict.outcome, lost.verdict.stop_reason, lost.verdict.score) == ("failed", "ended", 0)
    assert [mistake.message_index for mistake in find_mistakes(lost.path)] == [2]

    won = play(runner, history=lost.path[:-2], script=turns(gym, f"open {door}"))
    assert won.passed and contents(won)[-1] == "It opens."
    asyncio.run(runner.replay(won))
    assert gym.created == 1
    runner.factory.cls.pool.close()
    assert len(gym.games) == (dialect is WebShop)


@pytest.mark.parametrize(
    ("dialect", "sizes"), [(TextCraft, (444, 100)), (SciWorld, (4439, 200)), (WebShop, (6710, 200))]
)
def test_splits_hold_different_indices_and_no_address(start, dialect, sizes):
    (_, one), (_, other) = start(dialect), start(dialect)
    train, test = ({task.data["index"] for task in one.factory.cls.tasks(split)} for split in ("train", "test"))
    assert (len(train), len(test)) == sizes and not train & test
    assert one.factory.identity == other.factory.identity


def test_a_partial_score_is_kept_and_fails(start):
    gym, runner = start(SciWorld)
    verdict = play(runner, script=turns(gym, "take key")).verdict
    assert (verdict.outcome, verdict.score) == ("failed", 0.25)


@pytest.mark.parametrize("turn", ["take key", "Action:", "Action: take key\nObservation: ok\nAction: open 31"])
def test_a_turn_without_exactly_one_action_is_a_mistake_and_is_not_sent(start, turn):
    gym, runner = start(TextCraft)
    episode = play(runner, script=[turn])
    assert episode.path[-1].error == "invalid" and not gym.games[0].has_key


def test_a_dead_server_leaves_episodes_unscored_until_it_is_back(start):
    gym, runner = start(TextCraft)
    script = turns(gym, "take key", "open 31")

    def stop_the_server(request):
        gym.is_down = True
        return script[0]

    for episode in play(runner, Scripted(stop_the_server)), play(runner, script=script):
        assert episode.verdict.outcome == "unscored" and "did not answer" in episode.verdict.error
    gym.is_down = False
    assert play(runner, script=script).passed


def test_a_restarted_server_does_not_mix_two_games_that_get_the_same_id(start):
    gym, runner = start(TextCraft)
    first, second = runner.factory.tasks("train")[:2]

    async def interleave():
        async with runner.restored(first, (), ()) as before:
            await before.play("Action: take key")
            gym.restart()
            async with runner.restored(second, (), ()) as after:
                await before.play("Action: open 31")
                await after.play("Action: open 32")
                return [(await session.judge("ended")).outcome for session in (before, after)]

    assert asyncio.run(interleave()) == ["passed", "failed"]


def test_a_bad_address_gives_one_line_without_the_password(start):
    for env in "agentgym", "agentgym:localhost:36001", "agentgym:ftp://me:hunter2@localhost":
        with pytest.raises(MulliganError, match=r"^agentgym needs its server's HTTP address; [^@]*$"):
            EnvironmentFactory(env)
    gym, _ = start(TextCraft)
    env = f"agentgym:{gym.url}".replace("//", "//me:hunter2@")
    gym.greeting = "ok"
    with pytest.raises(MulliganError, match=f"at {gym.url} holds none of"):
        EnvironmentFactory(env)
    gym.is_down = True
    with pytest.raises(MulliganError, match=f"at {gym.url} did not answer"):
        EnvironmentFactory(env)


def collect_repair_audit(run, env, policy, tasks):
    """`policy(prompt, turn, is_advised)` gives a move."""
    skills = run.parent / "skills.toml"
    skills.write_text('[[skill]]\ntext = "Fetch what you need first."\n')

    def reply(body):
        said = [message["content"] for message in body["messages"]]
        turn = sum(message["role"] == "assistant" for message in body["messages"])
        return says(f"Action: {policy(said[1], turn, any('Fetch what' in text for text in said))}")

    with serve(reply) as model:
        common = {"env": env, "model": "scripted", "base_url": model.url, "max_turns": 6}
        assert mulligan.collect(run, tasks=tasks, **common).failed == tasks
        mulligan.repair(run, method=["sr"], skills=skills, attempts=1, **common)
    audit = mulligan.audit(run, env=env)
    assert (audit.replayed, audit.violations) == (tasks, [])
    assert all(episode.passed for episode, _ in stored(run, method="sr"))


def test_collect_repair_and_audit_store_neither_address_nor_password(start, tmp_path):
    gym, _ = start(TextCraft)
    env = f"agentgym:{gym.url}".replace("//", "//me:hunter2@")

    def policy(prompt, turn, is_advised):
        return "take key" if is_advised and turn == 0 else f"open {re.search('[0-9]+', prompt)[0]}"

    collect_repair_audit(tmp_path / "run", env, policy, tasks=3)
    EnvironmentFactory(env).cls.pool.close()
    assert gym.headers[-1]["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}"
    kept = b"".join(file.read_bytes() for file in (tmp_path / "run").rglob("*") if file.is_file())
    assert b"Open door" in kept and b"hunter2" not in kept and gym.url.encode() not in kept


@pytest.mark.slow
@pytest.mark.skipif("AGENTGYM_TEXTCRAFT_URL" not in os.environ, reason="needs AgentGym's TextCraft server")
def test_collect_repair_and_audit_on_the_real_textcraft_server(tmp_path):
    """The first train tasks take one recipe each. Without advice, the policy crafts before it has the ingredients."""

    def policy(prompt, turn, is_advised):
        goal = re.search(r"Goal: craft (.*)\.", prompt)[1]
        recipes = re.findall(rf"^craft \d+ {goal} using .*", prompt, re.MULTILINE)
        made = re.findall(r"^craft \d+ (.*) using", prompt, re.MULTILINE)
        recipe = min(recipes, key=lambda recipe: sum(f" {item}" in recipe.partition("using")[2] for item in made))
        moves = [f"get {item}" for item in recipe.partition(" using ")[2].split(", ") if is_advised]
        return [*moves, recipe][min(turn, len(moves))]

    collect_repair_audit(tmp_path / "run", f"agentgym:{os.environ['AGENTGYM_TEXTCRAFT_URL']}", policy, tasks=20)
