import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan import MulliganError, call, reflection_reward
from mulligan.core.messages import Message
from mulligan.core.reflection import spoken
from mulligan.methods.perturb.reward import similarity, turn_reward
from mulligan.methods.perturb.turns import Turn, written


def turn(reflection=None, *calls, rest=""):
    content = (f"<reflect>{reflection}</reflect>" if reflection else "") + rest
    return Message(role="assistant", content=content, tool_calls=calls)


RIGHT = call("f", id=7)
GOLD = turn("the id was null", RIGHT)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (GOLD, 1),
        (turn("the id was wrong", RIGHT), 0.950469),
        (turn("x", RIGHT), 0.875833),
        (turn(None, RIGHT), 0.854),
        (turn("the id was null", RIGHT, rest="<final>done</final>"), 0.9616),
        (turn("the id was null", call("f", id=8)), 0.125),
        (turn("The  ID was null", call("f", id=7.0)), 1),
        (turn(), 0),
    ],
)
def test_worked_values(said, expected):
    assert turn_reward(said, GOLD) == pytest.approx(expected, abs=1e-6)
    assert reflection_reward([written(said)], [written(GOLD)]) == [turn_reward(said, GOLD)]


def test_a_miscount_is_penalised_and_wrong_answers_still_differ():
    long = "the id was null " + " ".join("abcdefghijklmnopqrstuvwxyz")
    assert turn_reward(turn(long, RIGHT, RIGHT), turn(long, RIGHT)) >= 0.125 * (1 - 0.8 * 0.6 * 0.7 / 2)
    near, far = turn("x", call("f", id=8)), turn("x", call("other", key="value"))
    assert 0.125 > turn_reward(near, GOLD) > turn_reward(far, GOLD) > 0


def test_an_answer_that_runs_into_the_token_limit_earns_only_its_reflection():
    gold = turn("twice", rest="<final>Done.</final>")
    endless = turn("twice", rest="<final>Done.</final> and on and on")
    assert turn_reward(endless, gold, cut=True) == turn_reward(turn("twice"), gold) < 0.5


def test_similarity_of_single_and_empty_texts():
    assert (similarity("a", "A"), similarity("", ""), similarity("a", "bc")) == (1, 0, 0.05)


def test_calls_are_multisets_of_json_values():
    one, other = call("f", a=[1, {"b": 2.0}], c=None), call("g", on=True)
    assert turn_reward(turn("r", other, call("f", c=None, a=[1.0, {"b": 2}])), turn("r", one, other)) == 1
    assert turn_reward(turn("r", call("g", on=1)), turn("r", other)) < 0.2
    assert turn_reward(turn("r", other, other), turn("r", other)) < 0.2


def test_a_move_counts_as_the_call():
    gold = turn("locked", rest="\ntake key")
    assert turn_reward(turn(rest="take key"), gold) == pytest.approx(0.854)
    assert turn_reward(turn("locked", rest="open door"), gold) < 0.2


@pytest.mark.parametrize("template", ["<tool_call>\n%s\n</tool_call>", "[%s]"])
def test_quoted_calls_and_tags_in_arguments_are_only_text(template):
    def text(value):
        return template % json.dumps({"name": "f", "parameters" if "[" in template else "arguments": {"id": value}})

    tags = "<reflect>a</reflect><final>b</final>"
    parts = Turn.read(f"<think>hm</think><reflect>I sent {text(None)}</reflect>\n\n{text(tags)}")
    assert (parts.calls, parts.final, parts.prose) == ((call("f", id=tags),), None, "")
    assert Turn.read(text(tags)).calls == (call("f", id=tags),)
    assert Turn.read(text(7)[:-3]).malformed


@given(st.lists(st.sampled_from(["<reflect>", "</reflect>", "<final>", "</final>", '[{"name":', "1}]", "<tool_call>"])))
def test_any_text_gets_a_reward(pieces):
    assert 0 <= reflection_reward(["".join(pieces)], [written(GOLD)])[0] < 0.2


def test_floods_of_tags_are_read():
    for tag in ("<reflect>", "<reflect></reflect>", "<final>", "[ ", '[{"name":'):
        assert Turn.read(tag * 100_000).calls == ()


def test_only_the_answer_is_spoken():
    said = ["<reflect>a</reflect>\n<final> b </final>", "<final>b</final>", "<reflect>a</reflect> b", "b"]
    assert {spoken(text) for text in said} == {"b"}
    assert spoken(" <reflect>open") == " <reflect>open"


def test_a_single_text_is_no_batch():
    with pytest.raises(MulliganError, match="two lists"):
        reflection_reward("a", "a")


def test_trl_calls_it_on_text_and_on_conversations():
    trl = pytest.importorskip("trl")
    parsed = {"type": "function", "function": {"name": "f", "arguments": {"id": 7}}}
    completions = [
        written(GOLD),
        [{"role": "assistant", "content": written(turn("x", RIGHT))}],
        [{"role": "assistant", "tool_calls": [parsed]}, {"role": "tool", "content": "ok"}],
    ]
    trainer = object.__new__(trl.GRPOTrainer)
    trainer.accelerator = SimpleNamespace(device="cpu", is_main_process=False)
    trainer.args = SimpleNamespace(report_to=[])
    trainer.state, trainer.environments = SimpleNamespace(global_step=0), None
    trainer.reward_funcs, trainer.reward_func_names = [reflection_reward], ["reflection_reward"]
    trainer.reward_processing_classes = [None]
    pytest.importorskip("accelerate").PartialState()
    rows = [{"prompt": "p", "ground_truth": written(GOLD), "id": "a"}] * 3
    rewards = trainer._calculate_rewards(rows, ["p"] * 3, completions, [[1]] * 3)
    assert rewards.flatten().tolist() == pytest.approx([1, 0.875833, 0.854], abs=1e-6)
