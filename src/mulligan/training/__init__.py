"""Training on token rows, packed as a trie so that each shared prefix is computed once."""

from mulligan.training.batching import Source
from mulligan.training.dpo import TokenPair, train_dpo
from mulligan.training.grpo import PolicyBatch, Rollout
from mulligan.training.loop import Loop, Outputs, TrainResult
from mulligan.training.sft import scaled, train_sft

__all__ = [
    "Loop",
    "Outputs",
    "PolicyBatch",
    "Rollout",
    "Source",
    "TokenPair",
    "TrainResult",
    "scaled",
    "train_dpo",
    "train_sft",
]
