"""RL from the checkpoint of one ReSFT round, beside more supervised training from the same checkpoint.

    python -m benchmarks.on_policy [--run runs/on-policy] [--split test]

It resumes. Every arm is evaluated on the same held-out `warehouse` tasks, paired with its starting checkpoint.
"""

import argparse
import logging
from pathlib import Path

import mulligan
from mulligan.cli.display.formatting import change_cell
from mulligan.pipeline.commands.run import Pipeline
from mulligan.pipeline.commands.train import train_round
from mulligan.pipeline.config import load_config
from mulligan.pipeline.train_options import TrainOptions

RL = {"objective": "grpo", "preset": "agent-reflex", "faults": 0.75, "steps": 12, "batch_size": 8, "group_size": 6}
RL |= {"learning_rate": 2e-5, "schedule": "linear"}
SUITES = ("faulted", "clean", "recovery", "held_out_faults")
CURVES = ("reward", "varied_groups", "kl", "entropy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--run", type=Path, default=Path("runs/on-policy"))
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    config = load_config(Path(__file__).with_suffix(".toml"))
    held_out = config.eval.model_copy(update={"split": options.split})
    run, agent = options.run, config.model_dump(include={"env", "max_turns", "max_tokens", "dev_share"})

    first, second = Pipeline(config.model_copy(update={"run": run, "eval": held_out})).run().rounds
    start, jobs = str(first.trained.out), [first.collected.job, *(repair.job for repair in first.repaired)]
    same_settings = config.train.model_dump(include={"epochs", "batch_size", "learning_rate"})
    arms = {
        "RL with distillation": mulligan.train(run, model=start, **agent, **RL),
        "RL without distillation": mulligan.train(run, model=start, **agent, **RL, distill=0),
        "SFT again on round 1's examples": train_round(run, TrainOptions(model=start, **same_settings), jobs),
        "A second ReSFT round": second.trained,
    }

    def compare(model, baseline):
        return mulligan.evaluate(run, model=str(model), baseline=str(baseline), **agent, **dict(held_out))

    print("| | " + " | ".join(SUITES) + " |")
    for number, (name, trained) in enumerate(arms.items()):
        result = compare(trained.out, start)
        if number == 0:
            print("| One ReSFT round | " + " | ".join(f"{result.baseline.suites[s].rate:.0%}" for s in SUITES) + " |")
        cells = (f"{result.model.suites[s].rate:.0%}, {change_cell(result.change[s])}" for s in SUITES)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    distilled, plain, *_ = arms.values()
    effect = compare(distilled.out, plain.out).change
    print("| Distillation's effect | " + " | ".join(change_cell(effect[suite]) for suite in SUITES) + " |\n")
    for name, trained in list(arms.items())[:2]:
        print(f"{name}, {trained.examples} rollouts in {trained.training['seconds']:.0f} s:")
        for curve in CURVES:
            print(f"| {curve} | " + " | ".join(f"{step[curve]:.3f}" for step in trained.training["metrics"]) + " |")


if __name__ == "__main__":
    main()
