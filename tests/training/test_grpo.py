import random

import pytest
import torch
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence
from trl import GRPOConfig, GRPOTrainer

from mulligan.core.policy_settings import PolicySettings
from mulligan.core.train_settings import TrainSettings
from mulligan.training import PolicyBatch, Rollout
from mulligan.training.learner import Learner
from mulligan.training.policy_loss import advantages, distillation, divergence, surrogate
from tests.training.flat import STOP, load_plain, row, row_logprobs, word_tokenizer

PROMPT_LENGTH = 6


def test_the_worked_advantages():
    assert advantages([1, 0, 0.9, 0]) == pytest.approx([0.954372, -0.863479, 0.772587, -0.863479], abs=1e-6)


@pytest.mark.parametrize("rewards", [[], [1.0], [0.1, 0.1, 0.1]])
def test_a_group_without_a_difference_has_no_advantage(rewards):
    assert advantages(rewards) == [0.0] * len(rewards)


@pytest.mark.parametrize(("gap", "expected"), [(0.0, 0.085488), (-0.1, 0.085730)])
def test_the_worked_objective(gap, expected):
    settings = PolicySettings(preset="dapo-gspo")
    log_ratios = [torch.tensor(values) for values in ([0.3, 0.5], [-0.3, -0.3, -0.3], [0.1], [0.2, 0.0])]
    terms = [surrogate(*rollout, settings) for rollout in zip(log_ratios, advantages([1, 0, 0.9, 0]), strict=True)]
    losses, clipped = map(torch.cat, zip(*terms, strict=True))
    loss = losses + settings.kl * divergence(torch.zeros(8), torch.full([8], gap))
    assert loss.mean().item() == pytest.approx(expected, abs=1e-6)
    assert clipped.tolist() == [True] * 5 + [False] * 3


def test_the_worked_distillation():
    logprobs = torch.tensor([-1.5, -0.4, -2.0], requires_grad=True)
    with_skill = torch.tensor([-0.5, -0.4, -2.6], requires_grad=True)
    loss = distillation(logprobs, with_skill).mean()
    loss.backward()
    assert loss.item() == pytest.approx(0.321617, abs=1e-6)
    assert logprobs.grad.tolist() == pytest.approx([-0.331102, -0.166667, -0.015809], abs=1e-6)
    assert (-3 * logprobs.grad).tolist() == pytest.approx([0.993307, 0.5, 0.047426], abs=1e-6)  # the gates
    assert with_skill.grad is None


def test_a_setting_overrides_its_preset():
    settings = PolicySettings(preset="agent-reflex", faults=0.5)
    assert (settings.faults, settings.distill, settings.kl, settings.ratio) == (0.5, 0.01, 0.01, "token")


def two_turn_groups(split_rows=False):
    """Rollouts of uneven lengths with a tool result between their turns, two of which start alike."""
    rng = random.Random(0)

    def words(count):
        return rng.choices(range(STOP), k=count)

    groups = []
    for rewards in ([1, 0, 0.9, 0], [0, 1, 1], [1, 1]):
        prompt, start, group = words(PROMPT_LENGTH), words(2), []
        for number, reward in enumerate(rewards):
            first, result, second = start[: 2 - number // 2] + words(1 + number), words(3), words(2)
            rows = (row(prompt, first, result, second),)
            if split_rows and number % 2:  # as when a template renders a past turn anew
                rows = (row(prompt, first), row(prompt + words(4) + result, second))
            with_skill = (row(prompt + words(2), first, result, second),) if split_rows and reward else ()
            if with_skill and number == 2:  # the skill comes after the first turn
                with_skill = (row(prompt + first + result + words(2), second),)
            group.append(Rollout(rows, (0.0,) * len(first + second), reward, with_skill))
        groups.append(group)
    return groups


def nudge(weights, seed):
    """Stands for an update. It is the same for any two models of one shape."""
    generator = torch.Generator().manual_seed(seed)
    for weight in weights:
        weight.data += 0.02 * torch.randn(weight.shape, generator=generator)


def second_update(folder, groups, settings, tokens_per_pass=None, **fitting):
    """The step and gradients of a policy that has left both its reference and the weights that sampled."""
    learner = Learner(
        folder, TrainSettings(precision="fp32", tokens_per_pass=tokens_per_pass, **fitting), total_steps=2
    )
    masters = learner.optimizer.masters
    nudge(masters.values(), seed=1)
    batch = PolicyBatch(learner, groups, settings)
    first = batch.backward()
    assert (first.metrics["ratio"], first.metrics["clip_share"]) == (pytest.approx(1), 0)
    for master in masters.values():
        master.grad = None
    nudge(masters.values(), seed=2)
    return batch.backward(), {name: master.grad for name, master in masters.items()}


def three_policies(folder):
    reference, old, current = (load_plain(folder) for _ in range(3))
    nudge(old.parameters(), seed=1)
    for seed in (1, 2):
        nudge(current.parameters(), seed)
    return reference, old, current


def assert_same_gradients(gradients, model):
    expected = {name: weight.grad for name, weight in model.named_parameters()}
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("preset", "same_in_trl"),
    [
        ("grpo", {"loss_type": "grpo", "beta": 0.04}),
        ("dapo-gspo", {"beta": 0.05, "epsilon_high": 0.28, "importance_sampling_level": "sequence"}),
        ("agent-reflex", {"beta": 0.01, "epsilon_high": 0.28}),
    ],
)
def test_the_loss_and_gradients_are_those_of_trl(tiny_model, tmp_path, preset, same_in_trl):
    folder, groups, temperature = tiny_model(), two_turn_groups(), 0.7
    reference, old, current = three_policies(folder)
    config = {"loss_type": "dapo", "use_bias_correction_kl": False, "activation_checkpointing": False} | same_in_trl
    trainer = GRPOTrainer(
        current,
        lambda completions, **_: [0.0] * len(completions),
        GRPOConfig(tmp_path, temperature=temperature, use_cpu=True, bf16=False, report_to="none", **config),
        train_dataset=Dataset.from_dict({"prompt": ["w1"]}),
        processing_class=word_tokenizer(),
    )
    trainer.current_gradient_accumulation_steps = 1
    rows = [rollout.rows[0] for group in groups for rollout in group]

    def padded(values):
        return pad_sequence([torch.as_tensor(row_values) for row_values in values], batch_first=True)

    def logprobs(model):
        return padded(row_logprobs(model, row, temperature)[PROMPT_LENGTH - 1 :].detach() for row in rows)

    sampled = padded(row.weights[PROMPT_LENGTH:] for row in rows)
    inputs = {
        "prompt_ids": padded(row.ids[:PROMPT_LENGTH] for row in rows),
        "prompt_mask": torch.ones(len(rows), PROMPT_LENGTH, dtype=torch.long),
        "completion_ids": padded(row.ids[PROMPT_LENGTH:] for row in rows),
        "completion_mask": padded([1] * (len(row.ids) - PROMPT_LENGTH) for row in rows),
        "tool_mask": sampled,
        "num_items_in_batch": sampled.sum(),
        "advantages": torch.tensor([a for group in groups for a in advantages([r.reward for r in group])]),
        "old_per_token_logps": logprobs(old),
        "ref_per_token_logps": logprobs(reference),
    }
    expected = trainer.compute_loss(trainer.model.train(), inputs)
    expected.backward()

    step, gradients = second_update(folder, groups, PolicySettings(preset=preset, temperature=temperature))
    assert step.loss == pytest.approx(expected.item(), abs=1e-5)
    assert_same_gradients(gradients, trainer.model)
    assert step.metrics["kl"] == pytest.approx(trainer._metrics["train"]["kl"][0], rel=1e-3)
    assert 0 < step.metrics["clip_share"] < 1


