from collections import Counter

import pytest
import torch

from mulligan.core.errors import ModelError
from mulligan.core.model import Sampling
from mulligan.models.engine.job import Job
from mulligan.models.engine.sampling import sample

PROBS = torch.tensor([0.0, 0.1, 0.6, 0.3, 0.0])


def draw(count, logits, **settings):
    jobs = [Job((0,), Sampling(**settings), seed, frozenset(), max_length=2) for seed in range(count)]
    sample(jobs, logits.expand(count, -1))
    return jobs


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {1: 0.1, 2: 0.6, 3: 0.3}),
        ({"temperature": 0.5}, {1: 1 / 46, 2: 36 / 46, 3: 9 / 46}),
        ({"top_p": 0.7}, {2: 2 / 3, 3: 1 / 3}),
        ({"top_p": 0.01}, {2: 1}),
        ({"temperature": 0}, {2: 1}),
        ({"temperature": 1e-300}, {2: 1}),
    ],
)
def test_frequencies(settings, expected):
    counts = Counter(job.ids[-1] for job in draw(3000, PROBS.log(), **settings))
    assert {token: count / 3000 for token, count in counts.items()} == pytest.approx(expected, abs=0.03)


def test_top_p_does_not_change_the_log_probability():
    (job,) = draw(1, PROBS.log(), top_p=0.01)
    assert job.logprobs == pytest.approx([PROBS[2].log().item()])


def test_a_diverged_model_is_an_error():
    with pytest.raises(ModelError, match="not numbers"):
        draw(1, torch.tensor([0.0, torch.nan]), temperature=0)
