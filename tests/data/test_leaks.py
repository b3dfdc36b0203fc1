import pytest

from mulligan import call
from mulligan.core.messages import Message
from mulligan.core.tree import Event, note
from mulligan.data.leaks import find_leak
from tests.support.scripted import in_turn, play
from tests.support.shop import Shop

GUIDANCE = "Always copy the item code letter for letter. It is HZ9 in Accra, the password swordfish, the cap 40."
HIDDEN = '{"sku": "A17", "units": 2, "total": 6, "ticket": "TK_881", "city": "Zurich", "cap": "2kg"}'
LOOKUP = call("get_stock", sku="A17")


def leak_in(*turns, guidance=GUIDANCE):
    path = play(Shop, in_turn(*turns, "Bye.")).path
    actions = [index for index, event in enumerate(path) if event.kind == "action"]
    leak = find_leak(path, actions, guidance, HIDDEN)
    return leak and leak.reason


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        ([LOOKUP, "Following the hint, there are 2."], "mentions_guidance"),
        ([LOOKUP, "Unlike my previous attempt, I looked: 2."], "mentions_guidance"),
        ([call("get_stock", sku="A18"), LOOKUP, "My last attempt was a typo. It is 2."], None),
        ([LOOKUP, "As instructed: 2."], "mentions_guidance"),
        ([LOOKUP, Message(role="assistant", content="2", reasoning="The guidance says so.")], "mentions_guidance"),
        ([LOOKUP, "I COPY the item code, letter for letter: 2."], "quotes_guidance"),
        ([LOOKUP, "There are 2 at hz9."], "value_from_guidance"),
        ([LOOKUP, "There are 2, in accra."], "value_from_guidance"),
        ([LOOKUP, "There are 2 of 40."], "value_from_guidance"),
        ([call("get_stock", sku="swordfish")], "value_from_guidance"),
        ([LOOKUP, "See TK_881."], "value_from_hidden_state"),
        (["There are 2."], "value_from_hidden_state"),
        (["In Zurich."], "value_from_hidden_state"),
        ([LOOKUP, "There are 2 of A17."], None),
        ([LOOKUP, "The cap is 2kg."], None),
        ([LOOKUP, "I copy the item code exactly: 2."], None),
        ([LOOKUP, "Three such shelves would hold 6."], None),
    ],
)
def test_private_knowledge_is_caught_and_honest_work_is_not(turns, reason):
    assert leak_in(*turns) == reason


def test_words_that_the_history_shows_are_not_private():
    assert leak_in(LOOKUP, "How many A17 are left? 2.", guidance="Say how many A17 are left, with get_stock.") is None


def test_a_correction_may_not_give_away_a_number():
    path = (*play(Shop, in_turn(call("get_stock", sku="A18"), "None.")).path, note("It should be 2."))
    assert find_leak(path, [len(path) - 1], "", HIDDEN).reason == "value_from_hidden_state"


def test_text_without_spaces_is_compared_by_character():
    assert leak_in(LOOKUP, "好的请先查询库存再回答2", guidance="请先查询库存再回答") == "quotes_guidance"
    assert leak_in(LOOKUP, "还剩2件", guidance="请先查询库存再回答") is None


def test_what_only_the_user_saw_is_not_visible():
    *before, answer = play(Shop, in_turn("Your ticket is TK_881.")).path
    private = Event(kind="aside", author="environment", message=Message(role="tool", content="TK_881"))
    assert find_leak((*before, private, answer), [len(before) + 1], "", HIDDEN).reason == "value_from_hidden_state"
