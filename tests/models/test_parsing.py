import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.core.messages import Message, ToolCall
from mulligan.core.record import storable
from mulligan.models.parsing import CALL_FORMATS, hermes_calls, llama_calls, mistral_args_calls, parse_turn, xml_calls
from tests.models.chats import TOOLS, renderer_for, tool, user

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

FRAGMENTS = [
    *("<tool_call>", "</tool_call>", "<think>", "</think>", "<|im_end|>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]"),
    *("<function=f>", "</function>", "<parameter=a>", "</parameter>", '{"name": "f", "arguments": ', '"parameters"'),
    *("{", "}", "{}", "[", "]", '"', "\\", ",", ":", "\n", " ", "NaN", "1e999", "\\ud800", "é", "\ufdd0\ufdef"),
]
tricky_text = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=10).map("".join)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | tricky_text
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(tricky_text, inner), max_leaves=4)


def tagged(arguments):
    return f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'


@pytest.mark.parametrize(
    "text",
    [
        *map(tagged, ['{"a": NaN}', '{"a": -Infinity}', '{"a": 1e999}', "[1]", '"{}"', "null", "{'a': 1}"]),
        *map(tagged, ['{"a": "\\ud800"}', '{"\\ud800": 1}']),
        pytest.param(tagged('{"a": ' + "[" * 50 + "]" * 50 + "}"), id="deep"),
        pytest.param(tagged("[" * 100_000), id="deeper than the stack"),
        pytest.param(tagged('{"a": ' + "9" * 5000 + "}"), id="long number"),
        tagged("{}").removesuffix("</tool_call>"),
        tagged("{}").removeprefix("<tool_call>"),
        tagged("{}") + "<tool_call>",
        '<tool_call>{"arguments": {}}</tool_call>',
        '<tool_call>{"name": "f", "parameters": {"a": 1}}</tool_call>',
        "<tool_call>[]</tool_call>",
    ],
)
def test_an_unreadable_call_keeps_its_text_and_runs_nothing(text):
    message = parse_turn(text, hermes_calls)
    assert message.malformed
    assert (message.content, message.tool_calls) == (text, ())


def test_prose_and_several_calls():
    message = parse_turn(f'Both.\n{tagged("{}")}\n<tool_call>\n{{"name": "g"}}\n</tool_call>', hermes_calls)
    assert (message.content, [str(call) for call in message.tool_calls]) == ("Both.", ["f()", "g()"])


def test_llama_tells_a_call_from_an_answer_in_json():
    call = '{"name": "f", "parameters": {"a": 1}}'
    assert parse_turn('{"name": "Ada"}', llama_calls) == Message(role="assistant", content='{"name": "Ada"}')
    assert str(parse_turn(f"<|python_tag|>{call}", llama_calls).tool_calls[0]) == "f(a=1)"
    for text in (f"I will call {call}", f"{call}; {call}", call[:-1], "<|python_tag|>print(1)"):
        assert parse_turn(text, llama_calls).malformed


def test_mistral_reads_several_calls():
    message = parse_turn('Both.[TOOL_CALLS]f[ARGS]{"a": "[TOOL_CALLS]"}[TOOL_CALLS]g[ARGS]{}', mistral_args_calls)
    assert (message.content, [str(call) for call in message.tool_calls]) == ("Both.", ['f(a="[TOOL_CALLS]")', "g()"])


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "17", "17"),
        ({"type": "string"}, "None", "None"),
        ({"type": "string"}, "a\n</parameter></tool_call>", "a\n</parameter></tool_call>"),
        ({"type": "integer"}, "17", 17),
        ({"type": "integer"}, "many", "many"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, '["a"]', ["a"]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "None", None),
        ({"type": ["string", "null"]}, "17", "17"),
    ],
)
def test_xml_values_take_their_type_from_the_schema(schema, text, value):
    turn = f"<tool_call>\n<function=f>\n<parameter=a>\n{text}\n</parameter>\n</function>\n</tool_call>"
    assert parse_turn(turn, xml_calls, [tool("f", a=schema)]).tool_calls[0].arguments == {"a": value}


@seeded
@given(tricky_text | tricky_text.map(tagged), st.sampled_from(["", "\ud800"]))
def test_any_text_becomes_a_message_that_can_be_stored(text, tail):
    for call_format in CALL_FORMATS:
        message = parse_turn(text + tail, call_format)
        assert Message.model_validate_json(message.model_dump_json()) == message
        if not message.tool_calls:
            assert message.content == storable(text + tail).strip()


@seeded
@given(st.sampled_from(["smollm2", "qwen3", "llama3_1"]), st.dictionaries(tricky_text, values, max_size=3))
def test_any_arguments_survive_rendering_and_parsing(name, arguments):
    renderer, question = renderer_for(name), [user("Go.")]
    turn = Message(role="assistant", tool_calls=(ToolCall(name="f", arguments=arguments),))
    [row] = renderer.rows([*question, turn], TOOLS, {1})
    [call] = renderer.parse(row.ids[len(renderer.prompt(question, TOOLS)) :]).tool_calls
    assert json.dumps(call.arguments) == json.dumps(arguments)
