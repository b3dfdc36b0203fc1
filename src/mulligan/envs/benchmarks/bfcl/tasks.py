"""BFCL's entries as tasks. The four categories retell the same 200 scenarios, so a scenario is a group."""

import json
from functools import cache
from typing import Any

from bfcl_eval.constants.default_prompts import DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_PROMPTING as OFFER

from mulligan.core.errors import MulliganError
from mulligan.core.record import Record, digest
from mulligan.core.tasks import Task
from mulligan.envs.benchmarks.bfcl.data import read_rows
from mulligan.envs.benchmarks.bfcl.tools import WRITES, tools_of_api

CATEGORIES = ("base", "miss_func", "miss_param", "long_context")
APIS = tuple(WRITES)
_TEST_EVERY = 4  # scenarios are numbered API by API, so each API keeps its share


class Variant(Record):
    categories: tuple[str, ...] = CATEGORIES
    apis: tuple[str, ...] = APIS
    """A task is kept if it needs no other."""
    brief: bool = False
    all_held_out: bool = False

    @classmethod
    def parse(cls, text: str) -> "Variant":
        words, known = {word.strip() for word in text.split(",")} - {""}, (*CATEGORIES, *APIS, "brief", "all")
        if unknown := sorted(words.difference(known)):
            raise MulliganError(f"bfcl has no variant {unknown[0]!r}; join any of {', '.join(known)} with commas")
        variant = cls(
            categories=tuple(filter(words.__contains__, CATEGORIES)) or CATEGORIES,
            apis=tuple(filter(words.__contains__, APIS)) or APIS,
            brief="brief" in words,
            all_held_out="all" in words,
        )
        if not variant.tasks("train") + variant.tasks("test"):
            raise MulliganError(f"no bfcl task uses only {', '.join(variant.apis)}; add another API class")
        return variant

    def tasks(self, split: str) -> list[Task]:
        """In a fixed shuffled order, so that the first few are a fair sample."""
        chosen = [
            task
            for category in self.categories
            for task in _tasks_of(category)
            if set(task.data["apis"]) <= set(self.apis)
            and (self.all_held_out or int(task.group) % _TEST_EVERY == 0) == (split == "test")
        ]
        return sorted(chosen, key=lambda task: digest(task.id))


@cache
def _tasks_of(category: str) -> list[Task]:
    file = f"BFCL_v4_multi_turn_{category}.json"
    gold = {row["id"]: row["ground_truth"] for row in read_rows(f"possible_answer/{file}")}
    return [_task(entry, category, gold[entry["id"]]) for entry in read_rows(file)]


def _task(entry: dict[str, Any], category: str, gold: list[list[str]]) -> Task:
    apis, withheld = entry["involved_classes"], entry.get("missed_function", {})
    prompt, *later = (
        _offer(apis, withheld[str(turn)]) if str(turn) in withheld else messages[0]["content"]
        for turn, messages in enumerate(entry["question"])
    )
    data = {
        "apis": apis,
        "initial_config": entry["initial_config"],
        "long_context": category == "long_context",
        "withheld": withheld,
        "gold": gold,
    }
    scenario = entry["id"].rpartition("_")[2]
    return Task(id=entry["id"], prompt=prompt, family=category, group=scenario, data=data, user=later)


def _offer(apis: list[str], names: list[str]) -> str:
    """The user's turn that brings withheld tools, as BFCL words it for prompted models."""
    tools = [tool.to_openai()["function"] for api in apis for tool in tools_of_api(api) if tool.name in names]
    return str(OFFER.format(functions=json.dumps(tools)))
