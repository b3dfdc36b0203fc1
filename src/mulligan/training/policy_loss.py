"""The on-policy losses, as functions of one rollout's log-probabilities."""

from collections.abc import Sequence
from statistics import fmean, stdev

import torch
from torch import Tensor

from mulligan.core.policy_settings import PolicySettings

STD_FLOOR = 1e-4
GATE_SHARPNESS = 5.0


def advantages(rewards: Sequence[float]) -> list[float]:
    """Within one group. Equal rewards give exactly 0, whatever the rounding of their mean."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(rewards) + STD_FLOOR
    return [(reward - mean) / spread for reward in rewards]


def surrogate(log_ratio: Tensor, advantage: float, settings: PolicySettings) -> tuple[Tensor, Tensor]:
    """Each token's clipped policy loss, and whether the clip holds it back."""
    ratio = (log_ratio.mean().expand_as(log_ratio) if settings.ratio == "sequence" else log_ratio).exp()
    free, clipped = ratio * advantage, ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high) * advantage
    return -torch.minimum(free, clipped), clipped < free


def divergence(logprobs: Tensor, reference: Tensor) -> Tensor:
    """For each token, an estimate of the KL divergence from the reference that is never negative."""
    gap = reference - logprobs
    return gap.expm1() - gap


def distillation(logprobs: Tensor, with_skill: Tensor) -> Tensor:
    """Pulls each token towards its log-probability with the skill in context, the more so where the skill raised it."""
    gap = with_skill.detach() - logprobs
    return torch.sigmoid(GATE_SHARPNESS * gap.detach()) * gap