@pytest.mark.parametrize("ratio", ["token", "sequence"])
@pytest.mark.parametrize(
    ("model_type", "tokens_per_pass", "trees"),
    [("llama", None, [1]), ("llama", 40, range(2, 9)), ("qwen3", 1, [9]), ("bloom", None, [13])],
)
def test_every_split_equals_unpacked_rows(tiny_model, model_type, tokens_per_pass, trees, ratio):
    folder, groups = tiny_model(model_type), two_turn_groups(split_rows=True)
    settings = PolicySettings(preset="agent-reflex", ratio=ratio, distill=0.5, temperature=0.7)
    reference, old, current = three_policies(folder)

    def sampled(model, rows):
        return torch.cat([row_logprobs(model, row, 0.7)[torch.tensor(row.weights[1:]) > 0] for row in rows])

    losses = []
    for group in groups:
        for rollout, advantage in zip(group, advantages([rollout.reward for rollout in group]), strict=True):
            logprobs = sampled(current, rollout.rows)
            loss, _ = surrogate(logprobs - sampled(old, rollout.rows).detach(), advantage, settings)
            loss = loss + 0.01 * divergence(logprobs, sampled(reference, rollout.rows).detach())
            if rollout.with_skill:
                advised = sampled(current, rollout.with_skill)
                earlier = len(logprobs) - len(advised)
                loss = loss + 0.5 * torch.cat([torch.zeros(earlier), distillation(logprobs[earlier:], advised)])
            losses.append(loss)
    expected = torch.cat(losses).mean()
    expected.backward()

    step, gradients = second_update(folder, groups, settings, tokens_per_pass)
    assert step.loss == pytest.approx(expected.item(), abs=1e-5)
    assert_same_gradients(gradients, current)
    assert len(step.trees) in trees


def test_a_groups_prompt_is_computed_once(tiny_model):
    prompt = list(range(20))
    group = [Rollout((row(prompt, [reply, STOP]),), (0.0, 0.0), reply % 2) for reply in range(8)]
    step, _ = second_update(tiny_model(), [group], PolicySettings())
    assert [len(tree.ids) for tree in step.trees] == [len(prompt) + len(group)]


def test_with_adapters_the_reference_is_the_model_without_them(tiny_model):
    learner = Learner(tiny_model(), TrainSettings(precision="fp32", lora_rank=2), total_steps=1)
    groups = two_turn_groups()
    assert PolicyBatch(learner, groups, PolicySettings()).backward().metrics["kl"] == pytest.approx(0, abs=1e-9)
    nudge(learner.optimizer.masters.values(), seed=1)
    assert PolicyBatch(learner, groups, PolicySettings()).backward().metrics["kl"] > 1e-4
    trained = {name for name, weight in learner.model.named_parameters() if weight.requires_grad}
    assert trained == learner.optimizer.masters.keys()
