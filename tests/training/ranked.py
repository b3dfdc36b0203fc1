"""Jobs for `test_ranks`, which runs them alone and then, through this script, under `accelerate launch`."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest import mock

from safetensors.torch import save_file

import mulligan
from mulligan.core.train_settings import TrainSettings
from mulligan.training import Outputs, TokenPair, ranks, sft, train_dpo, train_sft
from mulligan.training.optimizer import MasterOptimizer
from mulligan.training.resume import ResumeFile
from mulligan.training.sharding import whole
from tests.training.flat import random_rows

ROWS = random_rows(0, count=13)
EXAMPLES = [(row,) for row in ROWS]  # the last step has one, so a rank gets nothing
PAIRS = [TokenPair(tuple(ROWS[n : n + 1 + n % 3]), (ROWS[n + 4],)) for n in range(7)]
SETTINGS = {"learning_rate": 3e-3, "epochs": 1, "batch_size": 6, "precision": "fp32", "tokens_per_pass": 12}
COMMAND = {"epochs": 1, "batch_size": 4, "precision": "fp32", "lora_rank": 2}
JOBS = {
    "sft": (train_sft, "llama", EXAMPLES, {"max_grad_norm": 0.5}),
    "sft-lora": (train_sft, "llama", EXAMPLES, {"lora_rank": 2, "activation_checkpointing": True}),
    "sft-bf16": (train_sft, "llama", EXAMPLES, {"lora_rank": 2, "precision": "bf16"}),
    "dpo": (train_dpo, "llama", PAIRS, {"batch_size": 3}),
    "dpo-row-by-row": (train_dpo, "bloom", PAIRS, {"batch_size": 3, "lora_rank": 2}),
}


class Stopped(Exception):
    pass


@dataclass(frozen=True)
class Job:
    root: Path
    kind: str
    name: str
    stop: bool = False
    """Saves its state after the first step, and stops in the second."""

    def __call__(self):
        train, model, data, settings = JOBS[self.kind]
        folder, step = self.root / self.name / self.kind, MasterOptimizer.step
        folder.mkdir(parents=True, exist_ok=True)

        def recording(optimizer, number):
            gradients = {name: whole(master.grad).clone() for name, master in optimizer.masters.items()}
            if self.stop and number == 2:
                raise Stopped
            if ranks.index() == 0:
                save_file(gradients, folder / f"gradients-{number}")
            return step(optimizer, number)

        outputs = Outputs(folder / "out", folder / "state")
        saving = mock.patch.object(ResumeFile, "is_due", lambda _: self.stop)
        with mock.patch.object(MasterOptimizer, "step", recording), saving, suppress(Stopped):
            result = train(str(self.root / model), data, TrainSettings(**SETTINGS | settings), outputs)
            if ranks.index() == 0:
                (folder / "result.json").write_text(result.model_dump_json())


def lead(job):
    ranks.order(job)
    job()


if __name__ == "__main__":
    root, name = Path(sys.argv[1]), sys.argv[2]
    jobs = [Job(root, kind, name) for kind in JOBS]
    for job in (*jobs, Job(root, "dpo", f"to-{name}"), Job(root, "dpo", f"from-{name}", stop=True)):
        ranks.together(partial(lead, job))
    command = partial(mulligan.train, root / name / "run", model=root / "chat", **COMMAND)
    (root / name / f"rank-{os.environ['RANK']}.json").write_text(command().model_dump_json())
    command()  # it is done, so the other rank gets no work
    if ranks.index() == 1:
        sft.sft_backward = mock.Mock(side_effect=mulligan.MulliganError("one rank broke"))
    command(seed=1)
