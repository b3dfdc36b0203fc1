"""Finds held-out tasks that are another split's in all but wording.

Tasks from one template share most of their words, so overlap says little. What counts is which words differ: a word in
the place of another is a different value, while filler, a typo or a rare extra word leaves the task the same.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from heapq import nsmallest
from itertools import combinations

from mulligan.core.record import Record, as_text, digest
from mulligan.core.tasks import Split, Task

_WORD = re.compile(r"(?<![\w)])-?\d[\w.]*\w|-?\d\b|[^\W\u3040-\u9fff]+|[\u3040-\u9fff+*/<>=%$\u20ac\xa3]")
_FILLER = re.compile(
    r"\b(?:the|an?(?= [a-z])|please|kindly|thanks|thank you|hi|hello|hey|just|(?:can|could|would) you)\b"
)
_NEGATIONS = frozenset({"no", "not", "never", "don", "t", "without", "except", "only"})
_CLUES = 3  # a task is looked up by this many of its rarest words
_RIVALS = 8  # and compared with this many tasks for each


class NearDuplicate(Record):
    task: str
    split: Split
    twin: str
    twin_split: Split


@dataclass(frozen=True)
class _Wording:
    task: Task
    words: tuple[str, ...]

    @classmethod
    def of(cls, task: Task) -> "_Wording":
        return cls(task, tuple(_WORD.findall(_FILLER.sub(" ", unicodedata.normalize("NFKC", _text(task)).casefold()))))

    def has_value(self, word: str) -> bool:
        is_a_name = re.search(rf"[\w,] {re.escape(word.capitalize())}\b", _text(self.task))
        return bool(is_a_name) or not word.isalpha() or word in _NEGATIONS or word in as_text(self.task.data).casefold()


def near_duplicates(splits: Mapping[Split, Sequence[Task]]) -> list[NearDuplicate]:
    """For each pair of splits, the later one's tasks that have a twin in the earlier."""
    wordings = {split: [_Wording.of(task) for task in tasks] for split, tasks in splits.items() if tasks}
    counts = Counter(word for each in wordings.values() for wording in each for word in set(wording.words))
    rare = max(2, sum(map(len, wordings.values())) // 100)
    # Words that several tasks of one split share are a stock opening, and there the data tells tasks apart.
    stock = {words for each in wordings.values() for words, n in Counter(w.words for w in each).items() if n > 1}

    def keys(wording: _Wording) -> Iterator[object]:
        if wording.words in stock:
            yield wording.words, digest(wording.task.data)
            return
        yield wording.words
        numbers = tuple(word for word in wording.words if not word.isalpha())
        shared = [(counts[word], word) for word in set(wording.words) if counts[word] > 1]
        yield from ((numbers, clue) for clue in nsmallest(_CLUES, shared))

    indexes: dict[Split, defaultdict[object, list[_Wording]]] = {split: defaultdict(list) for split in wordings}
    for split in list(wordings)[:-1]:
        for wording in wordings[split]:
            for key in keys(wording):
                indexes[split][key].append(wording)
    found = []
    for earlier, later in combinations(wordings, 2):
        for wording in wordings[later]:
            rivals = (rival for key in keys(wording) for rival in indexes[earlier].get(key, [])[:_RIVALS])
            if twin := next((rival for rival in rivals if _alike(wording, rival, counts, rare)), None):
                found.append(NearDuplicate(task=wording.task.id, split=later, twin=twin.task.id, twin_split=earlier))
    return found


def _alike(one: _Wording, other: _Wording, counts: Counter[str], rare: int) -> bool:
    own, others = set(one.words).difference(other.words), set(other.words).difference(one.words)
    if own and others:
        pair = (*own, *others)
        if (
            len(pair) > 2
            or min(counts[word] for word in pair) > 1
            or SequenceMatcher(a=pair[0], b=pair[1]).ratio() < 0.8
        ):
            return False
    elif any(counts[word] > rare for word in own | others) or len(own | others) > len(one.words) // 4:
        return False  # an optional clause of the template, or another request
    if [word for word in one.words if word not in own] != [word for word in other.words if word not in others]:
        return False
    return not (any(map(one.has_value, own)) or any(map(other.has_value, others)))


def _text(task: Task) -> str:
    return "\n".join([task.prompt, *([task.user] if isinstance(task.user, str) else task.user or ())])
