"""Recognises the format of a record, and reads it."""

from typing import Any, get_args

from mulligan.core.episode import Omission, StopReason
from mulligan.data.importers.atif import read_atif
from mulligan.data.importers.dialects import CONVERSATION_KEYS, is_message, read_turns
from mulligan.data.importers.log import Log, UnreadableError, first, listed, mapping, text
from mulligan.data.importers.outcomes import annotate
from mulligan.data.importers.tau import Results, Simulation, read_tau2, read_tau_bench
from mulligan.data.importers.tools import read_reference, read_tools

_FINISH_REASONS: dict[str, StopReason] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "model_context_window_exceeded": "context_full",
    "content_filter": "aborted",
}


def read_log(record: Any) -> Log:
    match record:
        case Simulation():
            return read_tau2(record.fields, record.results)
        case list():
            return Log(*read_turns(record))
        case {"traj": _, "task_id": _}:
            return read_tau_bench(record)
        case {"messages": _, "termination_reason": _, "reward_info": _}:
            return read_tau2(record, Results({}))
        case {"steps": _, "agent": dict()} | {"steps": _, "schema_version": _}:
            return read_atif(record)
        case {"messages": _, "outcome": _, "stop_reason": _, "method": _}:
            return _own_episode(record)
        case dict():
            return _conversation(record)
    raise UnreadableError("it is neither an object nor a list of messages", "no_conversation")


def _own_episode(record: dict[str, Any]) -> Log:
    log = _conversation(record)
    log.format, log.judged = "mulligan", bool(record.get("judged"))
    log.error = text(record.get("error")) if log.passed is None else ""
    if record["stop_reason"] in get_args(StopReason):
        log.stop_reason = record["stop_reason"]
    if record.get("split") in ("test", "dev"):
        log.split = record["split"]
    for turn, message in zip(log.turns, listed(record["messages"], "messages"), strict=False):
        turn.kind = message["kind"] if mapping(message).get("kind") in ("note", "interrupted") else None
    if log.turns and record.get("omission") in get_args(Omission):
        log.turns[0].omission = record["omission"]
    if isinstance(branch := record.get("branch"), int):  # what led up to a branch point may hold a mistake
        for turn in log.turns[: max(branch, 0)]:
            turn.context_only = True
    return log


def _conversation(record: dict[str, Any]) -> Log:
    """A list of messages with its settings, which is also what a request is, and any response to it."""
    request = _body(first(record, "request", "body", "params")) or record
    history = first(request, *CONVERSATION_KEYS, "input")
    if history is None:
        keys = ", ".join(text(key)[:30] for key in list(record)[:8])
        raise UnreadableError(f"it has no messages (its keys: {keys or 'none'})", "no_conversation")
    is_responses = history is request.get("input")
    holds_response = "choices" in record or (is_responses and "output" in record)
    response = _body(record.get("response")) or (record if holds_response else {})
    if is_responses and isinstance(history, str):
        history = [{"role": "user", "content": history}]
    system = first(request, "system", "instructions", "system_prompt")
    opening = [{"role": "system", "content": system}] if system else []
    replies, finish = _replies(response)
    format, turns = read_turns([*opening, *listed(history, "messages"), *replies])
    if replies and turns[-2:-1] == turns[-1:]:  # the messages already end with the response
        turns.pop()
    if format == "openai-chat":
        format = "openai-responses" if is_responses else "anthropic" if "system" in request else format

    log = Log(format, turns, read_tools(first(request, "tools", "functions") or record.get("tools")))
    annotate(log, record, request)
    if isinstance(reference := record.get("reference"), list) and all(isinstance(call, dict) for call in reference):
        log.reference = read_reference(reference)
    if turns and any(record.get(key) for key in ("images", "videos", "audios")):
        turns[0].omission = "non_text_content"
    log.stop_reason = _FINISH_REASONS.get(text(finish))
    log.exchange = request is not record or bool(response)
    log.name = text(response.get("id")) or log.name
    log.previous = text(request.get("previous_response_id"))
    if log.passed is None and (error := record.get("error") or response.get("error")):
        log.error, log.stop_reason = text(mapping(error).get("message") or error), "model_error"
    return log


def _body(value: object) -> dict[str, Any]:
    """Batch files and proxies wrap a request or a response in an envelope."""
    if isinstance(value, str) or is_message(value):
        return {"output": [value] if isinstance(value, dict) else value, **mapping(value)}
    return mapping(mapping(value).get("body")) or mapping(value)


def _replies(response: dict[str, Any]) -> tuple[list[Any], object]:
    """The response's messages, and why it finished."""
    match response:
        case {"choices": [{"message": message} as choice, *_]}:
            return [{"role": "assistant"} | mapping(message)], choice.get("finish_reason")
        case {"role": _}:
            return [response], response.get("stop_reason")
        case {"output": str(words)}:
            return [{"role": "assistant", "content": words}], None
        case {"output": list(items)}:
            return items, mapping(response.get("incomplete_details")).get("reason")
        case {"output": None} | {"error": _}:
            return [], None
    if response:
        raise UnreadableError("its response holds no message")
    return [], None
