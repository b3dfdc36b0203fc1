"""What models were asked for, and what that cost."""

from typing import Annotated

from pydantic import Field

from mulligan.core.model import Usage
from mulligan.core.record import Record

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Price = tuple[Amount, Amount]
"""Of a million prompt tokens, and of a million sampled tokens."""


class Spent(Record):
    stage: str
    role: str
    model: str
    usage: Usage
    guessed_calls: int = 0
    """Calls for which the model reported no usage. Their tokens are counted from the length of the text."""
    cost: float | None = None
    """Of the calls that had a price."""


def cost_of(usage: Usage, price: Price) -> float:
    return (usage.prompt_tokens * price[0] + usage.sampled_tokens * price[1]) / 1e6
