"""Reading a network from a table of edges, or of prey and predators."""

import logging
from collections.abc import Iterable, Sequence

import numpy as np

from pdbn_jax.data.names import match_spellings, normalize_name
from pdbn_jax.data.network import SIGNS, Network
from pdbn_jax.errors import InputError, build_unknown_error, format_names
from pdbn_jax.io.readers.cells import Cells, parse_number, to_text
from pdbn_jax.io.readers.notes import format_row
from pdbn_jax.io.readers.sources import Source, load_table
from pdbn_jax.io.readers.spellings import merge_spellings

logger = logging.getLogger(__name__)

type Edges = dict[tuple[str, str], str]

_DASH_SIGNS = {"−": "-", "–": "-"}
_NUMERIC_SIGNS = {1.0: "+", -1.0: "-"}


def read_network(
    path: Source,
    *,
    species: Iterable[object] | None = None,
    labels: Sequence[str] | None = None,
    encoding: str | None = None,
) -> Network:
    """Read a table of `source,target,sign`, or of `prey,predator`. Other columns are ignored.

    Prey help their predators, and predators harm their prey. Two species that eat each other help each other,
    because an edge has one sign and each is the other's food. Cannibalism is excluded, with a logged warning.

    Args:
        path: a text file, a workbook or a DataFrame.
        species: the nodes, in order. By default those that the table names, sorted.
        labels: the kinds of edge, if they are not `+` and `-`.
        encoding: the encoding of a text file. By default UTF-8, UTF-16 or Windows-1252.
    """
    notes: list[str] = []
    table = load_table(path, ["source", "prey"], notes, encoding)
    for note in notes:
        logger.warning("%s: %s", table.source_name, note)
    known = None if species is None else [str(name) for name in species]
    labels = SIGNS if labels is None else tuple(labels)
    if table.has_columns(["source", "target", "sign"]):
        pairs = _parse_pairs(table.get_block(table.find_columns(["source", "target"])), known)
        edges = _parse_labels(pairs, table.get_cells(table.get_column("sign", "sign")), labels)
    elif table.has_columns(["prey", "predator"]):
        pairs = _parse_pairs(table.get_block(table.find_columns(["prey", "predator"])), known)
        edges = {(predator, prey): "-" for prey, predator in pairs} | dict.fromkeys(pairs, "+")
    else:
        raise table.build_error("needs the columns source, target and sign, or prey and predator.")
    if loops := sorted({source for source, target in pairs if source == target}):
        logger.warning("%s: left out the edge from a species to itself for %s.", table.source_name, format_names(loops))
    return Network.from_edges(
        [(source, target, label) for (source, target), label in edges.items() if source != target],
        sorted({name for pair in pairs for name in pair}) if known is None else known,
        labels,
    )


def _parse_pairs(cells: Cells, known: Sequence[str] | None) -> list[tuple[str, str]]:
    """Return each row's two species. Two spellings are one species, unless an edge joins them."""
    cells.reject(cells.is_blank, "names no species. Fill it in, or remove the row.")
    cells.reject_formula_errors()
    if known is None:
        row_indices = np.arange(len(cells.indices)).repeat(2)
        spellings = merge_spellings(cells.texts, cells.indices.ravel(), row_indices, normalize_name)
        names = [spellings.get(text, text) for text in cells.texts]
    else:
        known_by_text = {to_text(name): name for name in known}
        names = [known_by_text.get(text, text) for text in match_spellings(cells.texts, known_by_text)]
        for row, column in np.argwhere(~np.isin(names, known)[cells.indices]):
            error = build_unknown_error("species", cells.get_text(row, column), known)
            raise InputError(f"{cells.format_location(row, column)}: {error}")
    return [(names[source], names[target]) for source, target in cells.indices.tolist()]


def _parse_labels(pairs: Sequence[tuple[str, str]], cells: Cells, labels: Sequence[str]) -> Edges:
    values = [
        text if text in labels else _DASH_SIGNS.get(text) or _NUMERIC_SIGNS.get(parse_number(text), text)
        for text in cells.texts
    ]
    cells.reject([value not in labels for value in values], f"is not a known sign. Use one of {format_names(labels)}.")
    row_labels = [values[index] for index in cells.indices]
    first_rows: dict[tuple[str, str], int] = {}
    for row, (source, target) in enumerate(pairs):
        first_row = first_rows.setdefault((source, target), row)
        if source != target and row_labels[first_row] != row_labels[row]:
            location = format_row(cells.row_labels[first_row])
            raise cells.build_error(row, f'contradicts {location} on the edge from "{source}" to "{target}". Keep one.')
    return {pair: row_labels[row] for pair, row in first_rows.items()}
