"""What to look at first: failures grouped by pattern, and logs without an outcome ranked by signs of trouble."""

import re
from collections import defaultdict
from collections.abc import Iterable

from mulligan.core.episode import Episode
from mulligan.core.record import Record
from mulligan.core.skills import Diagnosis
from mulligan.data.mistakes import find_mistakes
from mulligan.diagnosis.divergence import last_turn

_EXAMPLES = 3
_GIVING_UP = re.compile(r"\b(sorry|unable|cannot|can't|could not|couldn't)\b", re.IGNORECASE)
_COMPLAINT = re.compile(
    r"\b(wrong|incorrect|not what I|I already|I said|didn't ask|still (not|doesn't))\b", re.IGNORECASE
)


class Pattern(Record):
    cause: str
    pattern: str
    failures: int
    verified: int
    examples: list[str]
    """Episode ids."""


class Suspect(Record):
    episode: str
    task: str
    score: int
    """Orders the list, and is no probability."""
    signs: list[str]


def group(diagnoses: Iterable[tuple[str, Diagnosis | None]]) -> list[Pattern]:
    """The most common first."""
    groups: defaultdict[tuple[str, str], list[tuple[str, bool]]] = defaultdict(list)
    for episode, found in diagnoses:
        key = (found.cause, found.pattern) if found else ("unknown", "no evidence for any turn")
        groups[key].append((episode, found is not None and found.status == "verified"))
    return [
        Pattern(
            cause=cause,
            pattern=pattern,
            failures=len(members),
            verified=sum(verified for _, verified in members),
            examples=[episode for episode, _ in members[:_EXAMPLES]],
        )
        for (cause, pattern), members in sorted(groups.items(), key=lambda item: (-len(item[1]), item[0]))
    ]


def suspect(episode: Episode, diagnosis: Diagnosis | None) -> Suspect:
    path, end = episode.path, last_turn(episode.path)
    answer = "" if end is None or path[end].message.tool_calls else path[end].message.content
    slips = len(find_mistakes(path))
    signs = {
        f"{diagnosis.cause}: {diagnosis.evidence}" if diagnosis else "": 3 if diagnosis else 0,
        f"{slips} failed or repeated calls": min(slips, 3),
        "the user complains": 2 * any(e.kind == "reply" and _COMPLAINT.search(e.message.content) for e in path),
        "it ends with an apology": 2 * bool(_GIVING_UP.search(answer)),
        "it ends without an answer": 2 * (not answer),
    }
    shown = [sign for sign, weight in signs.items() if weight]
    return Suspect(episode=episode.id, task=episode.task.id, score=sum(signs.values()), signs=shown)
