import pytest

from tests.models.chats import CHAT, TOOLS, assistant, renderer_for, result, tool, user

GUIDED = [*CHAT[:2], assistant("Both.", "A", "B"), result("1"), result("2"), user("Add them.")]


def prompt(name, messages, tools=TOOLS):
    renderer = renderer_for(name)
    return renderer.decode(renderer.prompt(messages, tools))


def test_the_whole_prompt():
    assert prompt("smollm2", GUIDED) == (
        "<|im_start|>system\nYou run a shop.\nTools:\n"
        "get_stock(sku: string): Units of a SKU in stock.\n"
        'Use <tool_call>{"name": ..., "arguments": {...}}</tool_call><|im_end|>\n'
        "<|im_start|>user\nHow many A17?<|im_end|>\n"
        "<|im_start|>assistant\nBoth.\n"
        '<tool_call>{"name": "get_stock", "arguments": {"sku": "A"}}</tool_call>'
        '<tool_call>{"name": "get_stock", "arguments": {"sku": "B"}}</tool_call><|im_end|>\n'
        "<|im_start|>user\nResult: 1\nResult: 2<|im_end|>\n"
        "<|im_start|>user\nAdd them.<|im_end|>\n"
        "<|im_start|>assistant\n"
    )


@pytest.mark.parametrize("name", ["gemma", "gemma3"])
def test_turns_are_joined_where_roles_must_alternate(name):
    text = prompt(name, GUIDED)
    assert "<start_of_turn>user\nYou run a shop.\nTools:\n" in text
    assert "Result: 2\n\nAdd them.<end_of_turn>" in text


def test_tools_are_listed_without_a_system_message():
    assert prompt("smollm2", [user("Hi")]).startswith("<|im_start|>system\nTools:\nget_stock(")


@pytest.mark.parametrize(
    ("schema", "shown"),
    [
        ({"type": "integer", "title": "Items"}, "integer"),
        ({"type": "string", "description": "A\nname."}, "string (A name.)"),
        ({"type": "string", "enum": ["a", "b"], "default": "a"}, '"a"|"b" default="a"'),
        ({"anyOf": [{"type": "number", "minimum": 0}, {"type": "null"}], "default": None}, "number minimum=0|null"),
        ({"type": ["string", "null"]}, "string|null"),
        ({"const": 3}, "3"),
        ({"type": "array", "items": {"type": "string"}}, "[string]"),
        ({"type": "array"}, "array"),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, "{[key]: integer}"),
        ({"type": "object", "properties": {"items": {}, "n": True}, "required": ["n"]}, "{items?: any, n: any}"),
    ],
)
def test_a_schema_fits_on_the_tools_line(schema, shown):
    assert f"\norder(items?: {shown})\n" in prompt("smollm2", [user("Hi")], [tool("order", items=schema)])


def test_a_recursive_definition_is_shown_once():
    spec = tool("build", "Builds.", required=["part"], part={"$ref": "#/$defs/Part"})
    spec.parameters["$defs"] = {"Part": {"type": "object", "properties": {"inner": {"$ref": "#/$defs/Part"}}}}
    assert "\nbuild(part: Part): Builds. Part = {inner?: Part}\n" in prompt("smollm2", [user("Hi")], [spec])
