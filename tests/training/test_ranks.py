"""Two CPU ranks under `accelerate launch` train as one process does."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import mulligan
from tests.pipeline.test_training_flow import repaired_run
from tests.support.tiny import tiny_model as chat_model
from tests.training.ranked import COMMAND, JOBS, Job

LAUNCHES = [pytest.param(name, marks=pytest.mark.slow) for name in ("ddp", "fsdp")]


@pytest.fixture(scope="module")
def root(tiny_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("ranks")
    shutil.copytree(tiny_model(tie_word_embeddings=True), root / "llama")
    shutil.copytree(tiny_model("bloom"), root / "bloom")
    chat_model(root / "chat")
    for kind in JOBS:
        Job(root, kind, "alone")()
    return root


@pytest.fixture(scope="module", params=LAUNCHES)
def launched(root, request):
    """One launch runs every job, since starting takes longer than they do."""
    name = request.param
    Job(root, "dpo", f"to-{name}", stop=True)()
    repaired_run(root / name / "run")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--use_fsdp" if name == "fsdp" else "--multi_gpu", "--num_processes=2", f"--main_process_port={port}"]
    process = subprocess.run(
        [sys.executable, "-m", "accelerate.commands.launch", *flags, "-m", "tests.training.ranked", root, name],
        env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert (root / name / "rank-0.json").exists(), process.stderr
    return name, process


def assert_same_training(found, expected, steps):
    results = [json.loads((folder / "result.json").read_text()) for folder in (found, expected)]
    assert results[0]["losses"] == pytest.approx(results[1]["losses"], rel=1e-4)
    assert results[0]["flat_tokens"] == results[1]["flat_tokens"]
    for file, tolerance in [*((f"gradients-{step}", 2e-5) for step in steps), ("out/model.safetensors", 1e-4)]:
        torch.testing.assert_close(load_file(found / file), load_file(expected / file), rtol=1e-3, atol=tolerance)


@pytest.mark.parametrize("kind", sorted(JOBS.keys() - {"sft-bf16"}))
def test_the_gradients_and_the_checkpoint_are_those_of_one_process(root, launched, kind):
    assert_same_training(root / launched[0] / kind, root / "alone" / kind, steps=(1, 2, 3))


def test_bf16_follows_one_process(root, launched):
    found, expected = (json.loads((root / n / "sft-bf16/result.json").read_text()) for n in (launched[0], "alone"))
    assert found["losses"] == pytest.approx(expected["losses"], abs=0.05)


def test_a_job_resumes_on_another_number_of_ranks(root, launched):
    name, _ = launched
    assert_same_training(root / f"to-{name}" / "dpo", root / "alone" / "dpo", steps=(2, 3))
    (root / f"from-{name}" / "dpo" / "gradients-1").unlink()
    Job(root, "dpo", f"from-{name}")()
    assert_same_training(root / f"from-{name}" / "dpo", root / "alone" / "dpo", steps=(2, 3))
    assert not (root / f"from-{name}" / "dpo" / "gradients-1").exists()


def test_the_command_logs_and_publishes_once_and_every_rank_gets_its_result(root, launched, tmp_path):
    first, second = (json.loads((root / launched[0] / f"rank-{rank}.json").read_text()) for rank in (0, 1))
    alone = mulligan.train(repaired_run(tmp_path / "run"), model=root / "chat", **COMMAND)
    assert first == second
    assert first["training"]["losses"] == pytest.approx(alone.training["losses"], rel=1e-4)
    assert len(Path(first["log"], "steps.jsonl").read_text().splitlines()) == alone.training["steps"]
    assert {file.name for file in Path(first["out"]).iterdir()} == {file.name for file in alone.out.iterdir()}


def test_an_error_on_one_rank_stops_them_all(launched):
    _, process = launched
    assert process.returncode != 0
    assert "one rank broke" in process.stderr


def test_on_policy_training_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(mulligan.MulliganError, match="runs in one process"):
        mulligan.train(tmp_path, model="any", objective="grpo")
