"""The pool of consoles, under a game that counts."""

import asyncio
import threading
from contextlib import AsyncExitStack
from itertools import count

import pytest

from mulligan import Task
from mulligan.core.errors import ReplayError
from mulligan.envs.benchmarks.consoles import Pool, Reply
from mulligan.envs.benchmarks.text_game import TextGame
from tests.support.scripted import contents, play, runner_of


class Adder:
    def load(self, task):
        self.total = task.data["start"]
        return Reply(str(self.total))

    def move(self, move):
        self.total += int(move)
        return Reply(str(self.total), score=float(self.total == 10), done=self.total >= 10)

    def close(self):
        del self.total


def game(console=Adder, size=1, patience=0.0):
    opened = []

    class Game(TextGame):
        rules = "Reach ten."
        pool = Pool(lambda: opened.append(console()) or opened[-1], size, patience)

        @classmethod
        def tasks(cls, split):
            return [Task(id=start, prompt=split, data={"start": start}) for start in range(5)]

    return runner_of(Game), opened


async def hold_all_and_play(runner):
    async with AsyncExitStack() as stack, asyncio.timeout(30):
        tasks = runner.factory.tasks("train")
        sessions = [await stack.enter_async_context(runner.restored(task, (), ())) for task in tasks]
        for move in 1, 2:
            await asyncio.gather(*(session.play(f"Action: {move}") for session in sessions))
        return [session.path[-1].message.content for session in sessions]


def test_more_open_sessions_than_consoles_each_keep_their_own_state():
    runner, opened = game(size=2, patience=0.01)
    assert asyncio.run(hold_all_and_play(runner)) == ["3", "4", "5", "6", "7"]
    assert len(opened) == 2


def test_a_game_that_goes_another_way_on_a_second_console_is_not_played_on():
    class Drifting(Adder):
        def load(self, task, drift=count()):  # noqa: B008
            return super().load(task.model_copy(update={"data": {"start": next(drift)}}))

    with pytest.raises(ReplayError, match="went another way"):
        asyncio.run(hold_all_and_play(game(Drifting)[0]))


def test_a_move_that_crashes_every_console_leaves_the_episode_unscored():
    runner, _ = game()
    assert play(runner, script=["Action: 1", "Action: many"]).verdict.outcome == "unscored"
    assert play(runner, script=["Action: 10"]).passed


def test_nothing_changes_once_the_game_is_over():
    episode = play(game()[0], script=["**Action:** `10`", "Action: 1"])
    assert episode.passed and contents(episode)[-1] == "The game is over."


def test_a_slow_console_blocks_no_event_loop_and_stays_taken_when_its_player_is_cancelled():
    pool, started, finish, order = Pool(Adder, size=1, patience=0), threading.Event(), threading.Event(), []

    def slow(console, is_as_left):
        started.set()
        order.append(finish.wait(30))

    async def cancel_then_use():
        first = asyncio.create_task(pool.use("first", slow))
        await asyncio.to_thread(started.wait)
        first.cancel()
        second = asyncio.create_task(pool.use("first", lambda console, is_as_left: order.append("second")))
        await asyncio.sleep(0.05)
        finish.set()
        await second

    asyncio.run(cancel_then_use())
    assert order == [True, "second"]
