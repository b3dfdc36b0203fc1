from pathlib import Path

import pytest

import mulligan
from mulligan import MulliganError, call
from tests.support.bank import Bank
from tests.support.scripted import Scripted, careful_teller, stored

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples" / "own_method.py"


def needs_a_fresh_start(request):
    if request.guidance and request.guidance.position == 2:
        return careful_teller(request)
    return [call("balance"), call("deposit", amount=99), "Done."][len(request.history) // 2 - 1]


def test_the_documented_method_runs_and_gets_every_check(tmp_path):
    options = {"env": Bank, "model": Scripted(needs_a_fresh_start)}
    mulligan.collect(tmp_path, tasks=1, **options)
    result = mulligan.repair(tmp_path, method=f"{EXAMPLE}:back_off", **options)
    assert (result.repaired, result.rejections) == (1, {"failed": 1})
    assert {(e.branch, review.scope) for e, review in stored(tmp_path, method="back_off") if e.passed} == {
        (2, "replayed")
    }
    assert mulligan.audit(tmp_path, env=Bank).violations == []


def test_the_page_shows_the_example_as_it_is():
    code = EXAMPLE.read_text()
    assert code[code.index("from mulligan") :] in (ROOT / "docs" / "own-method.md").read_text()


def test_a_function_can_be_passed_in_python_and_must_be_async(tmp_path):
    async def declines(attempt):
        return "not_today"

    options = {"env": Bank, "model": Scripted(needs_a_fresh_start)}
    mulligan.collect(tmp_path, tasks=1, **options)
    assert mulligan.repair(tmp_path, method=[declines, "kr"], **options).rejections == {"not_today": 1}
    with pytest.raises(MulliganError, match="must be an `async def`"):
        mulligan.repair(tmp_path, method=lambda attempt: "no", **options)
