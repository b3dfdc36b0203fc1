"""Supervised fine-tuning."""

from collections.abc import Sequence

import torch
from transformers import PreTrainedModel

from mulligan.core.record import digest
from mulligan.core.tokens import Row, TokenExample
from mulligan.core.train_settings import TrainSettings
from mulligan.training import ranks
from mulligan.training.batching import Source
from mulligan.training.loop import EpochLoop, Outputs, Step, TrainResult
from mulligan.training.packing import PackedTree
from mulligan.training.passes import own_share, pack_for, run_passes
from mulligan.training.validation import check_examples, check_fit


def train_sft(
    model_name: str,
    examples: Sequence[TokenExample],
    settings: TrainSettings,
    outputs: Outputs,
    chats: Sequence[TokenExample] = (),
    sources: Sequence[Source] = (),
) -> TrainResult:
    """Fine-tune a model. After a kill, the same call goes on from the saved state.

    Each step also takes the next few `chats`, starting over at their end, and gives them `1 - eta` of its loss.
    """
    mix = (settings.eta, [digest(chat) for chat in chats]) if chats else ()
    loop = EpochLoop(model_name, examples, settings, sources, *mix)
    if chats:
        check_examples(chats)
        check_fit(chats, loop.model.config)

    def backward(number: int) -> Step:
        rows = [row for index in loop.batches[number] for row in examples[index]]
        if count := min(settings.chats_per_step, len(chats)):
            chat_rows = [row for n in range(count) for row in chats[(number * count + n) % len(chats)]]
            rows = [*_weighing(settings.eta, rows), *_weighing(1 - settings.eta, chat_rows)]
        own = [rows[index] for index in own_share(loop.model, [(row,) for row in rows])]
        trees = pack_for(loop.model, own, loop.learner.make_room([rows]))
        return Step(sft_backward(loop.model, trees), rows, trees)

    return loop.run(backward, outputs)


def sft_backward(model: PreTrainedModel, trees: Sequence[PackedTree]) -> float:
    """Add the gradient of the weighted mean loss over all ranks' trees, one pass each. Gives this rank's part of it."""
    total_weight = sum(ranks.gathered(sum(tree.label_weights.sum() for tree in trees)))
    step_loss = 0.0
    for (logprobs,), tree in zip(run_passes(model, [[tree] for tree in trees]), trees, strict=True):
        shares = torch.as_tensor(tree.label_weights / total_weight, dtype=torch.float32, device=logprobs.device)
        loss = -(logprobs * shares).sum()
        loss.backward()
        step_loss += loss.item()
    return step_loss


def scaled(rows: Sequence[Row], factor: float) -> TokenExample:
    return tuple(Row(row.ids, tuple(factor * weight for weight in row.weights)) for row in rows)


def _weighing(total: float, rows: Sequence[Row]) -> TokenExample:
    return scaled(rows, total / sum(sum(row.weights) for row in rows))
