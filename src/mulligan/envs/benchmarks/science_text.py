"""How to talk to ScienceWorld's simulator, whether it runs here or behind AgentGym."""

import re

from mulligan.core.tree import Failure
from mulligan.envs.benchmarks.consoles import Reply

RULES = """You carry out a science task in a simulated house. X and Y stand for things or rooms. The actions are:

look around | look at X | look in X | read X | inventory | task
go to X | open X | close X | activate X | deactivate X | use X on Y | flush X | eat X
pick up X | put down X | move X to Y | pour X into Y | dunk X into Y | mix X
connect X to Y | disconnect X
wait (ten steps) | wait1 (one step)
focus on X

Focus only on what the task tells you to: focusing on anything else loses the game.
When you are offered a numbered list of actions, your next action is one of the numbers."""

_NOT_UNDERSTOOD = re.compile(r"No known action|Unknown action|ERROR: |I'm not sure what that means")
_NOT_POSSIBLE = re.compile(
    r"(?:You|That|Something) can't |I'm not sure how |It'?s not clear how |Connections must |You must disconnect "
    r"|That object does not appear |There is only one thing "
    r"|The [^\n.:]+ (?:is not (?:open|closeable|mov|edible|a container|something that)|isn't open|can't be poured"
    r"|appears broken|is empty, so|is already connected|does not contain any liquids)"
)


def read_reply(text: str, points: int, done: bool) -> Reply:
    """The simulator's score runs to 100, and is negative once the task is lost. `done` alone is no success."""
    error: Failure | None = "invalid" if _NOT_UNDERSTOOD.match(text) else None
    error = "refused" if _NOT_POSSIBLE.match(text) else error
    return Reply(text, max(points, 0) / 100, done or points < 0, error)
