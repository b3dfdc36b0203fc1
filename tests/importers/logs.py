"""One short conversation in every format, and ways to save and read logs."""

import json

from mulligan.data.importers import Found, read_episodes

SYSTEM, TASK, ANSWER = "You move money.", "Deposit 11.", "Done."
ARGUMENTS = {"amount": 11}
SCHEMA = {"type": "object", "properties": {"amount": {"type": "integer"}}}
TOOL = {"name": "deposit", "description": "Add.", "parameters": SCHEMA}


def user(content):
    return {"role": "user", "content": content}


def says(content):
    return {"role": "assistant", "content": content}


def calls(*made):
    """Each call is its id, name and arguments."""
    functions = [(id, {"name": name, "arguments": a if isinstance(a, str) else json.dumps(a)}) for id, name, a in made]
    return says(None) | {"tool_calls": [{"id": id, "type": "function", "function": f} for id, f in functions]}


def result(id, content, **fields):
    return {"role": "tool", "tool_call_id": id, "content": content, **fields}


def deposit(amount=11, *, asked=11, gave="ok"):
    turns = [user(f"Deposit {asked}."), calls(("a", "deposit", {"amount": amount})), result("a", gave), says(ANSWER)]
    return [{"role": "system", "content": SYSTEM}, *turns]


def save(folder, *records, name="log.jsonl"):
    file = folder / name
    file.write_text("".join(json.dumps(record) + "\n" for record in records), "utf-8")
    return file


def read(file):
    return [record.episode if isinstance(record, Found) else record for record in read_episodes(file, "job")]


def read_one(folder, record):
    (episode,) = read(save(folder, record))
    return episode


CHAT = deposit()
_LANGCHAIN = [
    ("SystemMessage", {"type": "system", "content": SYSTEM}),
    ("HumanMessage", {"type": "human", "content": TASK}),
    ("AIMessage", {"type": "ai", "content": "", "tool_calls": [{"name": "deposit", "args": ARGUMENTS, "id": "a"}]}),
    ("ToolMessage", {"type": "tool", "content": "ok", "tool_call_id": "a", "status": "success", "id": "m4"}),
    ("AIMessage", {"type": "ai", "content": ANSWER, "tool_calls": [], "invalid_tool_calls": []}),
]
_TAU2_CALL = {"id": "a", "name": "deposit", "arguments": ARGUMENTS, "requestor": "assistant"}
_HERMES_CALL = f"<tool_call>\n{json.dumps({'name': 'deposit', 'arguments': ARGUMENTS})}\n</tool_call>"


def _sharegpt(*turns):
    return [{"from": speaker, "value": value} for speaker, value in turns]


FORMS = {
    "openai-chat": {"messages": CHAT, "tools": [{"type": "function", "function": TOOL}]},
    "openai-chat as a bare list": CHAT,
    "openai-chat with its answer repeated": {"messages": CHAT, "response": ANSWER, "output": {"deposited": 11}},
    "openai-chat as a request": {
        "request": {"model": "m", "messages": CHAT[:-1]},
        "response": {"status_code": 200, "body": {"choices": [{"message": CHAT[-1], "finish_reason": "stop"}]}},
    },
    "openai-chat with the older function_call": [
        *CHAT[:2],
        says(None) | {"function_call": {"name": "deposit", "arguments": json.dumps(ARGUMENTS)}},
        {"role": "function", "name": "deposit", "content": "ok"},
        CHAT[-1],
    ],
    "openai-responses": {
        "instructions": SYSTEM,
        "tools": [{"type": "function", **TOOL}, {"type": "web_search"}],
        "input": [
            user([{"type": "input_text", "text": TASK}]),
            {"type": "reasoning", "id": "rs", "summary": []},
            {"type": "function_call", "id": "fc", "call_id": "a", "name": "deposit", "arguments": '{"amount":11}'},
            {"type": "function_call_output", "call_id": "a", "output": "ok"},
        ],
        "output": [{"type": "message", **says([{"type": "output_text", "text": ANSWER}])}],
    },
    "anthropic": {
        "system": [{"type": "text", "text": SYSTEM}],
        "tools": [{"name": "deposit", "description": "Add.", "input_schema": SCHEMA}],
        "messages": [
            user(TASK),
            says([{"type": "tool_use", "id": "a", "name": "deposit", "input": ARGUMENTS}]),
            user([{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "ok"}]}]),
            says([{"type": "text", "text": ANSWER}]),
        ],
    },
    "sharegpt": {
        "system": SYSTEM,
        "tools": json.dumps([TOOL]),
        "conversations": _sharegpt(
            ("human", TASK),
            ("function_call", json.dumps({"name": "deposit", "arguments": ARGUMENTS})),
            ("observation", "ok"),
            ("gpt", ANSWER),
        ),
    },
    "sharegpt with tags": {
        "conversations": _sharegpt(
            ("system", SYSTEM),
            ("human", TASK),
            ("gpt", _HERMES_CALL),
            ("tool", "<tool_response>\nok\n</tool_response>"),
            ("gpt", ANSWER),
        )
    },
    "langchain from messages_to_dict": [{"type": fields["type"], "data": fields} for _, fields in _LANGCHAIN],
    "langchain from dumpd": [
        {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", name], "kwargs": fields}
        for name, fields in _LANGCHAIN
    ],
    "langchain from model_dump": {"messages": [fields for _, fields in _LANGCHAIN]},
    "atif": {
        "schema_version": "ATIF-v1.6",
        "agent": {"name": "teller", "version": "1", "tool_definitions": [{"type": "function", "function": TOOL}]},
        "steps": [
            {"step_id": 1, "source": "system", "message": SYSTEM},
            {"step_id": 2, "source": "user", "message": TASK},
            {
                "step_id": 3,
                "source": "agent",
                "message": "",
                "tool_calls": [{"tool_call_id": "a", "function_name": "deposit", "arguments": ARGUMENTS}],
                "observation": {"results": [{"source_call_id": "a", "content": "ok"}]},
            },
            {"step_id": 4, "source": "agent", "message": ANSWER},
        ],
    },
    "tau-bench": {
        "task_id": 0,
        "trial": 0,
        "reward": 1.0,
        "info": {"task": {"actions": [{"name": "deposit", "kwargs": ARGUMENTS}]}, "reward_info": {"reward": 1.0}},
        "traj": CHAT,
    },
    "tau2": {
        "info": {"environment_info": {"domain_name": "bank", "policy": SYSTEM}, "agent_info": {"llm": "m"}},
        "tasks": [{"id": "7", "evaluation_criteria": {"actions": [_TAU2_CALL, {"name": "pay", "requestor": "user"}]}}],
        "simulations": [
            {
                "task_id": "7",
                "termination_reason": "user_stop",
                "reward_info": {"reward": 0.0},
                "messages": [
                    user(TASK),
                    says(None) | {"tool_calls": [_TAU2_CALL]},
                    {"role": "tool", "id": "a", "content": "ok", "error": False},
                    says(ANSWER),
                ],
            }
        ],
    },
}
