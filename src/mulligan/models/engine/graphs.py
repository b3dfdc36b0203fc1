"""CUDA graphs for short passes, where launching the kernels takes far longer than running them.

A graph reads the weights and the cache where they lie, and is dropped with the cache.
"""

import logging
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from weakref import WeakSet

import torch
from torch import Tensor
from transformers import PreTrainedModel

from mulligan.core.errors import describe
from mulligan.models.engine.architectures import has_experts
from mulligan.models.engine.attention import PackedPass

logger = logging.getLogger(__name__)

_ROUNDING = {2: 0.1, 4: 1e-3}  # how far logits may differ, as a share of their spread, by the bytes in each
_capturing = threading.Lock()  # a process can capture one graph at a time
_given_up: WeakSet[PreTrainedModel] = WeakSet()


def can_capture(model: PreTrainedModel) -> bool:
    """Routing to experts can wait for the GPU's results, which a graph cannot."""
    return model.device.type == "cuda" and not has_experts(model.config)


class Recorder:
    """Its graphs share their memory, so an output is valid until any of them is replayed."""

    def __init__(self, device: torch.device) -> None:
        self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def capture(self, run: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """A function that repeats the kernels of `run`, and the tensor that they fill."""
        graph, stream = torch.cuda.CUDAGraph(), self._stream
        with _capturing:
            torch.cuda.synchronize(stream.device)
            try:
                with torch.cuda.stream(stream):
                    run()  # libraries allocate on their first call in a stream
                    with torch.cuda.graph(graph, self._pool, stream, capture_error_mode="thread_local"):
                        output = run()
            finally:
                stream.synchronize()
        return graph.replay, output


@dataclass
class _Graph:
    inputs: list[Tensor]
    replay: Callable[[], None]
    logits: Tensor
    checked: bool = False


class Graphs:
    """The first pass of each shape is captured. The second is checked, since it has other inputs than the capture."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model, self._recorder = model, Recorder(model.device)
        self._graphs: dict[Hashable, _Graph] = {}

    @property
    def usable(self) -> bool:
        return self._model not in _given_up

    def run(
        self, static: PackedPass, rows: list[int], forward: Callable[[PackedPass], Tensor], eager: Callable[[], Tensor]
    ) -> Tensor:
        """These `rows` of `forward(static)`. `eager` gives the same, and overwrites any keys that a bad graph left."""
        shape = tuple(tensor.shape for tensor in static.inputs)
        if (graph := self._graphs.get(shape)) is None:
            try:
                self._graphs[shape] = _Graph(static.inputs, *self._recorder.capture(lambda: forward(static)))
            except RuntimeError as error:
                self._give_up(f"could not be captured ({describe(error).splitlines()[0]})")
            return eager()
        for target, source in zip(graph.inputs, static.inputs, strict=True):
            target.copy_(source)
        graph.replay()
        logits = graph.logits[rows]
        if graph.checked:
            return logits
        expected = eager()
        graph.checked = _agree(logits, expected)
        if not graph.checked:
            self._give_up("gave other logits than the model itself")
        return expected

    def _give_up(self, cause: str) -> None:
        logger.warning("A CUDA graph %s, so sampling goes on without graphs, which is slower.", cause)
        _given_up.add(self._model)
        self._graphs.clear()


def _agree(logits: Tensor, expected: Tensor) -> bool:
    error = (logits.float() - expected.float()).std(-1) / expected.float().std(-1)
    return bool(error.mean() <= _ROUNDING[expected.element_size()])
