import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mulligan.envs.code.answers import read_answer
from mulligan.envs.code.examples import docstring_tests

PROMPT = 'def double(x):\n    """Twice x."""\n'
STUB = ast.parse(PROMPT).body[0]
RIGHT, WRONG = "def double(x):\n    return 2 * x", "def double(x):\n    return x"


def fenced(code, language="python"):
    return f"```{language}\n{code}\n```"


REPLIES = {
    "fenced": f"Here you are:\n{fenced(RIGHT)}\nIt doubles x.",
    "no language": fenced(RIGHT, ""),
    "bare": RIGHT,
    "windows": fenced(RIGHT).replace("\n", "\r\n"),
    "fence left open": f"```python\n{RIGHT}",
    "fence closed on the last line": f"```python\n{RIGHT}```\nDone.",
    "only a closing fence": f"{RIGHT}\n```\nThat's all.",
    "in a list": "1. Write it:\n   ```Python\n   def double(x):\n       return 2 * x\n   ```",
    "prose around bare code": f"Sure, here's one:\n\n{RIGHT}\n\nThis isn't hard (really.\nNote: simple\n  - a point",
    "body": "    y = 2 * x\n    return y",
    "body, not indented": "y = 2 * x\nreturn y",
    "body, first line stripped": "if x:\n        return 2 * x\n    return 0",
    "body, fenced": fenced("return 2 * x"),
    "body, after prose": "The body is this:\n\n  return 2 * x\n\nThat's it.",
    "body, then a helper": "    return add(x, x)\n\ndef add(a, b):\n    return a + b\n\nprint(double(input()))",
    "corrected": f"I had:\n{fenced(WRONG)}\nBetter:\n{fenced(RIGHT)}",
    "prompt repeated": f"{fenced(RIGHT)}\nIt completes:\n{fenced(PROMPT)}",
    "repeated and cut short": f"{fenced(RIGHT)}\n```python\ndef double(x):\n    return (2 *",
    "examples of use": f"{fenced(RIGHT + chr(10) + 'x = int(input())')}\n{fenced('print(double(no))')}",
    "other blocks": f"{fenced('pip install x', 'sh')}\n{fenced(RIGHT)}\n{fenced('>>> double(2)' + chr(10) + '4')}",
    "main guard": f"{RIGHT}\nif __name__ == '__main__':\n    raise SystemExit",
    "constant after": "def double(x):\n    return TWO * x\nTWO = 2\nimport math",
    "helper in another block": fenced("def two(): return 2") + "\n" + fenced("def double(x): return two() * x"),
}


@pytest.mark.parametrize("reply", REPLIES.values(), ids=REPLIES)
def test_the_solution_is_found(reply):
    names = {}
    exec(read_answer(reply, STUB).source, names)
    assert names["double"](4) == 8


@pytest.mark.parametrize("reply", ["", "Done. It works.", "Sorry", PROMPT, fenced("print('passed')")])
def test_words_are_no_solution(reply):
    assert read_answer(reply, STUB).source == ""


@pytest.mark.parametrize("broken", ["def double(x)\n    return 2 * x", "def double(x):\n    y = (\n    return 2 * x"])
def test_a_syntax_error_is_not_mended(broken):
    assert read_answer(fenced(broken), STUB).source.strip() == broken


def test_asserts_beside_the_solution_are_its_own_tests():
    solution = "def double(x):\n    assert x >= 0\n    return 2 * x"
    beside = "assert double(1) == 2\ny = double(2)\nassert y == 4\ndef test_zero():\n    assert double(0) == 0"
    answer = read_answer(fenced(f"{solution}\n{beside}") + "\n" + fenced("assert double(1) == 2"), STUB)
    assert answer.source == solution
    assert answer.tests == ("assert double(1) == 2", "y = double(2)\nassert y == 4", "assert double(0) == 0")
    assert read_answer("return 2 * x\nassert double(1) == 2", STUB).tests == ("assert double(1) == 2",)


PIECES = [
    "```",
    "python",
    "\n",
    "    ",
    "def double(x):",
    "return x",
    "assert x",
    "(",
    '"""',
    "\0",
    "\r",
    "\ud800",
    "é",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_reply_can_be_read(reply):
    assert isinstance(read_answer(reply, STUB).source, str)


@pytest.mark.parametrize(
    ("example", "tests"),
    [
        (">>> f(1, 'a)')\n[2]", ["assert f(1, 'a)') == [2]"]),
        (">>> f(1) == 2", ["assert f(1) == 2"]),
        ("* f([]) ==> true", ["assert f([]) == True"]),
        ("f(1) ➞ 'a' # why", ["assert f(1) == 'a'"]),
        ("f(1) should return 16.", ["assert f(1) == 16"]),
        ("f(n) = 2", []),
        ("f(2) = f(1) + 1", []),
        (">>> round(f(1))\n2", []),
        (">>> f(1)\n>>> f(2)\n3", ["assert f(2) == 3"]),
    ],
)
def test_docstring_examples_become_asserts(example, tests):
    assert docstring_tests(example, "f") == tests
