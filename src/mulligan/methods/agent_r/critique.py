"""The actor judges its own steps, one at a time, and the first bad one is the cut."""

import re
from dataclasses import dataclass

from mulligan.core.errors import ContextFullError
from mulligan.core.messages import Message
from mulligan.core.model import Completion, Request, Usage
from mulligan.core.record import derive_seed
from mulligan.core.tree import Path, agent_view
from mulligan.methods.agent_r.pairs import Pair
from mulligan.rollout.loop import Agent

INSTRUCTIONS = """You are checking your own work on a task. Judge only the last step that you are shown.
It is good if it helps with the task, bad if it is clearly a mistake, and uncertain if you cannot tell yet.
A tool that fails through no fault of the call does not make the step bad."""
_QUESTION = """Was the assistant's last step good, bad or uncertain? Start with that one word. \
After "bad", write a colon and one sentence, in the first person, that says what you did wrong."""
_VERDICT = re.compile(
    r"^\W*(?:(?:verdict|judge?ment|answer)\W+)?(good|bad|uncertain)[*\"' ]*(?:[:.!\u2013\u2014-][* ]*(.*))?$",
    re.IGNORECASE | re.MULTILINE,
)
_PLAIN_SENTENCE = re.compile(r"[^<>{}]{8,300}")


@dataclass(frozen=True)
class Judgement:
    verdict: str
    """One of good, bad and uncertain."""
    reason: str = ""


@dataclass(frozen=True)
class Cut:
    step: int
    """The last step of the bad path that the revision keeps."""
    found: bool = False
    """The critic called it bad. Otherwise it is just the end of the path."""
    reason: str = ""


class Critic:
    """It sees only what the agent saw, and judges no step of a tree twice."""

    def __init__(self, agent: Agent, seed: int) -> None:
        self.usage = Usage()
        self._agent = agent
        self._seed = seed
        self._judged: dict[tuple[str, ...], Judgement] = {}

    async def find_cut(self, pair: Pair) -> Cut:
        """The steps before the fork lie on a good path too, so they are not judged."""
        bad = pair.bad
        for step in range(pair.fork, len(bad)):
            key = bad.actions[: step + 1]
            if key not in self._judged:
                self._judged[key] = await self._judge(bad.through(step), derive_seed(self._seed, key))
            if self._judged[key].verdict == "bad":
                return Cut(step, found=True, reason=self._judged[key].reason)
        return Cut(len(bad) - 1)

    def recall(self, pair: Pair, cut: Cut) -> None:
        """Take back what an earlier try found: no step was bad until its cut."""
        for step in range(pair.fork, cut.step + 1):
            is_bad = cut.found and step == cut.step
            self._judged[pair.bad.actions[: step + 1]] = Judgement("bad" if is_bad else "uncertain", cut.reason)

    async def _judge(self, path: Path, seed: int) -> Judgement:
        chat = (Message(role="system", content=INSTRUCTIONS), Message(role="user", content=_question(path)))
        greedy = self._agent.sampling.model_copy(update={"temperature": 0.0})
        try:
            completion = await self._agent.model.complete(Request(chat, (), greedy, seed))
        except ContextFullError:
            return Judgement("uncertain")
        self.usage += completion.usage
        return read_judgement(completion) or Judgement("uncertain")


def read_judgement(completion: Completion) -> Judgement | None:
    """None if the reply gives no verdict, or more than one. A reason is trained on, so it must be plain and whole."""
    found = _VERDICT.findall(completion.message.content)
    if len({verdict.lower() for verdict, _ in found}) != 1:
        return None
    verdict, reason = found[0][0].lower(), found[0][1].strip()
    is_usable = verdict == "bad" and completion.finish == "stop" and _PLAIN_SENTENCE.fullmatch(reason)
    return Judgement(verdict, reason if is_usable else "")


def _question(path: Path) -> str:
    tools = [f"tool {tool.name}: {tool.description}" for tool in path[0].tools]
    turns = [
        " ".join(filter(None, [f"{turn.role}:", turn.content, *map(str, turn.tool_calls)]))
        for _, turn in agent_view(path)
    ]
    return "\n".join([*tools, *turns, "", _QUESTION])
