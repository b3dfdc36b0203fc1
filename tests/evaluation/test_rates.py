from itertools import product

import pytest
from scipy.stats import multinomial

from mulligan.evaluation.rates import Change, Rate, all_of, any_of


@pytest.mark.parametrize("move", [-1, 0, 1])
@pytest.mark.parametrize("tasks", [1, 6, 200])
def test_a_paired_interval_keeps_a_width_when_all_tasks_move_alike(move, tasks):
    change = Change.of([(str(task), move) for task in range(tasks)])
    low, high = change.interval
    assert low <= change.difference == move <= high
    assert high - low >= 2 / (tasks + 2)


@pytest.mark.parametrize(("tasks", "won", "lost"), [(10, 0.1, 0), (30, 0.2, 0.1), (100, 0.01, 0)])
def test_a_paired_interval_covers_the_truth(tasks, won, lost):
    covered = 0
    for up, down in product(range(16), range(12)):
        counts = [up, down, tasks - up - down]
        if counts[2] >= 0 and (chance := multinomial.pmf(counts, tasks, [won, lost, 1 - won - lost])) > 1e-3:
            moves = [1] * up + [-1] * down + [0] * counts[2]
            low, high = Change.of([(str(task), move) for task, move in enumerate(moves)]).interval
            covered += chance * (low <= won - lost <= high)
    assert covered > 0.94


def test_copies_of_a_task_add_no_certainty():
    outcomes, moves = ["passed"] * 8 + ["failed"] * 2, [(str(task), task < 3) for task in range(10)]
    copied = Rate.of(outcomes * 20, map(str, list(range(10)) * 20))
    assert copied.interval == pytest.approx(Rate.of(outcomes).interval)
    assert Change.of(moves * 20).interval == pytest.approx(Change.of(moves).interval)


def test_one_large_group_is_not_taken_for_several():
    lopsided = Rate.of(["passed"] * 109, ["large"] * 100 + list("abcdefghi"))
    assert lopsided.interval[0] < Rate.of(["passed"] * 2).interval[0]
    assert all(Rate.of(["passed"] * tasks).interval[1] == 1 for tasks in range(1, 50))


def test_chances_of_k_tries():
    assert (any_of(2, 1, 4), all_of(2, 3, 4), any_of(4, 1, 4), all_of(4, 3, 4)) == (0.5, 0.5, 1, 0)
