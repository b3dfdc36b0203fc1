"""Each step's figures, written to the run and sent to the trackers that the user names."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers

from mulligan.core.errors import MulliganError
from mulligan.training.loop import TrainResult

PROJECT = "mulligan"


@contextmanager
def tracking(
    folder: Path, names: Sequence[str], settings: Mapping[str, Any]
) -> Iterator[Callable[[TrainResult], None]]:
    """Gives a function to call after each step. `folder` gets `steps.jsonl`, and the files of any local tracker."""
    installed = [str(name) for name in get_available_trackers()]
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise MulliganError(f"there is no tracker {name}; choose among {', '.join(LOGGER_TYPE_TO_CLASS)}")
        if name not in installed:
            raise MulliganError(f"the tracker {name} is not installed; run pip install {name}")
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        trackers = [stack.enter_context(_tracker(name, folder, settings)) for name in names]
        file = stack.enter_context((folder / "steps.jsonl").open("a", encoding="utf-8"))
        written = 0

        def log(result: TrainResult) -> None:
            nonlocal written
            if not written:  # a killed run may have logged steps past its saved state
                file.truncate(0)
            for step in range(written + 1, result.steps + 1):
                print(json.dumps({"step": step, **_figures(result, step)}), file=file, flush=True)
            written = result.steps
            for tracker in trackers:
                tracker.log(_figures(result, result.steps), step=result.steps)

        yield log


@contextmanager
def _tracker(name: str, folder: Path, settings: Mapping[str, Any]) -> Iterator[Any]:
    PartialState()  # a tracker asks it whether this is the main process
    kind = LOGGER_TYPE_TO_CLASS[name]
    tracker = kind(PROJECT, folder) if kind.requires_logging_directory else kind(PROJECT)
    tracker.start()
    try:
        tracker.store_init_configuration({key: value for key, value in settings.items() if value is not None})
        yield tracker
    finally:
        tracker.finish()


def _figures(result: TrainResult, step: int) -> dict[str, float]:
    return {"loss": result.losses[step - 1], **(result.metrics[step - 1] if result.metrics else {})}
