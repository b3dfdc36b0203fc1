"""Choosing tokens. Each job draws one number a token from its own generator, so its batch does not matter."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mulligan.core.errors import ModelError
from mulligan.models.engine.job import Job

_ROWS_AT_ONCE = 32  # keeps the vocabulary-wide temporaries in the processor's cache
_MIN_TEMPERATURE = 1e-20  # dividing by less could overflow


def sample(jobs: Sequence[Job], logits: Tensor) -> None:
    """Append one token to each job, given its row of `logits`."""
    by_settings: dict[tuple[float, float], list[int]] = {}
    for row, job in enumerate(jobs):
        by_settings.setdefault((job.sampling.temperature, job.sampling.top_p), []).append(row)
    for (temperature, top_p), alike in by_settings.items():
        for start in range(0, len(alike), _ROWS_AT_ONCE):
            rows = alike[start : start + _ROWS_AT_ONCE]
            draws = [1 - jobs[row].random.random() for row in rows]
            tokens, logprobs = _choose(logits[rows].float(), temperature, top_p, draws)
            for row, token, logprob in zip(rows, tokens.tolist(), logprobs.tolist(), strict=True):
                jobs[row].append(token, logprob)


def _choose(logits: Tensor, temperature: float, top_p: float, draws: list[float]) -> tuple[Tensor, Tensor]:
    if temperature not in (0, 1):
        logits = logits / max(temperature, _MIN_TEMPERATURE)
    probs = logits.softmax(-1)
    if probs[:, 0].isnan().any():  # softmax spreads a NaN over its row
        raise ModelError("The model's logits are not numbers. If it was just trained, lower the learning rate.")
    if temperature == 0:
        tokens = logits.argmax(-1, keepdim=True)
    elif top_p == 1:
        tokens = _invert_cdf(probs, draws)
    else:
        ranked, order = probs.sort(descending=True, stable=True)
        beyond_nucleus = ranked.cumsum(-1) - ranked >= top_p
        tokens = order.gather(-1, _invert_cdf(ranked.masked_fill(beyond_nucleus, 0), draws))
    return tokens[:, 0], probs.gather(-1, tokens)[:, 0].log()


def _invert_cdf(weights: Tensor, draws: list[float]) -> Tensor:
    """Draws lie in (0, 1], so the search neither stops on a weight of zero nor runs off the end."""
    cdf = weights.cumsum(-1)
    return torch.searchsorted(cdf, cdf.new_tensor(draws)[:, None] * cdf[:, -1:])
