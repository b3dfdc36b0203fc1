"""Exports loaded by trainers that are no dependencies. Each test skips unless its trainer is installed."""

import sys
from itertools import groupby
from pathlib import Path

import pytest
import yaml

import mulligan
from tests.exports.runs import (
    BUSY,
    IMPORTED,
    RECOVERY,
    THINKING,
    episode,
    good,
    markers,
    opening,
    reply,
    say,
    tokenizer_with,
    write_run,
)

LONG = episode("long", [*opening("zqstart " + "word " * 1100), say("zqgoodend")])
GREETING = episode("greeting", [opening()[0], say("zqhi"), reply("zqwell"), say("zqgoodhelp")])
EPISODES = [RECOVERY, IMPORTED, BUSY, THINKING, LONG, GREETING]


def export(format, model=None):
    out = "out.parquet" if format == "verl" else "out.jsonl"
    exported = mulligan.export(write_run("run", EPISODES), format=format, out=out, model=model, provenance=True)
    assert exported.rejections == {}
    return exported


def assert_only_trained_turns_get_loss(exported, ids, masks):
    decode = tokenizer_with("qwen3").decode
    turns = [
        decode([id_ for id_, _ in stretch])
        for row, mask in zip(ids, masks, strict=True)
        for has_loss, stretch in groupby(zip(row, mask, strict=True), key=lambda token: token[1])
        if has_loss
    ]
    assert len(ids) == exported.rows
    assert sorted(markers(turns)) == good(EPISODES)
    assert all(turn.rstrip().endswith("<|im_end|>") for turn in turns)
    assert any('{"name": "get_stock", "arguments": {"sku": "zqgoodcall"}}' in turn for turn in turns)
    context = {"zqwrong", "zqmalformed", "zqinterrupted", "zqcorrection", "zqother", "zqstart", "zqhi"}
    assert context <= set(markers([decode(row).replace("\n", " ") for row in ids]))


def assert_labels(exported, rows):
    masks = [[label != -100 for label in row["labels"]] for row in rows]
    assert_only_trained_turns_get_loss(exported, [row["input_ids"] for row in rows], masks)


def test_llama_factory(model_with, monkeypatch):
    pytest.importorskip("llamafactory")
    from llamafactory.data import get_dataset, get_template_and_fix_tokenizer
    from llamafactory.hparams import get_train_args

    exported = export("llama-factory")
    line = ["out.jsonl.yaml", f"model_name_or_path={model_with('qwen3')}", "template=qwen3", "output_dir=checkpoint"]
    monkeypatch.setattr(sys, "argv", ["train", *line, "use_cpu=true"])
    model, data, training, *_ = get_train_args()
    tokenizer = tokenizer_with("qwen3")
    template = get_template_and_fix_tokenizer(tokenizer, data)
    assert_labels(exported, list(get_dataset(template, model, data, training, "sft", tokenizer)["train_dataset"]))


@pytest.mark.parametrize("tokenized", [True, False])
def test_axolotl(model_with, tokenized):
    pytest.importorskip("axolotl")
    from axolotl.loaders import load_tokenizer
    from axolotl.utils.config import normalize_config, validate_config
    from axolotl.utils.data.sft import prepare_datasets
    from axolotl.utils.dict import DictDefault

    exported = export("axolotl", model_with("qwen3") if tokenized else None)
    given = {"base_model": str(model_with("qwen3")), "dataset_num_proc": 1}
    config = validate_config(DictDefault(yaml.safe_load(Path("out.jsonl.yaml").read_text()) | given))
    normalize_config(config)
    assert_labels(exported, list(prepare_datasets(config, load_tokenizer(config))[0]))


def test_ms_swift(model_with):
    pytest.importorskip("swift")
    from swift.cli.main import parse_yaml_args
    from swift.pipelines import SwiftSft

    exported = export("ms-swift")
    line = ["out.jsonl.yaml", "--model", str(model_with("qwen3")), "--model_type", "llama", "--template", "qwen3"]
    parse_yaml_args(line)

    class WithoutWeights(SwiftSft):
        def _prepare_model_tokenizer(self):
            self.model, self.processor = self.args.get_model_processor(load_model=False)

    stage = WithoutWeights([*line, "--use_cpu", "true", "--report_to", "none", "--check_model", "false"])
    assert_labels(exported, list(stage._prepare_dataset()[0]))


def test_verl(model_with):
    pytest.importorskip("verl")
    from hydra import compose, initialize_config_dir
    from verl.trainer.sft_trainer import create_sft_dataset
    from verl.utils.dataset.dataset_utils import SFTTensorCollator

    exported = export("verl", model_with("qwen3"))
    with initialize_config_dir(str(Path.cwd()), version_base=None):
        config = compose("out.parquet.yaml")
    assert config.model.custom_chat_template == tokenizer_with("qwen3").chat_template
    dataset = create_sft_dataset(config.data.train_files, config.data, None, None)
    batch = SFTTensorCollator(config.data.pad_mode)([dataset[index] for index in range(len(dataset))])
    ids, masks = ([row.tolist() for row in batch[name].unbind()] for name in ("input_ids", "loss_mask"))
    assert_only_trained_turns_get_loss(exported, ids, masks)
