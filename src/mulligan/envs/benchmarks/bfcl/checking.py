"""BFCL's verdict. Its state and response checks run after each user turn, on instances that belong to this check."""

from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import response_checker, state_checker

from mulligan.core.messages import ToolCall
from mulligan.core.tasks import Task
from mulligan.core.tree import Transcript
from mulligan.envs.benchmarks.bfcl.world import World


def passes(task: Task, transcript: Transcript) -> bool:
    turns = _calls_by_turn(task, transcript)
    if len(turns) < len(task.data["gold"]):
        return False
    played, ideal, results = World(task), World(task), []
    for turn, (calls, gold) in enumerate(zip(turns, task.data["gold"], strict=True)):
        results += [played.run(call).text for call in calls]
        wanted = [ideal.run(ideal.read_gold(source)).text for source in gold]
        if gold and not (  # BFCL does not check a turn that needs no call, but a write in it shows in the next
            calls
            and state_checker(played.instances, ideal.instances)["valid"]
            and response_checker(results, wanted, turn)["valid"]
        ):
            return False
    return True


def _calls_by_turn(task: Task, transcript: Transcript) -> list[list[ToolCall]]:
    """The calls that reached the APIs. Only the task's own next turn starts a turn; a correction does not."""
    turns: list[list[ToolCall]] = [[]]
    awaited = list(task.user or ())
    reached = [made for made in transcript.calls if made.error != "fault" or made.fault == "committed_timeout"]
    for index, message in enumerate(transcript.messages):
        turns[-1] += [made.call for made in reached if made.message_index == index]
        if index > 1 and message.role == "user" and [message.content] == awaited[:1]:
            del awaited[0]
            turns.append([])
    return turns
