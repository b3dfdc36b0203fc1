"""Training on token rows, packed as a trie so that each shared prefix is computed once."""

from mulligan.training.dpo import TokenPair, train_dpo
from mulligan.training.loop import TrainResult
from mulligan.training.sft import scaled, train_sft

__all__ = ["TokenPair", "TrainResult", "scaled", "train_dpo", "train_sft"]
