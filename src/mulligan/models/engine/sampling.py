"""Choosing tokens. Each job draws one number a token from its own generator, so its batch does not matter."""

import math
from collections.abc import Sequence
from itertools import groupby

import torch
from torch import Tensor

from mulligan.core.errors import ModelError
from mulligan.models.engine.job import Job

_ROWS_ON_A_CPU = 8  # keeps the vocabulary-wide temporaries in the processor's cache
_ROWS_ON_A_GPU = 128  # each batch waits for its results
_MIN_TEMPERATURE = 1e-20  # dividing by less could overflow


def sample(jobs: Sequence[Job], logits: Tensor) -> None:
    """Append one token to each job, given its row of `logits`."""
    at_once = _ROWS_ON_A_CPU if logits.is_cpu else _ROWS_ON_A_GPU
    # Two buffers serve every batch, because faulting in fresh memory takes several times as long as the arithmetic.
    buffers = logits.new_empty(2, at_once, logits.shape[-1], dtype=torch.float32)
    settings = [(row // at_once, job.sampling.temperature, job.sampling.top_p) for row, job in enumerate(jobs)]
    for (_, temperature, top_p), alike in groupby(range(len(jobs)), settings.__getitem__):
        first, *others = alike
        rows = slice(first, first + 1 + len(others))
        scores, probs = buffers[:, : 1 + len(others)]
        scores.copy_(logits[rows])
        if temperature not in (0, 1):
            scores /= max(temperature, _MIN_TEMPERATURE)
        torch.softmax(scores, -1, out=probs)
        if probs[:, 0].isnan().any():  # softmax spreads a NaN over its row
            raise ModelError("The model's logits are not numbers. If it was just trained, lower the learning rate.")
        tokens = _likeliest(scores) if temperature == 0 else _draw(probs, top_p, jobs[rows], scratch=scores)
        for job, token, prob in zip(jobs[rows], tokens.tolist(), probs.gather(-1, tokens).tolist(), strict=True):
            job.append(token[0], math.log(prob[0]))


def _likeliest(scores: Tensor) -> Tensor:
    if scores.is_cpu:  # where numpy's is ten times as fast
        return torch.from_numpy(scores.numpy().argmax(-1, keepdims=True))
    return scores.argmax(-1, keepdim=True)


def _draw(probs: Tensor, top_p: float, jobs: Sequence[Job], scratch: Tensor) -> Tensor:
    if top_p < 1:
        ranked, order = probs.sort(descending=True, stable=True)
        nucleus = ranked.masked_fill(ranked.cumsum(-1) - ranked >= top_p, 0)
        return order.gather(-1, _draw(nucleus, 1, jobs, scratch))
    cdf = torch.cumsum(probs, -1, out=scratch)
    # Draws lie in (0, 1], so the search neither stops on a probability of zero nor runs off the end.
    draws = cdf.new_tensor([[1 - job.random.random()] for job in jobs])
    return torch.searchsorted(cdf, draws * cdf[:, -1:])
