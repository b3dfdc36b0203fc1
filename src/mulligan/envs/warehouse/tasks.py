"""Generated tasks. Train and test share no SKU, order number, stock level or quantity."""

import random
from collections.abc import Iterable
from typing import TypeVar

from mulligan.core.tasks import Task

Value = TypeVar("Value")
_COUNTS = {"train": 4000, "test": 240}
_PROMPTS = {
    "stock": ["How many {sku} are in stock?", "Check the stock of {sku}.", "What is our stock of {sku}?"],
    "reserve": ["Reserve {units} of {sku}.", "Please reserve {units} units of {sku}.", "Set aside {units} of {sku}."],
    "release": ["Release the {units} reserved of {sku}.", "Release our {units} units of {sku}."],
    "order_stock": ["How much stock do we have of the item in order {order}?", "Check the stock for order {order}."],
    "order_reserve": ["Reserve what order {order} needs.", "Set aside the goods for order {order}."],
    "sold_out": ["Reserve {units} of {sku}.", "Please reserve {units} units of {sku}.", "Set aside {units} of {sku}."],
}
_ROTATION = ["stock", "reserve", "order_stock", "release", "order_reserve"] * 2 + ["reserve", "sold_out"]
HARD = ("order_stock", "order_reserve", "sold_out")


def generate(split: str) -> list[Task]:
    rng = random.Random(f"warehouse {split}")
    skus = _share([f"{letter}{number}" for letter in "ABCDEFGHJKLMNPRSTVWZ" for number in range(10, 100)], split)
    orders, levels, quantities = (_share(span, split) for span in (range(1000, 10000), range(200, 1000), range(2, 100)))
    tasks: dict[str, Task] = {}
    while len(tasks) < _COUNTS[split]:
        family = _ROTATION[len(tasks) % len(_ROTATION)]
        sku, other, unknown = rng.sample(skus, 3)
        (units, other_units), (order, other_order) = rng.sample(quantities, 2), rng.sample(orders, 2)
        data = {"sku": sku, "units": units, "order": order}
        prompt = rng.choice(_PROMPTS[family]).format(**data)
        stock = {sku: 0 if family == "sold_out" else rng.choice(levels), other: rng.choice(levels)}
        data |= {"stock": stock, "difficulty": "hard" if family in HARD else "easy"}
        data["aside"] = {"sku": unknown, "units": other_units, "order": other_order}  # for demonstrations
        tasks.setdefault(prompt, Task(id=f"{split}-{len(tasks)}", prompt=prompt, family=family, data=data))
    return list(tasks.values())


def _share(values: Iterable[Value], split: str) -> list[Value]:
    """A fixed fifth of the values belongs to the test split."""
    shuffled = list(values)
    random.Random("warehouse values").shuffle(shuffled)
    cut = len(shuffled) // 5
    return shuffled[:cut] if split == "test" else shuffled[cut:]
