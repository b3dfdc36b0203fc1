import itertools

import pytest
import torch
from pydantic import ValidationError

from mulligan.core.errors import MulliganError
from mulligan.core.tokens import Row
from mulligan.core.train_settings import TrainSettings
from mulligan.training import Outputs, resume, sft, train_sft
from mulligan.training.batching import plan_batches
from tests.training.flat import flat_loss, load_plain, random_rows

ROWS = random_rows(0, count=12)
EXAMPLES = [tuple(ROWS[:3]), *((row,) for row in ROWS[3:])]
DEFAULTS = {"learning_rate": 1e-2, "epochs": 2, "batch_size": 4, "precision": "fp32"}


class Killed(BaseException):
    pass


@pytest.fixture
def train(tiny_model, tmp_path):
    """Gives the result, and the saved checkpoint as plain transformers loads it."""

    def run(job="job", examples=EXAMPLES, model=None, **settings):
        folder = tmp_path / job
        settings = TrainSettings(**DEFAULTS | settings)
        result = train_sft(model or tiny_model(), examples, settings, Outputs(folder / "out", folder / "state"))
        return result, load_plain(folder / "out")

    return run


def stop_in_step(monkeypatch, step, error):
    """The run is stopped once, with that step's gradients summed but not applied."""
    backward, calls = sft.sft_backward, itertools.count(1)

    def stopping(*arguments):
        loss = backward(*arguments)
        if next(calls) == step:
            raise error
        return loss

    monkeypatch.setattr(sft, "sft_backward", stopping)


def test_a_run_equals_an_ordinary_training_loop(train, tiny_model):
    folder = tiny_model(tie_word_embeddings=True)
    result, trained = train(model=folder, warmup=0.3, schedule="linear", max_grad_norm=0.5, weight_decay=0.2)

    plain, losses = load_plain(folder), []
    groups = [{"params": [weight], "weight_decay": 0.2 * (weight.ndim > 1)} for weight in plain.parameters()]
    optimizer = torch.optim.AdamW(groups)
    batches = plan_batches(EXAMPLES, batch_size=4, epochs=2, seed=0)
    for batch, share in zip(batches, [0.5, 1, 0.8, 0.6, 0.4, 0.2], strict=True):
        loss = flat_loss(plain, [row for index in batch for row in EXAMPLES[index]])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.parameters(), 0.5)
        for group in optimizer.param_groups:
            group["lr"] = 1e-2 * share
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

    assert result.losses == pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(trained.state_dict(), plain.state_dict(), rtol=0, atol=2e-4)
    assert trained.lm_head.weight is trained.model.embed_tokens.weight
    assert result.steps == 6
    assert result.trained_tokens == 2 * sum(weight > 0 for row in ROWS for weight in row.weights)
    assert 0 < result.packed_tokens < result.flat_tokens == 2 * sum(len(row.ids) for row in ROWS)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_the_checkpoint_is_ordinary_and_is_the_trained_model(train, tiny_model, tmp_path, lora_rank):
    settings = {"batch_size": 10, "schedule": "constant", "warmup": 0, "lora_rank": lora_rank}
    _, after_three = train("three", epochs=3, **settings)
    four, _ = train("four", epochs=4, **settings)
    assert flat_loss(after_three, ROWS).item() == pytest.approx(four.losses[3], rel=1e-4)
    assert four.losses[3] < four.losses[0] - 0.1
    out = tmp_path / "three" / "out"
    files = {"config.json", "generation_config.json", "model.safetensors"} | ({"adapter"} if lora_rank else set())
    assert {path.name for path in out.iterdir()} == files
    assert "mulligan" not in (out / "config.json").read_text()
    assert torch.equal(after_three.lm_head.weight, load_plain(tiny_model()).lm_head.weight) == bool(lora_rank)


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_bf16_keeps_weights_and_updates_that_are_finer_than_bf16(train, tiny_model, lora_rank):
    _, trained = train(precision="bf16", learning_rate=1e-6, lora_rank=lora_rank)
    before, after = (model.model.layers[0].mlp.up_proj.weight for model in (load_plain(tiny_model()), trained))
    assert after.dtype == torch.float32
    assert (after != before).float().mean() > 0.9
    assert (after - before).abs().max() < 1e-4


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_bf16_follows_fp32(train, lora_rank):
    rough, exact = (
        train(name, precision=name, lora_rank=lora_rank, learning_rate=3e-3)[0] for name in ("bf16", "fp32")
    )
    assert rough.losses == pytest.approx(exact.losses, abs=0.05)


