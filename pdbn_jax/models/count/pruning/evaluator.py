"""The kernel's operands for a block of targets, and its launches."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from pdbn_jax.models.count.entry_index import EntryIndex
from pdbn_jax.models.count.pruning.covering import PARTNER_CHUNK_SIZE, filter_by_cover
from pdbn_jax.models.count.pruning.kernel import NodeBounds, Nodes, Operands, bound_nodes
from pdbn_jax.models.count.pruning.majorants import NodeTypes, build_node_types
from pdbn_jax.models.count.scan.bitset import PackedTransitions
from pdbn_jax.models.count.scan.readout import DeviceResults
from pdbn_jax.runtime.compilation import round_up_size
from pdbn_jax.runtime.context import Runtime
from pdbn_jax.runtime.devices import Device
from pdbn_jax.search.edge_costs import EdgeCosts

BLOCK_SIZE = 32  # targets
MIN_LOG_PROBABILITY = -1e6  # the kernel rounds finite entries up to this, since larger terms cancel inexactly
CPU_BATCH_ELEMENTS = 1 << 18  # nodes × candidates in one launch
CPU_STEP_ELEMENTS = 1 << 12  # and in one step of its loop, which stays in the L2 cache
GPU_BATCH_ELEMENTS = 1 << 22


@dataclass(frozen=True, eq=False)
class TypeTables:
    """The node types of one search. A type's identifier is its index in `entries.cells`.

    Leaves have one parent remaining. They have more classes than other nodes and no slopes to choose, so they have a
    table and an executable of their own.
    """

    entries: EntryIndex
    table: Float[np.ndarray, " entries"]

    @cached_property
    def is_clipped(self) -> Bool[np.ndarray, " entries"]:
        return (self.table < MIN_LOG_PROBABILITY) & (self.table > -np.inf)

    @cached_property
    def remaining(self) -> Int[np.ndarray, "types labels"]:
        return self.entries.cells[:, 1] - self.entries.cells[:, 0]

    @cached_property
    def sizes(self) -> Int[np.ndarray, " types"]:
        return self.entries.cells[:, 1].sum(1)

    @cached_property
    def children(self) -> Int[np.ndarray, "types labels"]:
        """The type after one more parent of each label. It is meaningless where none remains."""
        used, totals = self.entries.cells[:, None].transpose(2, 0, 1, 3)
        return self.entries.cell_of(used + np.eye(self.entries.labels, dtype=int), totals)

    @cached_property
    def by_kind(self) -> dict[bool, tuple[Int[np.ndarray, " types"], NodeTypes]]:
        """By whether the nodes are leaves: each type's index in the kernel's table, and that table."""
        counts, table = self.remaining.sum(1), np.where(self.is_clipped, MIN_LOG_PROBABILITY, self.table)
        masks = {True: counts == 1, False: counts > 1}
        return {
            is_leaf: (mask.cumsum() - 1, build_node_types(self.entries, table, np.flatnonzero(mask).tolist()))
            for is_leaf, mask in masks.items()
        }


class Evaluation(NamedTuple):
    """`NodeBounds` for a batch, with the gains still on the device."""

    bound: Float[np.ndarray, " nodes"]
    constant: Float[np.ndarray, " nodes"]
    error: Float[np.ndarray, " nodes"]
    curvatures: Float[np.ndarray, "nodes labels"]
    cover_masks: UInt64[np.ndarray, "nodes labels words"]
    gains: DeviceResults


class NodeEvaluator:
    """Bounds batches of nodes of at most BLOCK_SIZE targets.

    Attributes:
        costs: each edge's cost by target, label and candidate. It is infinite for the target itself and for padding.
        batch_size: the maximum number of nodes in a call of `evaluate_nodes`.
    """

    def __init__(
        self,
        packed: PackedTransitions,
        types: TypeTables,
        costs: EdgeCosts,
        targets: Int[np.ndarray, " targets"],
        runtime: Runtime,
        device: Device,
    ) -> None:
        self.types, self.runtime, self.device = types, runtime, device
        species_count = packed.species_count
        self.candidate_count = PARTNER_CHUNK_SIZE * round_up_size(species_count // PARTNER_CHUNK_SIZE + 1, bits=4)
        self.costs = np.full((BLOCK_SIZE, costs.label_count, self.candidate_count), np.inf)
        self.costs[: len(targets), :, :species_count] = costs.get_candidate_costs(
            targets, np.arange(species_count)[None]
        )
        self.costs[np.arange(len(targets)), :, targets] = np.inf
        self.max_cost = abs(self.costs[np.isfinite(self.costs)]).max(initial=0)
        present = np.pad(packed.present, ((0, 0), (0, self.candidate_count - species_count)))
        states = packed.responsive_states[..., np.resize(targets, BLOCK_SIZE)].transpose(2, 0, 1)
        self.operands = Operands(*runtime.copy_to_device((present, states, self.costs), device))
        self.tables = {is_leaf: runtime.copy_to_device(table, device) for is_leaf, (_, table) in types.by_kind.items()}
        word_ends = [*packed.context_starts.tolist(), len(present)]
        self.context_words = tuple(itertools.starmap(range, itertools.pairwise(word_ends)))
        width = round_up_size(self.candidate_count, bits=1)
        if device.platform == "cpu":
            self.lane_count = int(np.clip(CPU_STEP_ELEMENTS // width, 1, 16))
            self.batch_size = int(np.clip(CPU_BATCH_ELEMENTS // width, 32, 1024))
        else:
            self.lane_count = 256
            self.batch_size = int(np.clip(GPU_BATCH_ELEMENTS // width, 256, 8192))

    def evaluate_nodes(self, nodes: Nodes, is_leaf: bool) -> Evaluation:
        count, (type_indices, table) = len(nodes.row), self.types.by_kind[is_leaf]
        batch = self._pad_batch(nodes._replace(node_type=type_indices[nodes.node_type]), self.lane_count)
        arrays = self.operands, self.tables[is_leaf], *batch
        static = {"context_words": self.context_words, "max_remaining": int(table.remaining.sum(1).max())}
        bounds: NodeBounds = self.runtime.launch_kernel("scan", bound_nodes, *arrays, device=self.device, **static)
        with self.runtime.timer.measure("transfer"):
            summaries = [array[:count] for array in jax.device_get(bounds[:-1])]
        return Evaluation._make([*summaries, DeviceResults(bounds.gains, count, self.runtime)])

    def filter_by_cover(
        self, masks: UInt64[np.ndarray, "nodes words"], is_allowed: Bool[np.ndarray, "nodes candidates"]
    ) -> Bool[np.ndarray, "nodes candidates"]:
        batch = self._pad_batch((masks, is_allowed), max(1, self.lane_count // 16))
        return self.runtime.run_kernel("scan", filter_by_cover, self.operands.present, *batch, device=self.device)[
            : len(masks)
        ]

    def _pad_batch(self, arrays: Any, lane_count: int) -> tuple[Any, np.int32]:
        """Return `arrays` with the leading axes (steps, lanes), and the number of steps in use."""
        count = len(arrays[0])

        def pad_array(array: np.ndarray) -> np.ndarray:
            padded = np.zeros((self.batch_size, *array.shape[1:]), array.dtype)
            padded[:count] = array
            return padded.reshape(-1, lane_count, *array.shape[1:])

        return jax.tree.map(pad_array, arrays), np.int32(-(-count // lane_count))
