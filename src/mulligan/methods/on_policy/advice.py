"""Which skill a rollout is re-scored with, and where in its history the skill stands."""

from collections.abc import Sequence

from mulligan.core.episode import Episode
from mulligan.core.model import Guidance
from mulligan.core.skills import Diagnosis, Skill
from mulligan.core.tree import Path, agent_view, executed_calls, turn_end
from mulligan.data.mistakes import find_mistakes
from mulligan.diagnosis.skills import match_skills


def advice_for(episode: Episode, skills: Sequence[Skill], known: Diagnosis | None, *, always: bool) -> Guidance | None:
    """The skill comes just after the first thing that went wrong. `known` is that of the failure it started from.

    With `always`, every rollout gets one from its start, and general advice stands in where no skill matches.
    """
    trouble = known or _first_trouble(episode.path)
    end = turn_end(episode.path, trouble.message_index) if trouble and not known else 0
    if not any(event.author == "policy" for event in episode.path[end:]):  # advice would come too late
        trouble, end = None, 0
    history = episode.path[: max(end, episode.branch)]
    skill, *_ = match_skills(skills, history, trouble)
    if always:
        return Guidance(text=skill.text, position=len(agent_view(episode.path[: episode.branch])))
    if episode.passed and trouble and skill in skills:
        return Guidance(text=skill.text, position=len(agent_view(history)))
    return None


def _first_trouble(path: Path) -> Diagnosis | None:
    faults = (
        Diagnosis(message_index=call.message_index, cause="environment_fault", evidence=call.result)
        for call in executed_calls(path)
        if call.fault
    )
    return min([*faults, *find_mistakes(path)], key=lambda trouble: trouble.message_index, default=None)
