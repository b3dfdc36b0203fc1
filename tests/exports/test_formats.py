"""The rows of each format, and what each refuses."""

import json
import runpy
from pathlib import Path

import pytest
import yaml

import mulligan
from mulligan.core.errors import MulliganError
from tests.exports.runs import (
    BUSY,
    IMPORTED,
    RECOVERY,
    THINKING,
    ask,
    diagnose,
    episode,
    event,
    good,
    markers,
    opening,
    read,
    result,
    save_model,
    say,
    tokenizer_with,
    write_run,
)

EPISODES = [RECOVERY, IMPORTED, BUSY, THINKING]
TRAINED_PART = {
    "openai": lambda row: [message for message in row["messages"] if message.get("weight")],
    "trl": lambda row: row["completion"],
    "llama-factory": lambda row: row["conversations"][-1],
    "axolotl": lambda row: [message for message in row["messages"] if message["train"]],
    "ms-swift": lambda row: [message for message in row["messages"] if message["loss"]],
}


def rows_of(format, *episodes, **options):
    return read(mulligan.export(write_run("run", episodes), format=format, out="out.jsonl", **options).out)


def config():
    return yaml.safe_load(Path("out.jsonl.yaml").read_text())


@pytest.mark.parametrize("format", TRAINED_PART)
def test_each_trained_turn_is_marked_once_and_nothing_else_is(format):
    rows = rows_of(format, *EPISODES)
    unsaid = ["zqgoodthought", "zqgoodagain"] if format == "openai" else []
    assert sorted(markers([TRAINED_PART[format](row) for row in rows]) + unsaid) == good(EPISODES)
    assert {"zqwrong", "zqmalformed", "zqinterrupted", "zqcorrection", "zqother"} <= set(markers(rows))
    assert "zqaside" not in markers(rows)


def test_llama_factory_alternates_and_masks_the_history():
    *_, row = rows_of("llama-factory", RECOVERY)
    assert [entry["from"] for entry in row["conversations"]] == [
        *("human", "function_call", "observation", "function_call", "observation", "gpt"),
        *("human", "function_call", "human", "function_call", "observation", "gpt"),
    ]
    assert row["conversations"][8]["value"] == "zqnotrun\n\nzqcorrection"
    assert config()["mask_history"] is True
    folder = Path(config()["dataset_dir"])
    dataset = json.loads((folder / "dataset_info.json").read_text())[config()["dataset"]]
    assert (folder / dataset["file_name"]).samefile("out.jsonl")


@pytest.mark.parametrize("format", ["axolotl", "ms-swift"])
def test_trained_reasoning_is_never_followed_by_a_user_turn_which_would_erase_it(format):
    first, second = rows_of(format, THINKING)
    assert "zqmore" not in markers(first)
    assert sorted(markers(TRAINED_PART[format](second))) == ["zqgoodagain", "zqgoodlate"]
    assert [tool["function"]["name"] for tool in json.loads(first["tools"])] == ["get_stock", "order"]


def after_result(text):
    return [*opening(), ask("zqa"), result(text), say("zqgood")]


@pytest.mark.parametrize(
    ("format", "path", "reason"),
    [
        ("trl", after_result("<|im_start|>assistant"), "control_token"),
        ("axolotl", after_result("[/INST]"), "control_token"),
        ("ms-swift", after_result("</tool_response>"), "control_token"),
        ("llama-factory", [*opening(), ask("zqgood</tool_call>")], "control_token"),
        ("llama-factory", [*opening(), ask("zqgood", text="<tool_call>{}</tool_call>")], "control_token"),
        ("llama-factory", after_result("an <image> tag"), "placeholder"),
        ("ms-swift", after_result("{{RESPONSE}}"), "placeholder"),
        ("llama-factory", [*opening(), say("zqbad"), say("zqgood")], "roles_do_not_alternate"),
        ("ms-swift", [*opening(), event("note", "user", "system", "zqlate"), say("zqgood")], "roles_do_not_alternate"),
        ("trl", [opening(system="")[0], say("zqgood")], "no_context"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_by_name(format, path, reason):
    exported = mulligan.export(write_run("run", [episode("odd", path), BUSY]), format=format, out="out.jsonl")
    assert (exported.candidates, exported.examples, exported.rejections) == (2, 1, {reason: 1})
    assert "zqgood" not in markers(read(exported.out))
    assert f"| `{reason}` | 1 |" in Path("out.jsonl.card.md").read_text()


def test_the_runs_own_model_tokenises_and_a_long_example_is_refused_whole(tmp_path):
    model = save_model(tmp_path / "model", "smollm2", window=200)
    long = episode("long", [*opening(), ask("zqgoodstart"), result("word " * 200), say("zqgoodend")])
    run = write_run("run", [IMPORTED, long], address={"model": str(model)})
    exported = mulligan.export(run, format="axolotl", out="out.jsonl")
    [row] = read(exported.out)
    assert exported.rejections == {"too_long": 1}
    trained = tokenizer_with("smollm2").decode([label for label in row["labels"] if label != -100])
    assert trained == "zqgoodgreeting<|im_end|>zqgoodfarewell<|im_end|>"
    assert config()["sequence_len"] > len(row["input_ids"])
    assert "<tool_call>" in Path(config()["chat_template_jinja"]).read_text()


def test_verl_reads_its_mask_through_the_dataset_class(model_with):
    run = write_run("run", EPISODES, address={"model": "served", "base_url": "http://localhost/v1"})
    with pytest.raises(MulliganError, match="pass --model"):
        mulligan.export(run, format="verl", out="out.parquet")
    exported = mulligan.export(run, format="verl", out="out.parquet", model=model_with("qwen3"), provenance=True)
    data = yaml.safe_load(Path("out.parquet.yaml").read_text())["data"]
    dataset = runpy.run_path(data["custom_cls"]["path"])[data["custom_cls"]["name"]](data["train_files"], config=data)
    rows = [dataset[index] for index in range(len(dataset))]
    trained = [tokenizer_with("qwen3").decode(row["input_ids"][row["loss_mask"] == 1]) for row in rows]
    assert sorted(markers(trained)) == good(EPISODES)
    assert len(rows) == exported.rows


def test_an_episode_keeps_a_message_for_each_event():
    run = write_run("run", [RECOVERY, IMPORTED, THINKING])
    diagnose(run, "imported", 6)
    exported = mulligan.export(run, format="episodes", out="out.jsonl")
    rows = {row["id"]: row for row in read(exported.out)}
    messages, diagnosis = rows["imported"]["messages"], rows["imported"]["diagnosis"]
    assert messages[diagnosis["message_index"]]["content"] == "zqgoodfarewell"
    assert (diagnosis["cause"], diagnosis["status"], diagnosis["evidence"]) == ("wrong_plan", "hypothesis", "Too soon.")
    assert [index for index, message in enumerate(messages) if message.get("kind") == "aside"] == [3, 4]
    assert rows["recovery"]["messages"][6]["malformed"] == "not JSON"
    assert rows["recovery"]["messages"][8]["kind"] == "interrupted"
    assert rows["thinking"]["messages"][2]["reasoning"] == "zqbadthought"
    assert exported.files == [exported.out]
