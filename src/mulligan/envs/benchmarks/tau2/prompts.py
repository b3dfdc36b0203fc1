"""tau2's own prompts. They are read from its source as text, since importing their modules would load litellm."""

import ast
from functools import cache

from tau2.utils import DATA_DIR

from mulligan.core.environment import Persona
from mulligan.core.messages import ToolSpec
from mulligan.core.model import Sampling

DONE = ToolSpec(
    name="done",
    description="Call this function when you are done with the task.",
    parameters={"properties": {}, "title": "parameters", "type": "object"},
    effect="read",
)
STOP = "###STOP###"


def system_prompt(policy: str, *, solo: bool) -> str:
    texts = _texts("agent/llm_agent.py")
    instruction = texts["AGENT_SOLO_INSTRUCTION" if solo else "AGENT_INSTRUCTION"].format(stop_function_name=DONE.name)
    return texts["SYSTEM_PROMPT"].format(agent_instruction=instruction, domain_policy=policy)


def persona(scenario: str, tools: tuple[ToolSpec, ...]) -> Persona:
    guidelines = _guidelines("simulation_guidelines_tools.md" if tools else "simulation_guidelines.md")
    template = _texts("user/user_simulator.py")["SYSTEM_PROMPT"]
    instructions = template.format(global_user_sim_guidelines=guidelines, instructions=scenario)
    return Persona(instructions, (STOP, "###TRANSFER###", "###OUT-OF-SCOPE###"), tools, Sampling(temperature=0))


@cache
def _guidelines(file: str) -> str:
    return str((DATA_DIR / "tau2" / "user_simulator" / file).read_text(encoding="utf-8"))


@cache
def _texts(module: str) -> dict[str, str]:
    """The module's constants of the form `NAME = "...".strip()`."""
    texts = {}
    for statement in ast.parse((DATA_DIR.parent / module).read_bytes()).body:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Constant(str(text)), "strip"))):
                texts[name] = text.strip()
    return texts