@pytest.mark.parametrize("stop", [Killed, KeyboardInterrupt])
@pytest.mark.parametrize("settings", [{}, {"precision": "bf16"}, {"precision": "bf16", "lora_rank": 2}], ids=str)
def test_a_resumed_run_equals_an_uninterrupted_one(train, monkeypatch, stop, settings):
    whole, expected = train("whole", **settings)
    if stop is Killed:  # only what was saved on the clock survives
        monkeypatch.setattr(resume.ResumeFile, "is_due", lambda _: True)
    stop_in_step(monkeypatch, 3, stop)
    with pytest.raises(stop):
        train(**settings)
    stop_in_step(monkeypatch, 5, AssertionError("only four steps were left"))
    resumed, model = train(**settings)
    assert resumed.model_dump(exclude={"seconds"}) == whole.model_dump(exclude={"seconds"})
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_a_kill_while_saving_leaves_the_earlier_state(train, monkeypatch):
    whole, _ = train("whole")
    save_file, calls = resume.save_file, itertools.count(1)

    def torn(tensors, path, metadata):
        save_file(tensors, path, metadata)
        if next(calls) == 3:
            path.write_bytes(path.read_bytes()[:100])
            raise Killed

    monkeypatch.setattr(resume.ResumeFile, "is_due", lambda _: True)
    monkeypatch.setattr(resume, "save_file", torn)
    with pytest.raises(Killed):
        train()
    assert train()[0].losses == whole.losses


def test_state_is_taken_up_only_by_its_own_job(train, monkeypatch, tmp_path):
    monkeypatch.setattr(resume, "MIN_SECONDS_BETWEEN_SAVES", 0)
    train()
    assert train(tokens_per_pass=16, activation_checkpointing=True)[0].steps == 6
    for change in ({"seed": 1}, {"examples": EXAMPLES[1:]}):
        with pytest.raises(MulliganError, match="another model, data or settings"):
            train(**change)
    (tmp_path / "job" / "state" / "state.safetensors").write_bytes(b"not tensors")
    with pytest.raises(MulliganError, match="damaged"):
        train()


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([], "no examples"),
        ([(Row((1,) * 65, (0,) + (1,) * 64),)], "65 tokens, but the model's window is 64"),
        ([(Row((1, 2), (0, 0)),)], "no trained token"),
        ([(Row((1, 2), (1, 1)),)], "first token"),
        ([(Row((1, 2), (0, -1)),)], "invalid weights"),
        ([(Row((1, 2), (0, float("nan"))),)], "invalid weights"),
        ([(Row((1, 2, 3), (0, 1)),)], "invalid weights"),
        ([(Row((1, 32), (0, 1)),)], "outside the vocabulary"),
    ],
)
def test_bad_examples_are_refused(train, examples, message):
    with pytest.raises(MulliganError, match=message):
        train(examples=examples)


def test_a_run_that_diverges_stops_and_writes_no_model(train, tmp_path):
    with pytest.raises(MulliganError, match=r"not finite at step \d. Lower learning_rate"):
        train(learning_rate=1e30)
    assert not (tmp_path / "job" / "out").exists()


def test_settings():
    assert TrainSettings(tokens_per_pass=8, activation_checkpointing=True).identity() == TrainSettings().identity()
    assert TrainSettings(seed=1).identity() != TrainSettings().identity()
    assert TrainSettings(lora_rank=8).peak_learning_rate > TrainSettings().peak_learning_rate
    with pytest.raises(ValidationError):
        TrainSettings(learning_rate=0)
