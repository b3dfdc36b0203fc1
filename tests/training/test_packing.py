from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.core.tokens import Row
from mulligan.training.batching import Source, plan_batches
from mulligan.training.packing import pack, plan_shares

weighted_tokens = st.lists(st.tuples(st.integers(0, 1), st.sampled_from([0.0, 0.5, 1.0])), max_size=7)
any_rows = st.lists(
    weighted_tokens.map(lambda pairs: Row((0, *(t for t, _ in pairs)), (0.0, *(w for _, w in pairs)))), max_size=8
)


def trained(*ids):
    return Row(ids, (0.0,) + (1.0,) * (len(ids) - 1))


def prefixes_of(tree):
    """For each packed token, the ids that it sees."""
    return [
        tuple(tree.ids[branch.path[:end]])
        for branch in tree.branches
        for end in range(len(branch.path) - branch.length + 1, len(branch.path) + 1)
    ]


@settings(derandomize=True, deadline=None, database=None)
@given(any_rows, st.sampled_from([1, 6, 10, None]))
def test_every_label_keeps_its_context_and_its_summed_weight(rows, tokens_per_pass):
    expected, found = Counter(), Counter()
    for row in rows:
        expected.update({row.ids[: depth + 1]: weight for depth, weight in enumerate(row.weights) if weight})
    trees = pack(rows, tokens_per_pass)
    for tree in trees:
        prefixes = prefixes_of(tree)
        assert len(set(prefixes)) == len(tree.ids)
        assert [len(prefix) - 1 for prefix in prefixes] == list(tree.depths)
        assert len(tree.branches) == 1 or len(tree.ids) <= (tokens_per_pass or 4096)
        labels = [(*prefixes[source], token) for source, token in zip(tree.label_sources, tree.label_ids, strict=True)]
        found.update(dict(zip(labels, tree.label_weights, strict=True)))
        for index, numbers in tree.row_labels.items():
            own = [rows[index].ids[: depth + 1] for depth, weight in enumerate(rows[index].weights) if weight]
            assert [labels[number] for number in numbers] == own
    assert found == expected
    packed_rows = sorted(index for tree in trees for index in tree.row_labels)
    assert packed_rows == [index for index, row in enumerate(rows) if any(row.weights)]


def test_one_token_predicts_several_labels_and_nothing_after_the_last_label_is_read():
    (tree,) = pack([Row((5, 6, 7, 9, 9), (0, 0, 1, 0, 0)), Row((5, 6, 8), (0, 0, 1)), Row((5, 6, 8), (0, 0, 0.5))])
    assert list(tree.ids) == [5, 6]
    assert list(tree.label_sources) == [1, 1]
    assert dict(zip(tree.label_ids, tree.label_weights, strict=True)) == {7: 1, 8: 1.5}


def test_a_prompt_longer_than_the_usual_pass_is_still_shared():
    prompt = tuple(range(5000))
    assert len(pack([trained(*prompt, token, 0) for token in range(4)])) == 1


def test_many_long_paths_split_a_pass_that_has_few_tokens():
    rows = [trained(*range(50), token, 0) for token in range(40)]
    assert [len(tree.branches) for tree in pack(rows, tokens_per_pass=100)] == [31, 9]


def test_ranks_get_even_shares_that_keep_histories_together():
    rows = [trained(*[7] * 30, *[index % 4] * 20, index, 0) for index in range(16)]
    shares = plan_shares([(row,) for row in rows], 4)
    assert [{index % 4 for index in share} for share in shares] == [{0}, {1}, {2}, {3}]
    uneven = [(trained(*[index] * length),) for index, length in enumerate([61, 21, 21, 21])]
    assert plan_shares(uneven, 2) == [[0], [1, 2, 3]]
    assert plan_shares(uneven[:1], 3) == [[0], [], []]


@pytest.mark.parametrize(("prompt", "tasks", "together"), [(300, 8, True), (5, 8, False), (300, 1, False)])
def test_steps_keep_to_a_tool_set_if_that_saves_much_and_it_has_several_tasks(prompt, tasks, together):
    places = [(tools, number // 4 % tasks, number) for tools in range(6) for number in range(32)]
    examples = [(trained(*[tools] * prompt, *[task] * 30, *[number] * 10),) for tools, task, number in places]
    sources = [Source(f"{tools}/{task}", str(tools)) for tools, task, _ in places]
    batches = plan_batches(examples, batch_size=16, epochs=1, seed=0, sources=sources)
    assert sorted(index for batch in batches for index in batch) == list(range(192))
    if together:
        sets = [{sources[index].tools for index in batch} for batch in batches]
        assert [len(tools) for tools in sets] == [1] * 12
        assert sets != sorted(sets, key=min)
        assert [len({sources[index].task for index in batch}) for batch in batches] == [4] * 12
    else:
        assert batches == plan_batches(examples, batch_size=16, epochs=1, seed=0)


@pytest.fixture
def examples():
    """Example i has history i % 12, under one long prompt."""
    return [(trained(*[7] * 200, *[index % 12] * 20, *[index] * 10),) for index in range(48)]


def test_each_epoch_holds_every_example_once_in_an_order_set_by_the_seed(examples):
    batches = plan_batches(examples, batch_size=20, epochs=2, seed=0)
    assert [len(batch) for batch in batches] == [20, 20, 8] * 2
    first, second = ([index for batch in epoch for index in batch] for epoch in (batches[:3], batches[3:]))
    assert sorted(first) == sorted(second) == list(range(48))
    assert first != second
    assert batches == plan_batches(examples, batch_size=20, epochs=2, seed=0)
    assert batches != plan_batches(examples, batch_size=20, epochs=2, seed=1)


def test_examples_with_one_history_share_a_step(examples):
    for batch in plan_batches(examples, batch_size=16, epochs=2, seed=0):
        assert list(Counter(index % 12 for index in batch).values()) == [4] * 4


def test_a_small_step_is_not_filled_by_whole_histories(examples):
    batches = plan_batches(examples, batch_size=4, epochs=1, seed=0)
    assert sum(len({index % 12 for index in batch}) for batch in batches) / len(batches) > 3
