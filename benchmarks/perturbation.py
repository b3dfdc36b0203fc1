"""SFT on perturbations beside SFT on the clean episodes of the same tasks, by held-out Repair@1.

While there are enough tasks, each gives one perturbed and one clean example, so both models take the same steps. They
answer greedily, and are scored on their calls alone. With --out, a stopped comparison resumes.
"""

import argparse
import tempfile
import time
from pathlib import Path

import mulligan
from mulligan.cli.display import display


def compare(run: Path, options: argparse.Namespace) -> None:
    started = time.monotonic()
    tasks = {"env": options.env, "split": options.split, "dev_share": 0.05, "seed": options.seed}
    built = mulligan.bench_build(run, train_items=options.train_items, test_items=options.test_items, **tasks)
    display(built)

    settings = {name: getattr(options, name) for name in ("model", "epochs", "batch_size", "learning_rate", "seed")}
    clean, perturbed = (mulligan.train(run, method=method, **settings) for method in ("demonstration", "perturb"))
    for name, trained in (("clean (before)", clean), ("perturbed (after)", perturbed)):
        print(f"{name}: {trained.examples} examples, {trained.training['steps']} steps")
    if abs(clean.training["steps"] / perturbed.training["steps"] - 1) > 0.1:
        raise SystemExit("the steps differ by more than a tenth; lower --train-items, or give --out a new folder")

    models = {"model": str(perturbed.out), "baseline": str(clean.out)}
    scored = mulligan.bench_score(run, samples=1, temperature=0, max_tokens=options.max_tokens, **models, **tasks)
    (run / f"perturbation-{options.split}.json").write_text(scored.model_dump_json(indent=2), "utf-8")
    display(scored)
    if options.eval_tasks:
        limits = {"tasks": options.eval_tasks, "max_tokens": options.max_tokens, "max_turns": 16}
        display(mulligan.evaluate(run, **models, **tasks, **limits))
    print(f"Took {(time.monotonic() - started) / 60:.1f} minutes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--env", default="warehouse")
    parser.add_argument("--max-tokens", type=int, default=96)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--train-items", type=int, default=480)
    parser.add_argument("--test-items", type=int, default=160)
    parser.add_argument("--eval-tasks", type=int, default=0, help="also run `eval` on this many whole tasks")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--learning-rate", type=float, default=3e-4)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a folder for the run; the default is a temporary one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        compare(options.out or Path(scratch), options)


if __name__ == "__main__":
    main()
