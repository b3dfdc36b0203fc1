"""Attention over the shared cache, for many sequences packed into one row of tokens.

Shapes: H key-value heads, G query heads for each of those, D features a head, T tokens in the pass; and within a
group, B spans, Q queries and L own keys a span (both padded), and S shared keys.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from mulligan.models.engine.grouping import Group, Span, group_spans

IMPLEMENTATION = "mulligan_packed"
_KEY_STEP = 16  # matrix kernels are built for each shape, so keep the shapes few


class KeyValueStore:
    """Every layer's keys and values, as [H, slots, D], allocated on first use."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def write(self, layer: int, slots: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            shape = (value.shape[0], self._slots, value.shape[2])
            self._layers[layer] = value.new_empty(shape), value.new_empty(shape)
        keys, values = self._layers[layer]
        keys[:, slots], values[:, slots] = key.to(keys.dtype), value
        return keys, values


class PackedPass:
    """What the layers of one forward pass have in common. `slots` says where each token's key and value go."""

    def __init__(self, store: KeyValueStore, spans: Sequence[Span], slots: Tensor) -> None:
        self._store, self._slots = store, slots
        groups = list(group_spans(spans))
        self._rectangles = [_Rectangle(group, slots.device) for group in groups]
        padded_rows, offset = np.zeros(len(slots), dtype=np.int64), 0
        for group in groups:
            width = max(span.count for span in group.spans)
            for span in group.spans:
                padded_rows[span.row : span.row + span.count] = range(offset, offset + span.count)
                offset += width
        self._padded_rows = torch.from_numpy(padded_rows).to(slots.device)

    def attend(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, window: int | None, softcap: float | None
    ) -> Tensor:
        """From a scaled query [H * G, T, D], and a key and value [H, T, D], to [T, H * G, D]."""
        keys, values = self._store.write(layer, self._slots, key, value)
        query = query.to(keys.dtype).unflatten(0, (len(key), -1)).transpose(1, 2).contiguous()
        padded = torch.cat([each.attend(query, keys, values, window, softcap) for each in self._rectangles], dim=1)
        return padded.index_select(1, self._padded_rows).transpose(0, 1).flatten(1, 2)


class _Rectangle:
    """One group's indices and masks. Padding repeats a span's last entry, so unwritten slots are never read."""

    def __init__(self, group: Group, device: torch.device) -> None:
        spans, shared = group.spans, group.shared
        length = -(-max(len(span.path) for span in spans) // _KEY_STEP) * _KEY_STEP
        own = np.empty((len(spans), length - shared), dtype=np.int64)
        for row, span in zip(own, spans, strict=True):
            row[:] = span.path[-1]
            row[: len(span.path) - shared] = span.path[shared:]
        rows, starts, counts = np.array([(span.row, span.start, span.count) for span in spans]).T[:, :, None]
        steps = np.minimum(np.arange(counts.max()), counts - 1)

        self._own = torch.from_numpy(own).flatten().to(device)
        self._shared = torch.tensor(spans[0].path[:shared], dtype=torch.int64, device=device)
        self._rows = torch.from_numpy(rows + steps).flatten().to(device)
        positions = torch.from_numpy(starts + steps).to(device)
        self._distance = positions[:, :, None, None] - torch.arange(length, device=device)  # [B, Q, 1, S + L]
        self._masks: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, keys: Tensor, values: Tensor, window: int | None, softcap: float | None) -> Tensor:
        """From the pass's queries [H, T, G, D] to this group's outputs [H, B * Q, G, D]."""
        heads, _, per_head, features = query.shape
        spans, queries, _, length = self._distance.shape
        shared = len(self._shared)
        by_span, together = (heads * spans, queries * per_head, -1), (heads, spans * queries * per_head, -1)

        def own(cache: Tensor) -> Tensor:
            return cache.index_select(1, self._own).view(heads * spans, -1, features)

        query = query.index_select(1, self._rows)
        scores = torch.bmm(query.view(by_span), own(keys).mT).view(together)
        if shared:
            scores = torch.cat([torch.bmm(query.view(together), keys.index_select(1, self._shared).mT), scores], dim=-1)
        if softcap is not None:
            scores = (scores / softcap).tanh_().mul_(softcap)
        scores.view(heads, spans, queries, per_head, length).add_(self._mask(window, scores.dtype))
        weights = scores.softmax(-1)
        output = torch.bmm(weights[..., shared:].contiguous().view(by_span), own(values)).view(together)
        if shared:
            output = output.baddbmm(weights[..., :shared].contiguous(), values.index_select(1, self._shared))
        return output.view(heads, -1, per_head, features)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            hidden = self._distance < 0
            if window is not None:
                hidden |= self._distance >= window
            self._masks[window] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self._masks[window]


def _packed_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    packed_pass: PackedPass,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: object,
) -> tuple[Tensor, None]:
    output = packed_pass.attend(module.layer_idx, query[0] * scaling, key[0], value[0], sliding_window, softcap)
    return output[None], None


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
