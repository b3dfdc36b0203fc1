"""The gradient of one batch of rollouts. A group's rollouts lie in one tree, so their prompt is computed once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.core.policy_settings import PolicySettings
from mulligan.core.tokens import TokenExample
from mulligan.training.learner import Learner
from mulligan.training.loop import Metrics, Step
from mulligan.training.passes import bundle_logprobs
from mulligan.training.policy_loss import advantages, distillation, divergence, surrogate


@dataclass(frozen=True)
class Rollout:
    rows: TokenExample
    """The very ids that the engine read and sampled, with a weight on each sampled one."""
    logprobs: tuple[float, ...]
    """The engine's, for each sampled id."""
    reward: float
    with_skill: TokenExample = ()
    """Its last turns, or all, with a skill in their context. Only these are distilled."""


class PolicyBatch:
    """Scored groups that the learner's present weights sampled. `backward` can be called for several updates."""

    def __init__(
        self,
        learner: Learner,
        groups: Sequence[Sequence[Rollout]],
        settings: PolicySettings,
        metrics: Metrics | None = None,
    ) -> None:
        self._model, self._settings = learner.model, settings
        self._rollouts = [rollout for group in groups for rollout in group]
        self._tokens_per_pass = learner.make_room([rollout.rows + rollout.with_skill for rollout in self._rollouts])
        self._advantages = [value for group in groups for value in advantages([r.reward for r in group])]
        self._tokens = sum(len(rollout.logprobs) for rollout in self._rollouts)
        self._metrics = dict(metrics or {})
        # The trainer's own first pass is the old policy. The engine's values differ from it by rounding.
        self._old: dict[int, Tensor] = {}
        self._reference: Mapping[int, Tensor] = {}
        if settings.kl:
            with learner.reference() as reference:
                self._reference = self._fixed(reference, [rollout.rows for rollout in self._rollouts])

    def backward(self) -> Step:
        with torch.no_grad():
            with_skill = self._fixed(self._model, [rollout.with_skill for rollout in self._rollouts])
        bundles = [rollout.rows for rollout in self._rollouts]
        sums: Counter[str] = Counter()
        step_loss, step_trees = 0.0, []
        for scored, trees in bundle_logprobs(self._model, bundles, self._tokens_per_pass, self._settings.temperature):
            losses = []
            for index, rows in scored.items():
                loss, measures = self._terms(index, torch.cat(rows), with_skill.get(index))
                by_token = self._settings.mean == "token"
                losses.append(loss.sum() / self._tokens if by_token else loss.mean() / len(self._rollouts))
                sums.update({name: values.sum().item() / self._tokens for name, values in measures.items()})
            pass_loss = torch.stack(losses).sum()
            torch.autograd.backward(pass_loss)
            step_loss += pass_loss.item()
            step_trees += trees
        return Step(step_loss, [row for rows in bundles for row in rows], step_trees, {**self._metrics, **sums})

    def _terms(self, index: int, logprobs: Tensor, with_skill: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        """For each token of a rollout: its loss, and what is logged."""
        settings = self._settings
        old = self._old.setdefault(index, logprobs.detach())
        loss, clipped = surrogate(logprobs - old, self._advantages[index], settings)
        measures = {
            "ratio": (logprobs - old).exp(),
            "clip_share": clipped,
            "entropy": -old,  # the tokens are the policy's own samples, so their mean surprise estimates it
            "engine_gap": (old - old.new_tensor(self._rollouts[index].logprobs)).abs(),
        }
        if settings.kl:
            measures["kl"] = divergence(logprobs, self._reference[index])
            loss = loss + settings.kl * measures["kl"]
        if settings.distill:
            measures["distill"] = torch.zeros_like(old)
            if with_skill is not None:
                measures["distill"][-len(with_skill) :] = distillation(logprobs[-len(with_skill) :], with_skill)
            loss = loss + settings.distill * measures["distill"]
        return loss, measures

    def _fixed(self, model: PreTrainedModel, bundles: Sequence[TokenExample]) -> dict[int, Tensor]:
        passes = bundle_logprobs(model, bundles, self._tokens_per_pass, self._settings.temperature)
        return {index: torch.cat(rows) for scored, _ in passes for index, rows in scored.items()}
