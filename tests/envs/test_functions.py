import functools
from typing import Annotated

import pytest

from mulligan import MulliganError, call, tool
from mulligan.core.imports import import_object
from mulligan.envs.tools import tools_of
from tests.support.bank import Bank
from tests.support.scripted import contents, in_turn, play, runner_of

PARAMETERS = {
    "type": "object",
    "properties": {"amount": {"$ref": "#/$defs/positive"}},
    "required": ["amount"],
    "$defs": {"positive": {"type": "integer", "minimum": 1}},
}
FLAT = {"name": "pay_in", "description": "Theirs.", "parameters": PARAMETERS}
OPENAI = {"type": "function", "function": FLAT}
ANTHROPIC = {"name": "pay_in", "description": "Theirs.", "input_schema": PARAMETERS}


class OverLimitError(Exception):
    pass


def pay_in(entries: "OnlyForTypeCheckers", amount: int):  # noqa: F821
    """Add money."""
    if amount > 100:
        raise OverLimitError(f"{amount} is too much")
    entries.append(amount)
    return {"balance": sum(entries)}


def having(*offered, **attributes):
    return type("Theirs", (Bank,), {"tools": list(offered), "provides": ["entries"], **attributes})


def result_of(env, made):
    return play(env, in_turn(made, "Done.")).path[3]


def test_a_provided_parameter_is_filled_and_hidden():
    env = having(tool(pay_in, effect="write"))
    assert list(tools_of(env)["pay_in"].spec.parameters["properties"]) == ["amount"]
    episode = play(env, in_turn(call("pay_in", amount=11), "Done."))
    assert episode.passed and contents(episode)[1] == '{"balance": 11}'


@pytest.mark.parametrize("schema", [OPENAI, FLAT, ANTHROPIC, [{"name": "other"}, OPENAI], PARAMETERS])
def test_a_schema_is_shown_as_it_is_and_enforced(schema):
    env = having(tool(pay_in, effect="write", schema=schema))
    spec = tools_of(env)["pay_in"].spec
    assert (spec.parameters, spec.description) == (PARAMETERS, "Add money." if schema is PARAMETERS else "Theirs.")
    assert "amount: 0 is less than the minimum of 1" in result_of(env, call("pay_in", amount=0)).message.content
    assert result_of(env, call("pay_in", amount=1)).error is None


@pytest.mark.parametrize("schema", [None, OPENAI])
@pytest.mark.parametrize("stray", ["entries", "colour"])
def test_the_agent_cannot_give_what_the_schema_does_not_offer(schema, stray):
    env = having(tool(pay_in, effect="write", schema=schema))
    assert result_of(env, call("pay_in", amount=1, **{stray: []})).error == "invalid"


def test_only_the_named_exceptions_are_shown_to_the_agent():
    offered, made = tool(pay_in, effect="write"), call("pay_in", amount=500)
    result = result_of(having(offered, refusals=[OverLimitError]), made)
    assert (result.error, result.message.content) == ("refused", "Error: OverLimitError: 500 is too much")
    assert play(having(offered), in_turn(made)).verdict.outcome == "unscored"


def test_async_functions_partials_and_bound_methods_work():
    class Client:
        def rate(self, currency: str):
            return f"{currency} 2"

    async def fetch(page: int, key: str):
        return f"page {page} with {key}"

    env = having(tool(functools.partial(fetch, key="k"), effect="read"), tool(Client().rate, effect="read"))
    episode = play(env, in_turn(call("fetch", page=2), call("rate", currency="EUR"), "Done."))
    assert contents(episode)[1:4:2] == ["page 2 with k", "EUR 2"]
    assert "key" not in tools_of(env)["fetch"].spec.parameters["properties"]


def test_an_external_function_needs_a_stand_in():
    def wire(amount: int):
        raise AssertionError("it must never run")

    with pytest.raises(MulliganError, match="wire would change the world"):
        result_of(having(tool(wire, effect="external")), call("wire", amount=11))
    env = having(tool(wire, effect="external", stand_in=pay_in))
    assert play(env, in_turn(call("wire", amount=11), "Done.")).passed


def test_langchain_tools_work_with_injected_arguments():
    langchain = pytest.importorskip("langchain_core.tools")

    @langchain.tool
    def add(amount: int, entries: Annotated[object, langchain.InjectedToolArg]) -> str:
        """Add money."""
        entries.append(amount)
        return "added"

    @langchain.tool
    async def ping() -> str:
        """Answer."""
        return "pong"

    env = having(tool(add, effect="write"), tool(ping, effect="read"))
    episode = play(env, in_turn(call("add", amount="x"), call("add", amount=11), call("ping"), "Done."))
    assert episode.passed and episode.path[3].error == "invalid" and contents(episode)[5] == "pong"
    assert list(tools_of(env)["add"].spec.parameters["properties"]) == ["amount"]


@pytest.mark.parametrize(
    ("env", "said"),
    [
        (having(pay_in), r"declare its effect: tool\(pay_in"),
        (having(tool(pay_in, effect="write", schema=OPENAI), provides=[]), "needs entries.*`provides`"),
        (having(tool(pay_in, effect="write", schema={"type": "thing"})), r"wrong at \$.type"),
        (having(tool(pay_in, effect="write", schema=[{"name": "other"}])), "no schema in the list is named pay_in"),
        (having(tool(pay_in, effect="write"), tool(pay_in, effect="read")), "two tools are named pay_in"),
        (having(pay=tool(pay_in, effect="write")), "put it in the list"),
    ],
)
def test_a_wrong_declaration_is_explained(env, said):
    with pytest.raises(MulliganError, match=said):
        runner_of(env)


def test_an_edit_to_a_functions_file_starts_a_new_job(tmp_path):
    def identity(source):
        (tmp_path / "app.py").write_text(source)
        env = having(tool(import_object(f"{tmp_path}/app.py:rate"), effect="read"), inputs=classmethod(lambda cls: 1))
        return runner_of(env).factory.identity

    assert identity("def rate(): return 1") == identity("def rate(): return 1") != identity("def rate(): return 2")
