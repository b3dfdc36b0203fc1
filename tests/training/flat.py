"""Random trees of rows, and the reference that they are checked against: plain transformers, one row at a time."""

import itertools
import random

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from mulligan.core.tokens import Row

STOP = 31


def row(*parts):
    """Context and scored tokens, in turn."""
    weights = [float(number % 2) for number, part in enumerate(parts) for _ in part]
    return Row(tuple(itertools.chain(*parts)), tuple(weights))


def word_tokenizer():
    words = Tokenizer(models.WordLevel({f"w{id}": id for id in range(STOP)} | {"<stop>": STOP}, unk_token="w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<stop>", pad_token="<stop>")


def random_rows(seed, count=8):
    """Rows that branch from, extend, cut short and repeat each other, with a second root now and then."""
    rng = random.Random(seed)
    sequences = [tuple(rng.choices(range(32), k=8))]
    while len(sequences) < count:
        parent = rng.choice(sequences)
        kept = rng.choice([len(parent), rng.randint(0, len(parent))])
        ids = (parent[:kept] + tuple(rng.choices(range(32), k=rng.choice([0, 1, 3, 7]))))[:40]
        if len(ids) > 1:
            sequences.append(ids)
    rows = []
    for ids in sequences:
        weights = [0.0, *rng.choices([0.0, 0.0, 1.0, 0.25], k=len(ids) - 1)]
        weights[rng.randrange(1, len(ids))] = 2.0
        rows.append(Row(ids, tuple(weights)))
    return rows


def load_plain(folder):
    return AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def row_logprobs(model, row, temperature=1.0):
    """Of every token but the first."""
    ids = torch.tensor(row.ids, device=model.device)
    logits = model(input_ids=ids[None], use_cache=False).logits[0, :-1] / temperature
    return logits.log_softmax(-1).gather(1, ids[1:, None])[:, 0]


def flat_loss(model, rows):
    total = sum(row_logprobs(model, row) @ torch.tensor(row.weights[1:], device=model.device) for row in rows)
    return -total / sum(sum(row.weights) for row in rows)
