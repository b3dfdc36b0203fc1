"""BFCL's function documents as tools."""

import json
import re
from functools import cache
from typing import Any

from bfcl_eval.constants.executable_backend_config import MULTI_TURN_FUNC_DOC_FILE_MAPPING

from mulligan.core.messages import ToolSpec
from mulligan.envs.benchmarks.bfcl.data import read_rows

WRITES = {
    "GorillaFileSystem": "cd cp echo mkdir mv rm rmdir touch",
    "MathAPI": "",
    "MessageAPI": "add_contact delete_message message_login send_message",
    "TicketAPI": "close_ticket create_ticket edit_ticket logout resolve_ticket ticket_login",
    "TradingBot": "add_to_watchlist cancel_order fund_account place_order remove_stock_from_watchlist trading_login "
    "trading_logout withdraw_funds",
    "TravelAPI": "authenticate_travel book_flight cancel_booking purchase_insurance register_credit_card "
    "set_budget_limit",
    "TwitterAPI": "authenticate_twitter comment follow_user mention post_tweet retweet unfollow_user",
    "VehicleControlAPI": "activateParkingBrake adjustClimateControl fillFuelTank lockDoors pressBrakePedal "
    "releaseBrakePedal setCruiseControl setHeadlights set_navigation startEngine "
    "get_current_speed get_outside_temperature_from_google",  # these two use up a number of the seeded generator
}
"""The tools of each API class that change its state. The rest only read."""
_JSON_TYPES = {"dict": "object", "float": "number"}
_AFTER_API_BLURB = "Tool description: "
_CHOICES = re.compile(r"\[Enum\]: (\[.*?\])")


@cache
def tools_of_api(api: str, *, brief: bool = False) -> tuple[ToolSpec, ...]:
    """Brief tools leave out the parameters' descriptions, and the words on the API that every tool repeats."""
    return tuple(
        ToolSpec(
            name=document["name"],
            description=document["description"].partition(_AFTER_API_BLURB)[2] if brief else document["description"],
            parameters=_json_schema(document["parameters"], brief),
            effect="write" if document["name"] in WRITES[api].split() else "read",
        )
        for document in read_rows(f"multi_turn_func_doc/{MULTI_TURN_FUNC_DOC_FILE_MAPPING[api]}")
    )


def _json_schema(schema: dict[str, Any], brief: bool) -> dict[str, Any]:
    converted: dict[str, Any] = schema | {"type": _JSON_TYPES.get(schema["type"], schema["type"])}
    if "properties" in schema:
        converted["properties"] = {name: _json_schema(field, brief) for name, field in schema["properties"].items()}
    if "items" in schema:
        converted["items"] = _json_schema(schema["items"], brief)
    if brief and (listed := _CHOICES.search(converted.pop("description", ""))):
        choices = {"enum": json.loads(listed[1])}  # BFCL gives them in the description alone
        converted |= {"items": converted["items"] | choices} if "items" in schema else choices
    return converted
