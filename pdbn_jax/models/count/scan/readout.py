"""Lazy transfer of the kernel's results to the host. On a GPU, copying all of them takes longer than the scan."""

import operator
from dataclasses import dataclass
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from pdbn_jax.runtime.context import Runtime

MAX_FULL_COPY_BYTES = 1 << 25  # enough for a CPU's results, which need no transfer
GATHER_SIZES = (1 << 9, 1 << 12, 1 << 15)  # rows per gather; few sizes, so few compilations


@dataclass(frozen=True, eq=False)
class DeviceResults:
    """One row for each of `item_count` work items, then padding, on the device that computed them."""

    array: Array
    item_count: int
    runtime: Runtime

    def compute_maxima(self) -> Int[np.ndarray, " items"]:
        """Return the maximum of each work item's row."""
        if self.array.nbytes <= MAX_FULL_COPY_BYTES:
            return self._copy_to_host().max(1)
        maxima = self.runtime.run_kernel("transfer", jnp.max, self.array, device=self.array.device, axis=1)
        return maxima[: self.item_count]

    def __getitem__(self, indices: Int[np.ndarray, " selected"]) -> np.ndarray:
        """Return the rows at `indices`, which are distinct."""
        if self.array.nbytes <= MAX_FULL_COPY_BYTES:
            return self._copy_to_host()[indices]
        gather_size = next((size for size in GATHER_SIZES if len(indices) <= size < len(self.array)), len(self.array))
        padded = np.resize(indices, gather_size)
        rows = self.runtime.run_kernel("transfer", operator.getitem, self.array, padded, device=self.array.device)
        return rows[: len(indices)]

    def _copy_to_host(self) -> np.ndarray:
        with self.runtime.timer.measure("transfer"):
            return np.asarray(self.array)[: self.item_count]


@dataclass(frozen=True, eq=False)
class RunBounds:
    """An upper bound on the scores in every run, for some tiles and some rows of a block."""

    rows: Int[np.ndarray, " rows"]
    tile_starts: Int[np.ndarray, "tiles set_size"]
    results: DeviceResults

    @cached_property
    def tile_maxima(self) -> Int[np.ndarray, "rows tiles"]:
        return self.results.compute_maxima().reshape(len(self.rows), -1)

    @cached_property
    def row_maxima(self) -> Int[np.ndarray, " rows"]:
        return self.tile_maxima.max(1)

    def find_kth_largest(self, top_k: float) -> Int[np.ndarray, " rows"]:
        """Return each row's `top_k`-th largest bound, or its maximum if it has at most `top_k` runs."""
        row_count, tile_count = self.tile_maxima.shape
        if not 1 < top_k < tile_count * self.results.array.shape[1]:
            return self.row_maxima
        # The top k runs lie within the top k tiles.
        k = int(top_k)
        top_tile_count = min(k, tile_count)
        top_tiles = np.argpartition(self.tile_maxima, -top_tile_count)[:, -top_tile_count:]
        item_indices = top_tiles + tile_count * np.arange(row_count)[:, None]
        return np.partition(self.results[item_indices.ravel()].reshape(row_count, -1), -k)[:, -k]

    def select_runs(self, lower: Int[np.ndarray, " rows"], upper: Int[np.ndarray, " rows"]) -> tuple[np.ndarray, ...]:
        """Select the runs whose bound is in [`lower`, `upper`].

        Returns:
            For each run, its index in `rows`, its tile's start, its index in that tile, and its bound.
        """
        row_indices, tile_indices = np.nonzero(self.tile_maxima >= lower[:, None])
        bounds = self.results[row_indices * len(self.tile_starts) + tile_indices]
        items, run_indices = np.nonzero((lower[row_indices, None] <= bounds) & (bounds <= upper[row_indices, None]))
        return row_indices[items], self.tile_starts[tile_indices[items]], run_indices, bounds[items, run_indices]
