"""`mulligan run` with a served actor. The training is real, and each mock signs its answers with its weights."""

import json
import sys
from pathlib import Path

import pytest
import tomli_w
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

import mulligan
from mulligan import MulliganError
from mulligan.core.errors import LimitError
from mulligan.models.lineage import read_lineage
from tests.fleet.mocks import BigBank, Scripted, Sglang, Vllm, amount_in, serving, urls
from tests.support.scripted import stored

QUICK = {"epochs": 1, "learning_rate": 1e-2, "precision": "fp32"}
RESTART = """
import os, pathlib
told = [os.environ[f"MULLIGAN_{name}"] for name in ("NAME", "WEIGHTS", "URL")]
draft = pathlib.Path(told[2].split(":")[2].split("/")[0])
draft.write_text("\\n".join(told[:2]))
draft.replace(f"{draft}.txt")
"""


def write_config(mocks, base, via, *, serve=None, **more):
    settings = {
        "run": "my run; $(touch injected)",
        "env": "tests.fleet.mocks:BigBank",
        "model": "m",
        "base_url": urls(mocks),
        "serve": {"via": via, "weights": str(base)} | (serve or {}),
        "collect": {"tasks": 3},
        "repair": {"method": "kr", "attempts": 1},
        "train": QUICK | ({"lora_rank": 2} if via == "vllm" else {}),
        "eval": {"suites": "clean"},
    }
    Path("mulligan.toml").write_text(tomli_w.dumps({k: v for k, v in (settings | more).items() if v is not None}))


def signatures(result):
    """Whose weights answered in each round, and in the two evaluations."""
    by_round = [{r.collected.job, r.repaired[0].job} for r in result.rounds]
    episodes = [episode for episode, _ in stored(result.run)]
    assert all(episode.verdict.outcome != "unscored" for episode in episodes)
    return [
        {episode.path[-1].message.content.removeprefix("Done. ") for episode in episodes if episode.job in jobs}
        for jobs in [*by_round, {result.evaluation.baseline.job}, {result.evaluation.model.job}]
    ]


def restart_once(mocks, when):
    """The first server to get such a request comes back with its old weights, too quickly to be missed."""
    restarted = []
    for mock in mocks:

        def restart(body, mock=mock):
            if not restarted and when(body):
                restarted.append(mock)
                mock.restart()

        mock.before_reply = restart
    return restarted


def test_vllm_gets_one_adapter_for_all_rounds_even_after_a_restart(base):
    with serving(Vllm(base), Vllm(base)) as mocks:
        write_config(mocks, base, "vllm", rounds=2, extra={"top_k": 5})
        restarted = restart_once(mocks, lambda body: amount_in(body) == 104)
        result = mulligan.run()
    first, last = map(Path, dict.fromkeys(mocks[0].loads))
    assert restarted[0].loads == [str(first), str(first), str(last)]
    assert signatures(result) == [{base.name}, {first.name}, {base.name}, {last.name}]
    assert sum(episode.split == "test" for episode, _ in stored(result.run)) == 4  # the start is evaluated once
    assert json.loads((last / "adapter_config.json").read_text())["r"] == 4

    ids, load = torch.arange(20)[None], AutoModelForCausalLM.from_pretrained
    trained = load(result.rounds[1].trained.out)(ids).logits
    torch.testing.assert_close(PeftModel.from_pretrained(load(base), last)(ids).logits, trained, atol=1e-4, rtol=0)
    assert (PeftModel.from_pretrained(load(base), first)(ids).logits - trained).abs().max() > 0.01


