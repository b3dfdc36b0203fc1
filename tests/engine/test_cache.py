from hypothesis import given, settings
from hypothesis import strategies as st

from mulligan.models.engine.grouping import Span, group_spans
from mulligan.models.engine.prefix_cache import PrefixCache


def cached_length(cache, ids):
    """Read `ids` as a request would, and say how much of it was there."""
    path = []
    cache.follow(path, ids)
    found = len(path)
    cache.grow(path, ids[found:])
    cache.release(path)
    return found


def test_the_least_recently_used_leaves_go_first():
    cache = PrefixCache(6)
    requests = [[1, 2, 3, 4], [1, 2, 5, 6], [1, 2, 7], [1, 2, 5, 6], [1, 2, 3, 4]]
    assert [cached_length(cache, ids) for ids in requests] == [0, 2, 2, 4, 3]


@settings(deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), max_size=30))
def test_a_slot_holds_the_prefix_that_leads_to_it(requests):
    cache, contents, held = PrefixCache(8), {}, []
    for ids in requests:
        path = []
        cache.follow(path, ids)
        found = len(path)
        while cache.available < len(ids) - found:
            cache.release(held.pop(0)[0])
        cache.grow(path, ids[found:])
        contents |= {path[index]: ids[: index + 1] for index in range(found, len(ids))}
        held.append((path, ids))
        for path, ids in held:
            assert [contents[slot] for slot in path] == [ids[: index + 1] for index in range(len(ids))]


def test_each_system_prompt_is_read_once_for_its_own_episodes():
    prompts = [list(range(320)), list(range(1000, 1480)), []]
    spans = [Span([*prompts[row % 3], 5000 + row, 6000 + row], count=1, row=row) for row in range(60)]
    groups = {group.shared: sorted(span.row for span in group.spans) for group in group_spans(spans)}
    assert groups == {320: list(range(0, 60, 3)), 480: list(range(1, 60, 3)), 0: list(range(2, 60, 3))}
