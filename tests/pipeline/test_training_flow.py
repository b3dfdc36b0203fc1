"""From a run to a checkpoint and back, on a tiny random model with SmolLM2's real tokenizer."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

import mulligan
from mulligan import MulliganError
from mulligan.models.lineage import read_lineage
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, careless_teller, stored

QUICK = {"epochs": 1, "batch_size": 4, "learning_rate": 1e-2}
SHORT = {"max_tokens": 4, "max_turns": 1}


def tiny_model(folder, window=512):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=49152, max_position_embeddings=window, tie_word_embeddings=True, **sizes)
    LlamaForCausalLM(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct").save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return tiny_model(tmp_path_factory.mktemp("base"))


def repaired_run(run):
    mulligan.collect(run, env=Bank, model=Scripted(careless_teller), tasks=3)
    mulligan.repair(run, env=Bank, model=Scripted(careless_teller), method="sr,forward")
    return run


def test_a_checkpoint_is_ordinary_and_carries_its_template(base, tmp_path):
    run, out = repaired_run(tmp_path / "run"), tmp_path / "model"
    result = mulligan.train(run, model=base, out=out, **QUICK)
    assert (result.candidates, result.examples, result.rejections) == (9, 6, {"failed": 3})
    assert AutoModelForCausalLM.from_pretrained(out).config.model_type == "llama"
    tools = [tool.to_openai() for tool in stored(run)[0][0].path[0].tools]
    chat = [{"role": "user", "content": "Hi"}]
    assert "deposit(amount" in AutoTokenizer.from_pretrained(out).apply_chat_template(chat, tools=tools, tokenize=False)

    written = (out / "model.safetensors").stat().st_mtime_ns
    assert mulligan.train(run, model=base, out=out, **QUICK) == result
    with pytest.raises(MulliganError, match="already holds something else"):
        mulligan.train(run, model=base, out=out, seed=1, **QUICK)
    assert (out / "model.safetensors").stat().st_mtime_ns == written


def test_examples_past_the_window_are_counted_and_never_cut(tmp_path):
    with pytest.raises(MulliganError, match="'too_long': 6"):
        mulligan.train(repaired_run(tmp_path / "run"), model=tiny_model(tmp_path / "short", window=32))


def test_lineage_follows_the_checkpoint_into_another_run(base, tmp_path):
    class Swapped(Bank):
        @classmethod
        def tasks(cls, split):
            return Bank.tasks("test" if split == "train" else "train")

    parent = mulligan.train(repaired_run(tmp_path / "first"), model=base, lora_rank=2, **QUICK).out
    mulligan.collect(tmp_path / "second", env=Swapped, model=Scripted(careful_teller), tasks=1)
    child = mulligan.train(tmp_path / "second", model=parent, **QUICK).out
    assert len(read_lineage(child).tasks) == 4

    result = mulligan.evaluate(tmp_path / "third", env=Swapped, model=child, baseline=base, **SHORT)
    assert (result.tasks, result.trained_on) == (3, 3)
    assert (result.model.lineage, result.baseline.lineage) == ("checked", "none recorded")


def test_the_starter_project_runs_in_rounds_and_resumes(base, tmp_path):
    mulligan.init(tmp_path)
    config = tmp_path / "mulligan.toml"
    text = config.read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(base))
    for old, new in {
        "rounds = 1": "rounds = 2",
        "tokens = 64": "tokens = 2",
        "# lora_rank = 16": "rehearse = 2",
    }.items():
        text = text.replace(old, new)
    config.write_text(text.replace("tasks = 64", "tasks = 4").replace("= 100", "= 2").replace("= 40", "= 2"))

    result = mulligan.run(config)
    checkpoints = [result.warm_start.out, *(round.trained.out for round in result.rounds)]
    assert [read_lineage(folder).base for folder in checkpoints] == list(map(str, [base, *checkpoints[:2]]))
    assert result.evaluation.baseline.model == str(checkpoints[0])
    assert len({episode.task.id for episode, _ in stored(result.run, method="collect")}) == 4

    episodes = mulligan.stats(result.run).episodes
    assert mulligan.run(config) == result
    assert mulligan.stats(result.run).episodes == episodes
