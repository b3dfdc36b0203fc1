import itertools
import math
import random

import pytest
import torch
from datasets import Dataset
from trl import DPOConfig, DPOTrainer

from mulligan.core.errors import MulliganError
from mulligan.core.train_settings import TrainSettings
from mulligan.training import Outputs, TokenPair, dpo, resume, train_dpo
from mulligan.training.batching import plan_batches
from mulligan.training.learner import Learner
from tests.training.flat import STOP, load_plain, row, row_logprobs, word_tokenizer

DEFAULTS = {"learning_rate": 3e-3, "epochs": 2, "batch_size": 2, "precision": "fp32"}


class Killed(BaseException):
    pass


def multi_turn_pairs():
    """Under one prompt, with tool results between turns, and sides that start alike or take several rows."""
    rng = random.Random(0)

    def words(count):
        return rng.choices(range(STOP), k=count)

    prompt, pairs = words(6), []
    for number in range(5):
        context, start = prompt + words(3), words(number % 3)
        chosen = [row(context, start + words(2), words(3), words(2))]
        rejected = [row(context, start + words(4)), *(row(context + words(5), words(2)) for _ in range(number % 3))]
        pairs.append(TokenPair(tuple(chosen), tuple(rejected), weight=0.5 + number / 4))
    return [*pairs, TokenPair((row(context, words(3)),), pairs[-1].rejected)]


PAIRS = multi_turn_pairs()


def flat_margins(model, pairs):
    def side(rows):
        return sum(row_logprobs(model, row) @ torch.tensor(row.weights[1:]) for row in rows)

    return torch.stack([side(pair.chosen) - side(pair.rejected) for pair in pairs])


def flat_dpo_loss(model, pairs, reference, beta):
    losses = torch.nn.functional.softplus(beta * (reference - flat_margins(model, pairs)))
    return (losses * torch.tensor([pair.weight for pair in pairs])).mean()


def assert_step_matches(folder, pairs, reference, expected_loss, plain, **settings):
    settings = TrainSettings(precision="fp32", beta=0.3, **settings)
    learner = Learner(folder, settings, total_steps=1)
    step = dpo.dpo_backward(learner, pairs, reference, settings.beta)
    expected_loss.backward()
    assert step.loss == pytest.approx(expected_loss.item(), rel=1e-5)
    gradients = {name: master.grad for name, master in learner.optimizer.masters.items()}
    expected = {name: weight.grad for name, weight in plain.named_parameters()}
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-5)
    return step


@pytest.fixture
def train(tiny_model, tmp_path):
    def run(job="job", pairs=PAIRS, **settings):
        folder, settings = tmp_path / job, TrainSettings(**DEFAULTS | settings)
        result = train_dpo(tiny_model(), pairs, settings, Outputs(folder / "out", folder / "state"))
        return result, load_plain(folder / "out")

    return run


def test_the_loss_and_gradients_are_those_of_trl(tiny_model, tmp_path):
    triples = [([1, 2, 3], [4, 5], [4, 6, 7]), ([1, 2, 3], [8], [4, 6, 7]), ([1, 2, 9, 9], [3, 3, 3, 3], [10])]
    texts = [["".join(f" w{id}" for id in ids) for ids in triple] for triple in triples]
    folder, reference = tiny_model(), load_plain(tiny_model(initializer_range=0.2))
    trainer = DPOTrainer(
        load_plain(folder),
        reference,
        DPOConfig(tmp_path, beta=0.3, loss_type="sigmoid", use_cpu=True, bf16=False, report_to="none"),
        train_dataset=Dataset.from_list([dict(zip(("prompt", "chosen", "rejected"), t, strict=True)) for t in texts]),
        processing_class=word_tokenizer(),
    )
    loss = trainer.compute_loss(trainer.model, trainer.data_collator(list(trainer.train_dataset)))
    assert abs(loss.item() - math.log(2)) > 0.05

    pairs = [TokenPair((row(prompt, [*good, STOP]),), (row(prompt, [*bad, STOP]),)) for prompt, good, bad in triples]
    assert_step_matches(folder, pairs, flat_margins(reference, pairs).detach(), loss, trainer.model)


