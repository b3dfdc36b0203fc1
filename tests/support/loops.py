"""A hand-written agent loop on the OpenAI SDK, with hooks for the ways in which real ones differ."""

import json
import ssl

import openai

SYSTEM = "You are the teller of a careful bank."
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading certificates would take most of each test's time


def client_of(harness, **options):
    http = openai.DefaultHttpxClient(verify=_TLS)
    return openai.OpenAI(**{"base_url": harness.base_url, "api_key": harness.api_key, "http_client": http} | options)


def one_by_one(harness, calls):
    return [harness.tools[name](**arguments) for name, arguments in calls]


def converse(harness, *, system=SYSTEM, shown=lambda messages: messages, run=one_by_one, talks=True):
    client = client_of(harness)
    messages = [{"role": "system", "content": system}, {"role": "user", "content": harness.task.prompt}]
    while True:
        reply = client.chat.completions.create(model=harness.model, messages=shown(messages), tools=harness.schemas)
        said = reply.choices[0].message
        messages.append(said.model_dump(exclude_none=True))
        if said.tool_calls:
            results = run(harness, [(c.function.name, json.loads(c.function.arguments)) for c in said.tool_calls])
            for call, result in zip(said.tool_calls, results, strict=True):
                messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
        elif talks and (words := harness.next_user_turn()) is not None:
            messages.append({"role": "user", "content": words})
        else:
            return


def aside(harness, question, **fields):
    """A request that is no turn of the agent."""
    messages = [{"role": "user", "content": question}]
    return client_of(harness).chat.completions.create(model="small", messages=messages, **fields).choices[0].message
