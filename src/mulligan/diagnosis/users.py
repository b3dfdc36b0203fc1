"""Tells a simulated user's error from the agent's."""

import re

from mulligan.core.episode import Episode
from mulligan.core.messages import Message, ToolCall
from mulligan.core.skills import Diagnosis
from mulligan.core.values import leaves, mentions
from mulligan.diagnosis.divergence import Finding


def user_error(episode: Episode, finding: Finding) -> Diagnosis | None:
    """The user is to blame if the call went wrong over a value of its scenario that it misstated or kept back."""
    scenario, path, wanted = episode.task.user, episode.path, finding.wanted
    if not isinstance(scenario, str) or not isinstance(wanted, ToolCall):
        return None
    before = path[: finding.diagnosis.message_index]
    shown = "\n".join(event.message.content for event in before if event.kind not in ("action", "aside"))
    kept_back = [v for v in leaves(wanted.arguments) if mentions(scenario, v) and not mentions(shown, v)]
    kept_back = [value for value in kept_back if any(map(str.isdigit, value))]  # plain words get paraphrased
    if not kept_back:
        return None
    if finding.made is None:
        names = {word for key in wanted.arguments for word in key.split("_")}
        asked = [index for index, event in enumerate(path) if event.kind == "action" and _asks(event.message, names)]
        if not asked:
            return None
        evidence = f"The agent asked, and the user never gave {kept_back[0]!r} from its scenario."
        pattern = "the user keeps a value back"
        return Diagnosis(message_index=asked[-1], cause="user_error", pattern=pattern, evidence=evidence)
    for index, event in enumerate(before):
        for value in set(leaves(finding.made.arguments)) - set(leaves(wanted.arguments)):
            said = event.author == "user" and event.kind != "aside" and mentions(event.message.content, value)
            if said and not mentions(scenario, value):
                evidence = f"The user said {value!r}, where its scenario has {kept_back[0]!r}; the agent used it."
                pattern = "the user gives a wrong value"
                return Diagnosis(message_index=index, cause="user_error", pattern=pattern, evidence=evidence)
    return None


def _asks(turn: Message, names: set[str]) -> bool:
    """Whether a question in the turn names a parameter, or asks for a value in so many words."""
    questions = re.findall(r"[^.!?\n]+\?", turn.content)
    return any(mentions(question, word) for question in questions for word in (*names, "which", "how much", "how many"))
