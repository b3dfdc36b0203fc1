"""HumanEval (Chen et al., 2021), read from the `human-eval` package. None of that package's code is run."""

from importlib.util import find_spec
from pathlib import Path

from mulligan.core.errors import MulliganError
from mulligan.envs.code.problems import Problem, read_problems

# The reference solution fails an example in each of these docstrings, so feedback from them would mislead.
_WRONG_EXAMPLES = {f"HumanEval/{number}" for number in (47, 116, 130, 148)}


def read_humaneval() -> list[Problem]:
    package = find_spec("human_eval")
    if package is None or package.origin is None:
        raise MulliganError("HumanEval's problems are not installed; run: pip install human-eval==1.0.3")
    problems = read_problems(Path(package.origin).with_name("data") / "HumanEval.jsonl.gz")
    return [p.model_copy(update={"visible_tests": []}) if p.id in _WRONG_EXAMPLES else p for p in problems]
