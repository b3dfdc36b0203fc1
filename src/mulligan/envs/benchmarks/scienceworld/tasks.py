"""The official train and test variations, listed without starting the simulator."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from mulligan.core.tasks import Task

VARIATIONS = {
    "boil": 30,
    "melt": 30,
    "freeze": 30,
    "change-the-state-of-matter-of": 30,
    "use-thermometer": 540,
    "measure-melting-point-known-substance": 436,
    "measure-melting-point-unknown-substance": 300,
    "power-component": 20,
    "power-component-renewable-vs-nonrenewable-energy": 20,
    "test-conductivity": 900,
    "test-conductivity-of-unknown-substances": 600,
    "find-living-thing": 300,
    "find-non-living-thing": 300,
    "find-plant": 300,
    "find-animal": 300,
    "grow-plant": 126,
    "grow-fruit": 126,
    "chemistry-mix": 32,
    "chemistry-mix-paint-secondary-color": 36,
    "chemistry-mix-paint-tertiary-color": 36,
    "lifespan-longest-lived": 125,
    "lifespan-shortest-lived": 125,
    "lifespan-longest-lived-then-shortest-lived": 125,
    "identify-life-stages-1": 14,
    "identify-life-stages-2": 10,
    "inclined-plane-determine-angle": 168,
    "inclined-plane-friction-named-surfaces": 1386,
    "inclined-plane-friction-unnamed-surfaces": 162,
    "mendelian-genetics-known-plant": 120,
    "mendelian-genetics-unknown-plant": 480,
}


def variations(task_type: str, split: str) -> range:
    """Two quarters are for training and the last is for testing. The official dev quarter between them is not used."""
    quarter = VARIATIONS[task_type] // 4
    return range(2 * quarter) if split == "train" else range(3 * quarter, VARIATIONS[task_type])


def list_tasks(task_types: Sequence[str], split: str) -> list[Task]:
    """The types take turns, so that the first few tasks are not all of one type."""
    by_type = ([_task(name, variation) for variation in variations(name, split)] for name in task_types)
    return [task for task in chain.from_iterable(zip_longest(*by_type)) if task]


def _task(task_type: str, variation: int) -> Task:
    """Only a loaded simulator knows the wording that the agent gets, so the prompt is just a title."""
    data = {"type": task_type, "variation": variation}
    return Task(id=f"{task_type}/{variation}", prompt=task_type.replace("-", " "), family=task_type, data=data)
