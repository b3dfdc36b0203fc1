"""A method of one's own: go back one turn further on each try, with a reminder of what went wrong.

mulligan repair runs/shop --env environment.py:Shop --method examples/own_method.py:back_off
"""

from mulligan import Attempt, Branch


async def back_off(attempt: Attempt) -> Branch | str:
    """The wrong turn is often only where an earlier slip came to light."""
    if attempt.diagnosis is None:
        return "no_diagnosis"  # counted as a rejection under this name, and ends the tries

    path = attempt.failure.path
    turns = [index for index, event in enumerate(path) if event.kind == "action"]
    candidates = [index for index in reversed(turns) if index <= attempt.diagnosis.message_index]
    if attempt.number >= len(candidates):
        return "reached_the_start"

    history = path[: candidates[attempt.number]]
    return attempt.branch(history, guidance=f"An earlier try went wrong. {attempt.skill.text}")
