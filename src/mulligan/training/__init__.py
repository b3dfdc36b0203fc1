"""Training on token rows, packed as a trie so that each shared prefix is computed once."""

from mulligan.training.sft import TrainResult, train_sft

__all__ = ["TrainResult", "train_sft"]
