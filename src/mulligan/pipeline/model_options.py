"""How a model is named for a role, and the limits on what a command may ask of models."""

import json
from math import inf
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, PrivateAttr, field_validator, model_validator

from mulligan.core.errors import MulliganError
from mulligan.core.files import parse
from mulligan.core.record import Record
from mulligan.core.spending import Price
from mulligan.models.address import split_urls
from mulligan.models.meter import Charge, Meter

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
if TYPE_CHECKING:
    Urls = Any
else:
    Urls = Annotated[list[str] | None, BeforeValidator(split_urls)]
    """Given as a list, or as one string with commas."""
_OWN_FIELDS = ("model", "messages", "tools", "stream", "n")


def _from_json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except json.JSONDecodeError as error:  # the text is not echoed, since it can hold a secret
        raise ValueError(f"it is not JSON ({error.msg}); quote it for the shell, as in '{{\"a\": 1}}'") from None


class ModelTable(Record):
    """Any role's model can be given as this in place of a name: a TOML table, a dict, or JSON."""

    name: Any
    label: str = ""
    """Tells apart two models that are served under one name."""
    base_url: Urls = None
    api_key_env: str | None = None
    local: bool = False
    extra: Annotated[dict[str, JsonValue] | None, BeforeValidator(_from_json)] = Field(default=None, repr=False)
    price: Price | None = None
    max_requests: Count | None = None
    timeout: Positive | None = None

    @field_validator("extra")
    @classmethod
    def _leaves_the_request_whole(cls, extra: dict[str, JsonValue] | None) -> dict[str, JsonValue] | None:
        if taken := [field for field in _OWN_FIELDS if field in (extra or {})]:
            raise ValueError(f"Mulligan decides the field {taken[0]} itself; remove it")
        return extra

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.local and self.base_url:
            raise ValueError("a model is local or has a base_url; remove one")
        return self

    @classmethod
    def read(cls, given: Any, part: str, **defaults: Any) -> "ModelTable":
        is_table = isinstance(given, dict) or (isinstance(given, str) and given.lstrip().startswith("{"))
        try:
            fields: Any = _from_json(given) if is_table else {"name": given}
        except ValueError as error:
            raise MulliganError(f"the {part}'s model: {error}") from None
        return parse(cls, defaults | fields, where=f"the {part}'s model: ")


class Limits(Record):
    call_limit: Count | None = None
    """Stop after this many model calls by all roles. Limits count for one command, and the same command resumes."""
    token_limit: Count | None = None
    """Stop after this many tokens, prompt and sampled."""
    cost_limit: Positive | None = None
    """Stop at this cost. Every served model then needs a price."""
    dry_run: bool = False
    """Estimate calls, tokens and cost, and list the endpoints. No model is called, and the run stays as it is."""
    _meter: Meter = PrivateAttr()

    def model_post_init(self, context: object) -> None:
        self._meter = Meter(Charge(self.call_limit or inf, self.token_limit or inf, self.cost_limit or inf))

    @property
    def meter(self) -> Meter:
        return self._meter

    @property
    def has_limit(self) -> bool:
        return bool(self.call_limit or self.token_limit or self.cost_limit)
