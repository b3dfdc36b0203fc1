"""The memory behind the cache's slots."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor


class KeyValueStore:
    """Each layer's keys and values, as tables with one row for each head of each slot, allocated on first use."""

    def __init__(self, slots: int, heads: int, device: torch.device) -> None:
        self._slots, self._heads, self.device = slots, heads, device
        self._first_rows = torch.arange(heads, device=device)[:, None] * slots
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}
        self._scratch = torch.empty(0)

    def rows(self, slots: ArrayLike) -> Tensor:
        """Where these slots are in any table, head by head."""
        within_head = torch.from_numpy(np.asarray(slots, dtype=np.int64).ravel()).to(self.device)
        return (self._first_rows + within_head).flatten()

    def write(self, layer: int, rows: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store a key and a value of shape [heads, tokens, features], and give the layer's two tables."""
        if layer not in self._layers:
            shape = (self._heads * self._slots, value.shape[-1])
            self._layers[layer] = value.new_empty(shape), value.new_empty(shape)
        keys, values = self._layers[layer]
        keys.index_copy_(0, rows, key.to(keys.dtype).flatten(0, 1))
        values.index_copy_(0, rows, value.flatten(0, 1))
        return keys, values

    def read(self, table: Tensor, rows: Tensor, batches: int) -> Tensor:
        """These rows as [batches, keys, features], valid until the next read.

        On a CPU one buffer serves every read, because faulting in fresh memory takes several times as long as the copy.
        """
        count, features = rows.shape[0], table.shape[1]
        if not table.is_cpu:
            return table.index_select(0, rows).view(batches, -1, features)
        if self._scratch.shape[0] < count:
            self._scratch = table.new_empty(2 * count, features)
        return torch.index_select(table, 0, rows, out=self._scratch[:count]).view(batches, -1, features)
