"""Attention over the shared cache, for many sequences packed into one row of tokens.

Shapes: H key-value heads, G query heads for each of those, D features a head, T tokens in the pass; and within a
group, B spans, Q queries and L own keys a span (both padded), and S shared keys.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AttentionInterface

from mulligan.models.engine.grouping import Group
from mulligan.models.engine.key_values import KeyValueStore

IMPLEMENTATION = "mulligan_packed"
_KEY_STEP = 16  # matrix kernels are built for each shape, so keep the shapes few
_NEVER = 2**62  # the position of a key that no query sees
Token = tuple[int, int, int]
"""An id, its position, and the slot for its key and value."""


@dataclass(frozen=True)
class _Layer:
    keys: Tensor
    values: Tensor
    window: int | None
    softcap: float | None
    score_dtype: torch.dtype


class PackedPass:
    """What the layers of one forward pass have in common."""

    def __init__(self, store: KeyValueStore, groups: Sequence[Group], tokens: Sequence[Token]) -> None:
        ids, positions, slots = zip(*tokens, strict=True)
        self.ids, self.positions = torch.tensor([[ids], [positions]], device=store.device)
        self._store, self._new_rows = store, store.rows(slots)
        self._rectangles = [_Rectangle(store, group) for group in groups]
        unpadded, offset = [0] * len(slots), 0
        for group in groups:
            width = max(span.count for span in group.spans)
            for span in group.spans:
                unpadded[span.row : span.row + span.count] = range(offset, offset + span.count)
                offset += width
        self._unpadded = torch.tensor(unpadded, device=store.device)

    @property
    def inputs(self) -> list[Tensor]:
        """All that tells this pass from another of the same shapes."""
        indices = [tensor for rectangle in self._rectangles for tensor in rectangle.inputs]
        return [self.ids, self.positions, self._new_rows, self._unpadded, *indices]

    def forget_masks(self) -> None:
        """They follow from the inputs, so a graph must compute them itself."""
        for rectangle in self._rectangles:
            rectangle.masks.clear()

    def attend(
        self, module: Any, query: Tensor, key: Tensor, value: Tensor, window: int | None, softcap: float | None
    ) -> Tensor:
        """From a scaled query [H * G, T, D], and a key and value [H, T, D], to [T, H * G, D]."""
        keys, values = self._store.write(module.layer_idx, self._new_rows, key, value)
        # A bias on the keys (Qwen2) adds a large offset to all scores, and bf16 would round their differences away.
        biased = getattr(getattr(module, "k_proj", None), "bias", None) is not None
        layer = _Layer(keys, values, window, softcap, torch.float32 if biased else keys.dtype)
        query = query.to(layer.score_dtype).unflatten(0, (key.shape[0], -1)).transpose(1, 2).contiguous()
        outputs = [rectangle.attend(query, layer) for rectangle in self._rectangles]
        padded = torch.cat(outputs, dim=1) if len(outputs) > 1 else outputs[0]
        return padded.index_select(1, self._unpadded).transpose(0, 1).flatten(1, 2)


class _Rectangle:
    """One group's indices and masks. Padding repeats a span's last entry, so unwritten slots are never read."""

    def __init__(self, store: KeyValueStore, group: Group) -> None:
        spans, shared = group.spans, group.shared
        length = -(-max(len(span.path) for span in spans) // _KEY_STEP) * _KEY_STEP
        shared_width, own_width = group.widths or (shared, length - shared)
        own = np.empty((len(spans), own_width), dtype=np.int64)
        for row, span in zip(own, spans, strict=True):
            row[:] = span.path[-1]
            row[: len(span.path) - shared] = span.path[shared:]
        rows, starts, counts = np.array([(span.row, span.start, span.count) for span in spans]).T[:, :, None]
        steps = np.minimum(np.arange(counts.max()), counts - 1)
        padding = shared_width - shared
        key_positions = np.concatenate([np.arange(shared), np.full(padding, _NEVER), shared + np.arange(own_width)])

        self._store, self._shared = store, shared_width
        self._shared_rows = store.rows([*spans[0].path[:shared], *[spans[0].path[0]] * padding])
        self._own_rows = store.rows(own)
        self._query_rows = torch.from_numpy(rows + steps).flatten().to(store.device)
        self._positions = torch.from_numpy(starts + steps).to(store.device)  # [B, Q]
        self._key_positions = torch.from_numpy(key_positions).to(store.device)  # [S + L]
        self.inputs = [self._shared_rows, self._own_rows, self._query_rows, self._positions, self._key_positions]
        self.masks: dict[int | None, Tensor] = {}

    def attend(self, query: Tensor, layer: _Layer) -> Tensor:
        """From the pass's queries [H, T, G, D] to this group's outputs [H, B * Q, G, D]."""
        heads, _, per_head, features = query.shape
        spans, queries = self._positions.shape
        read, shared = self._store.read, self._shared
        # Two views of the same queries: each span's meet its own keys, and all together meet the shared keys.
        by_span, together = (heads * spans, queries * per_head, -1), (heads, spans * queries * per_head, -1)

        query = query.index_select(1, self._query_rows)
        keys = read(layer.keys, self._own_rows, heads * spans).to(query.dtype)
        scores = torch.bmm(query.view(by_span), keys.mT).view(together)
        if shared:
            keys = read(layer.keys, self._shared_rows, heads).to(query.dtype)
            scores = torch.cat([torch.bmm(query.view(together), keys.mT), scores], dim=-1)
        if layer.softcap is not None:
            scores.div_(layer.softcap).tanh_().mul_(layer.softcap)
        scores.view(heads, spans, queries, per_head, -1).add_(self._mask(layer.window, scores.dtype))
        weights = scores.softmax(-1).to(layer.values.dtype)

        values = read(layer.values, self._own_rows, heads * spans)
        output = torch.bmm(weights[..., shared:].contiguous().view(by_span), values).view(together)
        if shared:
            output.baddbmm_(weights[..., :shared].contiguous(), read(layer.values, self._shared_rows, heads))
        return output.view(heads, -1, per_head, features)

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """[B, Q, 1, S + L], to add to the scores."""
        if window not in self.masks:
            positions = self._positions[:, :, None, None]
            hidden = self._key_positions > positions
            if window is not None:
                hidden |= self._key_positions <= positions - window
            self.masks[window] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self.masks[window]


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
    return packed_pass.attend(module, query[0] * scaling, key[0], value[0], sliding_window, softcap)[None], None


AttentionInterface.register(IMPLEMENTATION, _packed_attention)
