"""Choosing tokens. Each job draws one number a token from its own generator, so its batch does not matter."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mulligan.core.errors import ModelError
from mulligan.models.engine.job import Job

_ROWS_AT_ONCE = 8  # keeps the vocabulary-wide temporaries in the processor's cache
_MIN_TEMPERATURE = 1e-20  # dividing by less could overflow


def sample(jobs: Sequence[Job], logits: Tensor) -> None:
    """Append one token to each job, given its row of `logits`."""
    by_settings: dict[tuple[float, float], list[int]] = {}
    for row, job in enumerate(jobs):
        by_settings.setdefault((job.sampling.temperature, job.sampling.top_p), []).append(row)
    # Two buffers serve every batch, because faulting in fresh memory takes several times as long as the arithmetic.
    buffers = logits.new_empty(2, _ROWS_AT_ONCE, logits.shape[-1], dtype=torch.float32)
    for (temperature, top_p), alike in by_settings.items():
        for start in range(0, len(alike), _ROWS_AT_ONCE):
            rows = alike[start : start + _ROWS_AT_ONCE]
            scores, probs = buffers[:, : len(rows)]
            for target, row in zip(scores, rows, strict=True):
                target.copy_(logits[row])
            if temperature not in (0, 1):
                scores /= max(temperature, _MIN_TEMPERATURE)
            torch.softmax(scores, -1, out=probs)
            if probs[:, 0].isnan().any():  # softmax spreads a NaN over its row
                raise ModelError("The model's logits are not numbers. If it was just trained, lower the learning rate.")
            if temperature == 0:
                tokens = scores.argmax(-1, keepdim=True)
            else:
                tokens = _draw(probs, top_p, [jobs[row] for row in rows], scratch=scores)
            for row, token, prob in zip(rows, tokens.tolist(), probs.gather(-1, tokens).tolist(), strict=True):
                jobs[row].append(token[0], math.log(prob[0]))


def _draw(probs: Tensor, top_p: float, jobs: Sequence[Job], scratch: Tensor) -> Tensor:
    if top_p < 1:
        ranked, order = probs.sort(descending=True, stable=True)
        nucleus = ranked.masked_fill(ranked.cumsum(-1) - ranked >= top_p, 0)
        return order.gather(-1, _draw(nucleus, 1, jobs, scratch))
    cdf = torch.cumsum(probs, -1, out=scratch)
    # Draws lie in (0, 1], so the search neither stops on a probability of zero nor runs off the end.
    draws = cdf.new_tensor([[1 - job.random.random()] for job in jobs])
    return torch.searchsorted(cdf, draws * cdf[:, -1:])