@pytest.mark.parametrize(
    ("model_type", "settings", "trees"),
    [
        ("llama", {}, [1]),
        ("qwen3", {"tokens_per_pass": 45}, range(2, 6)),
        ("llama", {"tokens_per_pass": 1, "activation_checkpointing": True}, [6]),
        ("bloom", {}, [sum(len(pair.rows) for pair in PAIRS)]),  # it cannot share a prefix
    ],
)
def test_multi_turn_pairs_equal_unpacked_rows_however_they_are_split(tiny_model, model_type, settings, trees):
    folder, reference = tiny_model(model_type), torch.linspace(-3, 3, len(PAIRS))
    plain = load_plain(folder)
    step = assert_step_matches(folder, PAIRS, reference, flat_dpo_loss(plain, PAIRS, reference, 0.3), plain, **settings)
    assert len(step.trees) in trees


def test_a_run_equals_an_ordinary_loop_against_the_starting_weights(train, tiny_model):
    result, trained = train(schedule="constant", warmup=0, weight_decay=0, beta=0.2)

    plain, losses = load_plain(tiny_model()), []
    reference = flat_margins(plain, PAIRS).detach()
    optimizer = torch.optim.AdamW(plain.parameters(), lr=3e-3, weight_decay=0)
    for batch in plan_batches([pair.rows for pair in PAIRS], batch_size=2, epochs=2, seed=0):
        loss = flat_dpo_loss(plain, [PAIRS[index] for index in batch], reference[batch], 0.2)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    assert result.losses == pytest.approx(losses, rel=1e-3)
    assert (flat_margins(trained, PAIRS) > reference).all()
    assert result.packed_tokens < result.flat_tokens


@pytest.mark.parametrize("reference_is_kept", [True, False])
@pytest.mark.parametrize("settings", [{}, {"precision": "bf16", "lora_rank": 2}], ids=str)
def test_a_resumed_run_keeps_its_reference(train, monkeypatch, tmp_path, settings, reference_is_kept):
    whole, expected = train("whole", **settings)
    backward, calls = dpo.dpo_backward, itertools.count(1)

    def dying(*arguments):
        if next(calls) in (4, 8):  # the second time, only if the run has started over
            raise Killed
        return backward(*arguments)

    monkeypatch.setattr(dpo, "dpo_backward", dying)
    monkeypatch.setattr(resume.ResumeFile, "is_due", lambda _: True)
    with pytest.raises(Killed):
        train(**settings)
    [file] = (tmp_path / "job" / "state").glob("reference-*")
    if reference_is_kept:
        monkeypatch.setattr(dpo, "write_whole", lambda _: pytest.fail("the reference was computed again"))
    else:
        file.write_text("[0.5,")
    resumed, model = train(**settings)
    assert resumed.losses == whole.losses
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_state_is_not_taken_up_with_another_beta_or_swapped_sides(train, monkeypatch):
    monkeypatch.setattr(resume, "MIN_SECONDS_BETWEEN_SAVES", 0)
    train(epochs=1)
    for change in ({"beta": 0.5}, {"pairs": [TokenPair(pair.rejected, pair.chosen, pair.weight) for pair in PAIRS]}):
        with pytest.raises(MulliganError, match="another model, data or settings"):
            train(epochs=1, **change)


def test_the_default_learning_rate_is_lower_than_for_sft():
    assert TrainSettings().slowed().peak_learning_rate == pytest.approx(5e-6)
    assert TrainSettings(lora_rank=8).slowed().peak_learning_rate == pytest.approx(5e-5)
    assert TrainSettings(learning_rate=0.5).slowed().peak_learning_rate == 0.5
