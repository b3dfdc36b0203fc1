"""Linear layers whose weights are laid out once for the CPU's bf16 kernels, and not again in each product.

That takes a fixed time from each pass, which is half of what the products cost when few requests are left.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn

from mulligan.models.engine.loading import fast_dtype

_MOST_BYTES = 4 * 2**30  # these are copies, which a large model may have no room for
_USUAL_ROWS = 64


class BlockedWeights:
    """Copies of the weights as they are now."""

    def __init__(self, model: nn.Module) -> None:
        layers = [module for module in model.modules() if type(module) is nn.Linear and _suits(module)]
        fits = sum(layer.weight.nbytes for layer in layers) <= _MOST_BYTES
        self._forwards = {layer: partial(_linear, _blocked(layer.weight), layer.bias) for layer in layers if fits}

    @contextmanager
    def in_use(self) -> Iterator[None]:
        for layer, forward in self._forwards.items():
            vars(layer)["forward"] = forward
        try:
            yield
        finally:
            for layer in self._forwards:
                del vars(layer)["forward"]


def _suits(layer: nn.Linear) -> bool:
    weight = layer.weight
    return (
        weight.is_cpu and weight.dtype == fast_dtype(weight.device) == torch.bfloat16 and "forward" not in vars(layer)
    )


def _blocked(weight: Tensor) -> Tensor:
    blocked: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), _USUAL_ROWS)
    return blocked


def _linear(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")
    return outputs
