"""What a user says on seeing the wrong turn, from phrase templates or from a model."""

from mulligan.core.errors import ModelError
from mulligan.core.messages import Message
from mulligan.core.model import Model, Request, Sampling
from mulligan.core.skills import Cause, Skill, Style
from mulligan.core.tree import Path

_DIRECT: dict[Cause | None, str] = {
    "malformed_output": "That call was not written properly. Please write it out again.",
    "wrong_arguments": "Those are not the values I gave you. Read my request again, and use what it says.",
    "environment_fault": "You didn't deal with that failure. See where things stand, then find a way to finish.",
    "answer_inconsistency": "That is not what the results say. Look at them again.",
    "loop": "You have done that already. Move on.",
    None: "That is the wrong way to go about it. Start again from what I asked for.",
}
_PHRASES: dict[Style, str] = {
    "partial": "I think your last step went wrong.",
    "ambiguous": "Hmm, are you sure?",
    "wrong": "I think that last step was fine, so just leave it as it is.",
}
_MANNERS: dict[Style, str] = {
    "direct": "Say plainly what is wrong and what to do instead.",
    "partial": "Point to where the trouble is, but do not say how to fix it.",
    "ambiguous": "Voice a vague doubt, without saying what is wrong.",
    "wrong": "Give advice that sounds plausible but is mistaken.",
}
_INSTRUCTIONS = """You play the user in the conversation below. The assistant's last turn was a mistake.
You privately know this: {skill}
{manner} Write one or two sentences in your own words, as the user. Do not quote or mention what you privately know, \
and give no name or value that the conversation does not show."""


def phrase_correction(skill: Skill, style: Style, cause: Cause | None) -> str:
    return skill.corrections.get(style) or _PHRASES.get(style) or _DIRECT.get(cause, _DIRECT[None])


async def write_correction(simulator: Model, skill: Skill, style: Style, shown: Path, seed: int) -> str:
    instructions = Message(role="system", content=_INSTRUCTIONS.format(skill=skill.text, manner=_MANNERS[style]))
    turns = (event.message for event in shown[1:])
    lines = (f"{turn.role}: {turn.content} {' '.join(map(str, turn.tool_calls))}".strip() for turn in turns)
    request = Request((instructions, Message(role="user", content="\n".join(lines))), (), Sampling(), seed)
    completion = await simulator.complete(request)
    if completion.finish == "length" or not completion.message.content.strip():
        raise ModelError("the simulated user's correction was empty or cut short")
    return completion.message.content.strip()
