"""A model spread over the ranks by torch's `fully_shard`. Each rank holds a whole copy (DDP), or a part (FSDP)."""

import operator
import os
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard, register_fsdp_forward_method
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers import PreTrainedModel

from mulligan.training import ranks


def spread(model: PreTrainedModel, device: torch.device, dtype: torch.dtype) -> None:
    """Moves the model to the devices, a layer at a time. Trained weights are kept in fp32, and compute in `dtype`."""
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true":
        mesh = init_device_mesh(device.type, (ranks.count(),))
    else:
        mesh = init_device_mesh(device.type, (ranks.count(), 1), mesh_dim_names=("copies", "parts"))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    precision = MixedPrecisionPolicy(dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    layers = [module for module in model.modules() if type(module).__name__ in (model._no_split_modules or ())]
    for module in (*reversed(layers), model):
        unit = fully_shard(module, mesh=mesh, mp_policy=precision)
        unit.set_gradient_divide_factor(1.0)  # each rank's loss is already its share of the step's
        unit.set_force_sum_reduction_for_comms(True)
    cast(Any, model).as_forward = operator.call
    register_fsdp_forward_method(model, "as_forward")


def as_forward(model: PreTrainedModel, compute: Callable[[], Tensor]) -> Tensor:
    """Runs `compute`, which calls the model's parts, with the embeddings and the head gathered."""
    if not isinstance(model, FSDPModule):
        return compute()
    result: Tensor = cast(Any, model).as_forward(compute)
    if not result.requires_grad:  # no backward pass will drop the gathered copy, which would then go stale
        model.reshard()
    return result


def begin_pass(model: PreTrainedModel, *, last: bool) -> None:
    """Whole copies add up their gradients only once a step."""
    if isinstance(model, FSDPModule):
        model.set_requires_all_reduce(last)


def whole(tensor: Tensor) -> Tensor:
    """Every rank must call this."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def own_part(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def placed_like(weight: Tensor, values: Tensor) -> Tensor:
    """A copy of `values`, which every rank has, on the weight's device and spread as the weight is."""
    values = values.to(weight.device, copy=True)
    if isinstance(weight, DTensor) and values.shape == weight.shape:
        return distribute_tensor(values, weight.device_mesh, weight.placements, src_data_rank=None)
    return values
