"""Runs the tests. In them, each of the agent's functions is a stand-in that calls the other sandbox."""

import builtins
import os
from collections.abc import Callable
from typing import Any, NoReturn

from mulligan.envs.code.inside.wire import Channel, NotPlainError, confine, seed_if_random

_LONGEST_TEXT = 300


def main() -> None:
    from_host, to_host, from_candidate, to_candidate = confine()
    host, candidate = Channel(from_host, to_host), Channel(from_candidate, to_candidate)
    context, source, entry_point, tests = host.receive()
    seed_if_random(*tests)
    names: dict[str, Any] = {"__name__": "__main__"}
    exec(context, names)
    candidate.receive()  # no code of the agent's has run yet, so a silence here is the sandbox's fault
    host.send("ready")
    Checker(host, candidate).run(names, context, source, entry_point, tests)


class Checker:
    def __init__(self, host: Channel, candidate: Channel) -> None:
        self._host = host
        self._candidate = candidate
        self._last_call: Callable[[], str] | None = None
        self._calls = 0

    def run(self, names: dict[str, Any], context: str, source: str, entry_point: str, tests: list[str]) -> NoReturn:
        _, defined = self._ask(context, source)
        if entry_point and entry_point not in defined:
            self._finish("stopped", f"The answer does not define {entry_point}.")
        if not defined:
            self._finish("stopped", "The answer defines no function.")
        for name in defined:
            # The code may not replace what the tests rely on, such as `abs` or a helper from the prompt.
            if name == entry_point or not (name in names or hasattr(builtins, name) or name.startswith("__")):
                names[name] = self._stand_in(name)
        for test in tests:
            self._host.send("tested", self._failure(test, names)[:_LONGEST_TEXT])
        self._finish("finished", self._calls)

    def _failure(self, test: str, names: dict[str, Any]) -> str:
        self._last_call = None
        try:
            exec(test, names)
        except Exception as error:
            if hasattr(error, "in_the_code"):
                return f"raised {error.in_the_code}"
            own = "the assertion is false" if isinstance(error, AssertionError) else f"{type(error).__name__}: {error}"
            return f"{self._last_call()}, and {own}" if self._last_call else own
        return ""

    def _stand_in(self, name: str) -> Callable[..., object]:
        def call(*arguments: object, **keywords: object) -> object:
            self._calls += 1
            match self._ask(name, arguments, keywords):
                case ("returned", result, list(changed)):
                    for argument, after in zip(arguments, changed, strict=False):
                        _update(argument, after)
                    self._last_call = lambda: f"{name} returned {repr(result)[: _LONGEST_TEXT // 2]}"
                    return result
                case ("raised", str(kind), str(message), str(description)):
                    error = _rebuild(kind, message)
                    vars(error)["in_the_code"] = description
                    raise error
            return self._finish("died")

        return call

    def _ask(self, *request: object) -> Any:
        """Trouble here ends the run at once, so that no test can take it for an exception that it expects."""
        try:
            self._candidate.send(*request)
            reply = self._candidate.receive()
        except NotPlainError as error:
            self._finish("stopped", f"A test passed an object of type {error}; only plain data can be passed.")
        except Exception:
            self._finish("died")
        match reply:
            case ("unfit", str(reason)):
                self._finish("stopped", reason[:_LONGEST_TEXT])
        return reply

    def _finish(self, *message: object) -> NoReturn:
        self._host.send(*message)
        os._exit(0)


def _update(argument: object, after: Any) -> None:
    """Show the test what the function did to an argument in place."""
    if isinstance(argument, list) and isinstance(after, list) and argument != after:
        argument[:] = after
    elif isinstance(argument, dict | set) and isinstance(after, dict | set) and argument != after:
        argument.clear()
        argument.update(after)


def _rebuild(kind: str, message: str) -> Exception:
    cls = getattr(builtins, kind, None)
    # StopIteration would quietly cut short a test such as `all(map(...))`.
    if not (isinstance(cls, type) and issubclass(cls, Exception)) or cls is StopIteration:
        return RuntimeError(message)
    error: Exception = cls.__new__(cls)
    error.args = (message,)
    return error
