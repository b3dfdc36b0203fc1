"""OpenAI's chat completions, from the server's side."""

import json
import time
from collections.abc import Iterator, Sequence
from typing import Any

from mulligan.core.contexts import Context
from mulligan.core.errors import MulliganError
from mulligan.core.messages import Message, ToolCall, ToolSpec
from mulligan.core.model import Completion
from mulligan.core.record import as_text, digest, storable
from mulligan.rollout.own_agent.asks import SideRequest, TurnRequest

Json = dict[str, Any]


def read_request(body: Json, known: Sequence[ToolSpec]) -> TurnRequest | SideRequest:
    """A turn offers some of the environment's tools, or goes on from a tool's result."""
    effects = {tool.name: tool.effect for tool in known}
    messages = tuple(map(_message, body["messages"]))
    offered = tuple(
        ToolSpec(
            name=function["name"],
            description=function.get("description") or "",
            parameters=function.get("parameters") or {"type": "object", "properties": {}},
            effect=effects.get(function["name"], "read"),
        )
        for function in (entry["function"] for entry in body.get("tools") or ())
    )
    names, demands = {tool.name for tool in offered}, dict(_demands(body))
    tools = () if body.get("tool_choice") == "none" else offered
    if body.get("n") not in (None, 1) or body.get("stop") or body.get("functions"):
        raise MulliganError("the agent's requests cannot have n, stop or functions; leave them out")
    if not (names & effects.keys() or (not names and (messages[-1].role == "tool" or not (known or demands)))):
        in_words = (Message(role="user", content="\n".join(demands.values())),) if demands else ()
        return SideRequest(Context(messages + in_words, tools))
    if strays := sorted(names - effects.keys()):
        raise MulliganError(f"the agent offers {', '.join(strays)}, which the environment lacks; add it to its tools")
    if demands:
        raise MulliganError(f"the agent's turns are sampled freely, so they cannot have {min(demands)}; leave it out")
    return TurnRequest(Context(messages, tools))


def whole_reply(completion: Completion, model: str) -> Json:
    message, usage = completion.message, completion.usage
    said = message.to_openai() | ({"reasoning_content": message.reasoning} if message.reasoning else {})
    finish = "tool_calls" if message.tool_calls else completion.finish
    return {
        "id": f"chatcmpl-{digest(message, time.time_ns())}",  # LangGraph merges messages that share an id
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": said, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.prompt_tokens,
            "completion_tokens": usage.sampled_tokens,
            "total_tokens": usage.tokens,
        },
    }


def as_stream(reply: Json, *, with_usage: bool) -> str:
    """Server-sent events. The turn is complete already, so it comes in one piece."""
    [choice] = reply["choices"]
    delta = dict(choice["message"])
    if "tool_calls" in delta:
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(delta["tool_calls"])]
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
        *([{"choices": [], "usage": reply["usage"]}] if with_usage else []),
    ]
    shared = reply | {"object": "chat.completion.chunk", "usage": None}
    return "".join(f"data: {data}\n\n" for data in [*(json.dumps(shared | chunk) for chunk in chunks), "[DONE]"])


def _demands(body: Json) -> Iterator[tuple[str, str]]:
    """Constraints on the reply. A `Model` takes none, so a side call is given them in words."""
    form = body.get("response_format") or {}
    if form.get("type") not in (None, "text"):
        schema = form.get("json_schema", {}).get("schema", {"type": "object"})
        yield "response_format", f"Reply with nothing but JSON that fits this schema: {as_text(schema)}"
    if (choice := body.get("tool_choice")) not in (None, "auto", "none"):
        yield "tool_choice", f"Reply by calling {'a tool' if choice == 'required' else choice['function']['name']}."


def _message(entry: Json) -> Message:
    content = entry.get("content") or ""
    if isinstance(content, list):
        if any(part["type"] != "text" for part in content):
            raise MulliganError("the agent sent content that is not text, which an example cannot hold; send text")
        content = "\n".join(part["text"] for part in content)
    calls = (
        ToolCall(name=call["function"]["name"], arguments=json.loads(call["function"]["arguments"]), id=call["id"])
        for call in entry.get("tool_calls") or ()
    )
    return Message(
        role="system" if entry["role"] == "developer" else entry["role"],
        content=storable(content),
        reasoning=storable(entry.get("reasoning_content") or ""),
        tool_calls=tuple(calls),
        tool_call_id=entry.get("tool_call_id") or "",
    )
