import asyncio

import pytest

from mulligan import Task, call
from mulligan.core.environment import Environment, Observation, Opening, Persona, user_call
from mulligan.core.errors import ReplayError
from mulligan.core.messages import Message, ToolSpec
from mulligan.core.tree import reply
from tests.support.scripted import Scripted, in_turn, play, runner_of

PRESS = ToolSpec(name="press", description="Press the switch.", parameters={"type": "object"}, effect="write")


class Lamp(Environment):
    """Only the user can reach the switch."""

    must_finish = True

    @classmethod
    def tasks(cls, split):
        return [Task(id=split, prompt=f"The {split} room is dark.", user="You want light.")]

    async def start(self):
        self.on = False
        return Opening("You help.", self.task.prompt, persona=Persona(f"Act. {self.task.user}", ("BYE",), (PRESS,)))

    async def call_as_user(self, call):
        self.on = not self.on
        return Observation("glowing" if self.on else "unlit")

    async def score(self, answer, transcript):
        return self.on


def householder():
    def turn(request):
        last = request.history[-1]
        return "It is done." if last.role == "tool" else call("press") if "Press" in last.content else "BYE"

    return Scripted(turn)


def lit():
    return play(Lamp, in_turn("Press it.", "Good."), user=householder())


def test_the_users_calls_run_out_of_the_agents_sight():
    agent, user = in_turn("Press it.", "Good."), householder()
    episode = play(Lamp, agent, user=user)
    assert episode.passed
    assert [event.kind for event in episode.path[2:]] == ["action", "aside", "aside", "reply", "action"]
    assert [message.content for message in agent.requests[-1].history[2:]] == ["Press it.", "It is done."]
    request = user.requests[1]
    assert (request.history[0].content, request.tools) == ("Act. You want light.", (PRESS,))
    asked, answered = request.history[-2:]
    assert (asked.role, answered.content, answered.tool_call_id) == ("assistant", "glowing", asked.tool_calls[0].id)
    assert (episode.usage.calls, episode.user_usage.calls) == (2, 3)


@pytest.mark.parametrize("index", [2, 3, 5, 6])
def test_a_branch_resumes_the_user_from_the_log(index):
    whole = lit()
    branch = play(Lamp, in_turn("Press it.", "Good."), user=householder(), history=whole.path[:index])
    assert (branch.path, branch.passed) == (whole.path, True)


def test_replay_catches_a_forged_result_of_the_users():
    episode = lit()
    asyncio.run(runner_of(Lamp).replay(episode))
    path = list(episode.path)
    path[4] = path[4].model_copy(update={"message": path[4].message.model_copy(update={"content": "forged"})})
    with pytest.raises(ReplayError, match="message 4 was 'forged'"):
        asyncio.run(runner_of(Lamp).replay(episode.model_copy(update={"path": tuple(path)})))


def test_a_script_runs_the_users_call_and_never_takes_a_result_from_elsewhere():
    episode = play(Lamp, script=["Press.", user_call("press"), *lit().path[3:5], reply("Twice."), "Oh."])
    assert [event.message.content for event in episode.path if event.message.role == "tool"] == ["glowing", "unlit"]
    assert episode.verdict.outcome == "failed"


def test_a_malformed_call_is_answered_to_the_user_alone():
    turns = iter([Message(role="assistant", content="<tool_call>{", malformed="not JSON"), call("press"), "BYE"])
    episode = play(Lamp, in_turn("Press it."), user=Scripted(lambda request: next(turns)))
    assert [(event.kind, event.error) for event in episode.path[3:5]] == [("aside", None), ("aside", "invalid")]
    assert episode.passed
    asyncio.run(runner_of(Lamp).replay(episode))


def test_a_user_who_never_speaks_leaves_the_episode_unscored():
    verdict = play(Lamp, in_turn("Press it."), user=Scripted(lambda request: call("press"))).verdict
    assert (verdict.outcome, verdict.stop_reason) == ("unscored", "model_error")


def test_an_episode_that_must_finish_fails_at_the_limit_though_doing_nothing_would_pass():
    episode = play(Lamp, in_turn("Press it."), user=householder(), max_turns=1)
    assert (episode.verdict.outcome, episode.verdict.stop_reason) == ("failed", "max_turns")
    assert asyncio.run(runner_of(Lamp).passes_idle(episode.task, (), episode.path))
