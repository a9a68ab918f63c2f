"""What an expert knows of a network before seeing the survey."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pdbn_jax.errors import InputError, check_integer, check_number

type Edge = tuple[str, str, str]


@dataclass(frozen=True)
class Knowledge:
    """Constraints on the network. Edges are (source, target, label), by name.

    Attributes:
        required, forbidden: edges that must be there, and that must not.
        basal: species with no + parent.
        levels: trophic levels, by species. A + edge between two species that have one must rise.
        max_edges: the most edges in the whole network.
        acyclic: no cycle among the + edges.
        reciprocal: a species may harm another only if that one helps it.
    """

    required: Sequence[Edge] = ()
    forbidden: Sequence[Edge] = ()
    basal: Sequence[str] = ()
    levels: Mapping[str, float] = field(default_factory=dict)
    max_edges: int | None = None
    acyclic: bool = False
    reciprocal: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.levels, Mapping | None):
            raise InputError(f"levels is {self.levels!r}. Give each species' name with its trophic level.")
        for name, level in (self.levels or {}).items():
            check_number(f'The level of "{name}"', level)
        if self.max_edges is not None:
            check_integer("max_edges", self.max_edges)
        for flag in ("acyclic", "reciprocal"):
            if getattr(self, flag) not in (True, False, None):
                raise InputError(f"{flag} is {getattr(self, flag)!r}. Give true or false.")
        tidy = {
            "required": _edges("required", self.required),
            "forbidden": _edges("forbidden", self.forbidden),
            "basal": tuple(map(str, _several("basal", [self.basal] if isinstance(self.basal, str) else self.basal))),
            "levels": {str(name): float(level) for name, level in (self.levels or {}).items()},
        }
        for name, value in tidy.items():
            object.__setattr__(self, name, value)


def _several(name: str, items: object) -> list:
    if items is None:
        return []
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise InputError(f"{name} is {items!r}. Give a list.")
    return list(items)


def _edges(name: str, edges: object) -> tuple[Edge, ...]:
    found: list[Edge] = []
    for edge in _several(name, edges):
        parts = list(edge) if isinstance(edge, Iterable) and not isinstance(edge, str | Mapping) else []
        if len(parts) != 3:
            raise InputError(f'{name} holds {edge!r}. Give a list of edges, each like ["source", "target", "+"].')
        found.append((str(parts[0]), str(parts[1]), str(parts[2])))
    return tuple(dict.fromkeys(found))