def test_sglang_never_answers_from_old_weights_through_a_stop_a_restart_and_a_return(base):
    with serving(Sglang("org/other"), Sglang("org/other")) as mocks:
        write_config(mocks, base, "sglang", rounds=2, collect={"tasks": 4})
        mocks[1].server.is_down = True
        with pytest.raises(LimitError):
            mulligan.run(call_limit=23)  # in the second round
        assert len(mocks[0].loads) == 2
        mocks[0].restart()
        mocks[1].server.is_down = False
        restarted = restart_once(mocks, lambda body: body["messages"][-1]["role"] == "tool")
        result = mulligan.run()
        one, two = (round.trained.out.name for round in result.rounds)
        assert restarted
        assert signatures(result) == [{base.name}, {one}, {base.name}, {two}]
        assert [Path(mock.weights).name for mock in mocks] == [two, two]

        loads = [len(mock.loads) for mock in mocks]
        assert mulligan.run() == result
        assert [len(mock.loads) for mock in mocks] == loads

        write_config(mocks, base, "sglang", rounds=2, collect={"tasks": 4}, eval={"suites": "clean", "samples": 2})
        assert signatures(mulligan.run())[2:] == [{base.name}, {two}]  # the start is loaded again


def test_a_command_gets_the_weights_and_eval_knows_their_lineage(base, monkeypatch):
    with serving(Scripted(), Scripted()) as mocks:
        command = {"command": [sys.executable, "-S", "-c", RESTART]}
        write_config(mocks, base, "command", serve=command)
        result = mulligan.run()
        checkpoint = result.rounds[0].trained.out
        assert signatures(result) == [{base.name}, {base.name}, {checkpoint.name}]
        assert (result.evaluation.baseline.lineage, result.evaluation.model.lineage) == ("none recorded", "checked")
        assert len(read_lineage(checkpoint).tasks) == 3
        assert not Path("injected").exists()

        tasks = BigBank.tasks
        monkeypatch.setattr(BigBank, "tasks", lambda split: tasks("train")[:5] if split == "test" else tasks("test"))
        write_config(mocks, checkpoint, "command", serve=command, run="second", train=None)
        evaluation = mulligan.run().evaluation
    assert (evaluation.trained_on, evaluation.tasks) == (3, 2)


@pytest.mark.parametrize(
    ("mock", "via", "serve", "complaint"),
    [
        (Sglang, "sglang", {}, "may be stale"),
        (Vllm, "vllm", {}, "serves org/base as m, and training starts from org/start"),
        (Vllm, "sglang", {}, r"check base_url, api_key_env and \[serve\] via"),
        (Scripted, "command", {"command": ["true"], "timeout": 0.5}, "may be stale"),
        (Scripted, "command", {"command": ["false"]}, "exited with 1"),
        (Scripted, "command", {"command": ["./missing"]}, "cannot start"),
        (Scripted, "command", {"command": ["sleep", "60"], "timeout": 0.1}, "did not end in time"),
    ],
)
def test_without_evidence_nothing_is_sampled(mock, via, serve, complaint):
    with serving(mock()) as mocks:
        mocks[0].ignores_loads = True
        write_config(mocks, "org/start", via, serve=serve)
        with pytest.raises(MulliganError, match=complaint):
            mulligan.run()
    assert not mocks[0].server.requests


@pytest.mark.parametrize(
    ("via", "change", "complaint"),
    [
        ("vllm", {"train": QUICK}, "set lora_rank"),
        ("command", {}, "go together"),
        ("command", {"serve": {"command": "restart.sh now"}}, "serve.command"),
        ("sglang", {"base_url": None}, "needs the servers"),
        ("sglang", {"on_policy": {}}, "embedded engine"),
        ("sglang", {"user_model": "m"}, "whose weights each round replaces"),
    ],
)
def test_what_cannot_work_is_refused_before_a_server_is_touched(via, change, complaint):
    with serving(Sglang()) as mocks:
        write_config(mocks, "org/base", via, **change)
        with pytest.raises(MulliganError, match=complaint):
            mulligan.run()
    assert not mocks[0].server.keys


def test_a_dry_run_loads_nothing():
    with serving(Sglang(), Sglang()) as mocks:
        write_config(mocks, "org/base", "sglang", rounds=2)
        assert [endpoint.address for endpoint in mulligan.run(dry_run=True).endpoints] == urls(mocks)
    assert not any(mock.server.keys for mock in mocks)
