"""The tiles that cover the parent sets, and how many of them a device processes at once."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from pdbn_jax.models.count.scan.kernel import MAX_TILE_RANK, TILE_SIZE
from pdbn_jax.models.count.scan.list_kernel import list_combinations
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.devices import Device

BLOCK_SIZE = 64  # targets per block
WIDE_BLOCK_SIZE = 16  # targets per block, if each has many candidates


class BatchSizes(NamedTuple):
    """The amount of work in one kernel launch."""

    targets: int
    tiles_per_step: int
    step_count: int
    fits_cache: bool  # whether one step fits in the CPU cache


def get_batch_sizes(
    device: Device, candidate_count: int, set_size: int = MAX_TILE_RANK, word_count: int = 1
) -> BatchSizes:
    """Size a step to fit a CPU's L2 cache, or to saturate a GPU as far as its memory allows."""
    tile_rank, is_cpu = min(set_size, MAX_TILE_RANK), device.platform == "cpu"
    fixed_count, tiles_per_axis = set_size - tile_rank, _count_tiles_per_axis(candidate_count)
    if is_cpu:
        target_count = BLOCK_SIZE if candidate_count <= 256 else WIDE_BLOCK_SIZE
        sets_per_step, max_steps = 1 << 16, 256
    else:
        # A tile's memory grows about fourfold with each fixed parent, and linearly in `word_count` above 8.
        memory_factor = 4**fixed_count * round_up_size(-(-word_count // 8), bits=1)
        target_count, sets_per_step, max_steps = BLOCK_SIZE, max(1 << 17, (1 << 25) // memory_factor), 32
    # A launch needs no capacity beyond the number of tiles in one block.
    tiles_per_target = math.comb(tiles_per_axis + tile_rank - 1, tile_rank)
    max_tiles = target_count * tiles_per_target * (tiles_per_axis * TILE_SIZE) ** fixed_count
    tiles_per_step = min(sets_per_step // TILE_SIZE**tile_rank, max_tiles)
    return BatchSizes(target_count, tiles_per_step, min(max_steps, -(-max_tiles // tiles_per_step)), fits_cache=is_cpu)


def _count_tiles_per_axis(candidate_count: int) -> int:
    """The count is rounded up, so that similar surveys share an executable."""
    return round_up_size(max(1, -(-candidate_count // TILE_SIZE)), bits=2)


def round_up_candidate_count(candidate_count: int) -> int:
    """Return the list kernel's padded number of candidates, which similar surveys share."""
    return round_up_size(candidate_count, bits=2)


def pad_to_tiles(array: np.ndarray, padded_target_count: int, fill_value: int) -> np.ndarray:
    """Pad an array of shape (targets, candidates, …), and reshape it to (padded_target_count, tiles, …, TILE_SIZE)."""
    target_count, candidate_count, *trailing_shape = array.shape
    shape = padded_target_count, TILE_SIZE * _count_tiles_per_axis(candidate_count), *trailing_shape
    padded = np.full(shape, fill_value, array.dtype)
    padded[:target_count, :candidate_count] = array
    return np.ascontiguousarray(np.moveaxis(padded.reshape(padded_target_count, -1, TILE_SIZE, *trailing_shape), 2, -1))


def generate_tile_starts(
    candidate_count: int, set_size: int, batch_size: int
) -> Iterator[Int[np.ndarray, "tiles set_size"]]:
    """Yield batches of tiles that together contain every set once. A tile is given by each parent's first candidate."""
    tile_rank = min(set_size, MAX_TILE_RANK)
    tile_starts = (
        fixed + tiled
        for fixed in itertools.combinations(range(candidate_count - tile_rank), set_size - tile_rank)
        for tiled in itertools.combinations_with_replacement(
            range((fixed[-1] + 1) // TILE_SIZE * TILE_SIZE if fixed else 0, candidate_count, TILE_SIZE), tile_rank
        )
    )
    while batch := list(itertools.islice(tile_starts, batch_size)):
        yield np.array(batch, np.int32)


def expand_runs(
    tile_starts: Int[np.ndarray, "runs set_size"], run_indices: Int[np.ndarray, " runs"], candidate_count: int
) -> tuple[Int[np.ndarray, " sets"], Int[np.ndarray, "sets set_size"]]:
    """List the valid sets of some runs, each given by its tile and its index in that tile.

    Returns:
        For each set, the position of its run in the arguments, and its parents' candidate indices.
    """
    set_size = tile_starts.shape[1]
    if candidate_count <= TILE_SIZE:
        sets = list_combinations(round_up_candidate_count(candidate_count), set_size)[run_indices, None]
    else:
        tile_rank, sets = min(set_size, MAX_TILE_RANK), np.repeat(tile_starts[:, None], TILE_SIZE, axis=1)
        offsets = np.unravel_index(run_indices, (TILE_SIZE,) * (tile_rank - 1))
        sets[..., -tile_rank] += np.arange(TILE_SIZE)
        sets[..., 1 - tile_rank :] += np.stack(offsets, axis=1)[:, None]
    is_valid = (np.diff(sets) > 0).all(-1) & (sets[..., -1] < candidate_count)
    return np.nonzero(is_valid)[0], sets[is_valid]
