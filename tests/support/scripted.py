"""Scripted models, and short ways to run them."""

import asyncio
import re

from mulligan import call
from mulligan.core.episode import Origin
from mulligan.core.messages import Message, ToolCall
from mulligan.core.model import Completion, Usage
from mulligan.envs.loading import EnvironmentFactory
from mulligan.rollout.branching import Branch, Runner
from mulligan.rollout.loop import Agent
from mulligan.store import Store


class Scripted:
    """A model that answers with `policy(request)`: a call, words, a message or a whole completion."""

    def __init__(self, policy, name="scripted"):
        self.policy, self.name, self.requests = policy, name, []

    async def complete(self, request):
        self.requests.append(request)
        turn = self.policy(request)
        if isinstance(turn, Completion):
            return turn
        if isinstance(turn, ToolCall):
            turn = Message(role="assistant", tool_calls=(turn,))
        if isinstance(turn, str):
            turn = Message(role="assistant", content=turn)
        return Completion(turn, "stop", Usage(calls=1, sampled_tokens=5))

    async def aclose(self):
        pass


def in_turn(*turns):
    """A model that takes these turns, one for each that the history already holds."""
    return Scripted(lambda request: turns[sum(message.role == "assistant" for message in request.history)])


def asked_amount(request):
    return int(re.search(r"\d+", request.history[1].content)[0])


def deposited(request):
    results = {message.tool_call_id: message.content for message in request.history}
    made = [made for message in request.history for made in message.tool_calls if results[made.id] == "ok"]
    return sum(deposit.arguments["amount"] for deposit in made)


def careful_teller(request):
    """Deposits whatever is still owed, which also mends an earlier mistake."""
    owed = asked_amount(request) - deposited(request)
    return call("deposit", amount=owed) if owed else "Done."


def careless_teller(request):
    """Deposits one too many, unless it is advised or corrected."""
    if request.guidance or sum(message.role == "user" for message in request.history) > 1:
        return careful_teller(request)
    return "Done." if request.history[-1].role == "tool" else call("deposit", amount=asked_amount(request) + 1)


def runner_of(env, **options):
    return Runner(EnvironmentFactory(env, **options))


def play(env, model=None, *, task=None, faults=(), user=None, max_turns=8, **branch):
    runner = env if isinstance(env, Runner) else runner_of(env)
    task = task or runner.factory.tasks("train")[0]
    origin = Origin(id="episode", job="job", method="collect", task=task, split="train", faults=faults)
    agent = model and Agent(model, model.name, max_turns=max_turns, user=user)
    return asyncio.run(runner.run(Branch(origin, **branch), agent))


def stored(run, **columns):
    """Each episode with its review."""
    with Store.open(run) as store:
        return [(episode, store.review(episode.id)) for episode in store.episodes(**columns)]


def contents(episode):
    return [event.message.content or " ".join(map(str, event.message.tool_calls)) for event in episode.path[2:]]
