"""The open nodes of a depth-first search."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float, Int


@dataclass(frozen=True, eq=False)
class NodeBatch:
    """Each node stands for the sets that complete its prefix with allowed candidates.

    Attributes:
        root: the index of its root, which fixes the target and the total number of parents per label.
        prefix_cost: the total cost of the prefix's edges.
        bound: an upper bound on its sets, inherited from its parent node.
        width: the maximum number of children to split off before the rest is bounded again.
        is_filtered: whether the covering filter has run since it last branched.
    """

    root: Int[np.ndarray, " nodes"]
    node_type: Int[np.ndarray, " nodes"]
    prefix: Int[np.ndarray, "nodes slots"]
    prefix_labels: Int[np.ndarray, "nodes slots"]
    prefix_cost: Float[np.ndarray, " nodes"]
    is_allowed: Bool[np.ndarray, "nodes labels candidates"]
    bound: Float[np.ndarray, " nodes"]
    width: Int[np.ndarray, " nodes"]
    is_filtered: Bool[np.ndarray, " nodes"]

    @classmethod
    def concatenate(cls, batches: list[Self]) -> Self:
        return cls(*(np.concatenate([getattr(batch, name) for batch in batches]) for name in _FIELD_NAMES))

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(*(getattr(self, name)[rows] for name in _FIELD_NAMES))

    def __len__(self) -> int:
        return len(self.root)


_FIELD_NAMES = tuple(field.name for field in fields(NodeBatch))


class NodeStack:
    """A LIFO stack. Its size is at most depth × batch size × maximum width, whatever the size of the tree."""

    def __init__(self) -> None:
        self.batches: list[NodeBatch] = []
        self.node_count = 0

    def push(self, nodes: NodeBatch) -> None:
        if len(nodes):
            self.batches.append(nodes)
            self.node_count += len(nodes)

    def pop(self, max_count: int) -> NodeBatch:
        """Remove and return the last `max_count` nodes, or all if there are fewer."""
        popped, missing_count = [], min(max_count, self.node_count)
        self.node_count -= missing_count
        while missing_count:
            nodes = self.batches.pop()
            if len(nodes) > missing_count:
                self.batches.append(nodes[:-missing_count])
                nodes = nodes[-missing_count:]
            popped.append(nodes)
            missing_count -= len(nodes)
        return popped[0] if len(popped) == 1 else NodeBatch.concatenate(popped[::-1])
