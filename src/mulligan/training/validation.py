"""Checks on the examples, made before the first step so that a bad one does not end a long run."""

import math
from collections.abc import Sequence

from transformers import PreTrainedConfig

from mulligan.core.errors import MulliganError
from mulligan.core.tokens import Row, TokenExample


def check_examples(examples: Sequence[TokenExample]) -> None:
    if not examples:
        raise MulliganError("There are no examples to train on. Collect or repair some episodes first.")
    for index, example in enumerate(examples):
        for row in example:
            _check_weights(row, index)
        if not any(any(row.weights) for row in example):
            raise MulliganError(f"Example {index} has no trained token. Leave it out.")


def check_fit(examples: Sequence[TokenExample], config: PreTrainedConfig) -> None:
    text_config = config.get_text_config()
    window = getattr(text_config, "max_position_embeddings", None) or math.inf
    for index, example in enumerate(examples):
        for row in example:
            if len(row.ids) > window:
                raise MulliganError(
                    f"Example {index} has {len(row.ids):,} tokens, but the model's window is {window:,}. "
                    "Leave it out, or use a model with a longer window."
                )
            if row.ids and not 0 <= min(row.ids) <= max(row.ids) < text_config.vocab_size:
                raise MulliganError(f"Example {index} has a token outside the vocabulary. Use the model's tokenizer.")


def _check_weights(row: Row, index: int) -> None:
    if len(row.weights) != len(row.ids) or not all(0 <= weight < math.inf for weight in row.weights):
        raise MulliganError(f"Example {index} has invalid weights. Give each token one finite weight of 0 or more.")
    if any(row.weights[:1]):
        raise MulliganError(f"Example {index} trains its first token, which nothing predicts. Give that weight 0.")
