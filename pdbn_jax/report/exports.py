"""A network as a file for other programs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from pdbn_jax.data.network import Network
from pdbn_jax.io.atomic_write import stage_file
from pdbn_jax.io.writers import write_table
from pdbn_jax.report.escaping import escape_identifiers
from pdbn_jax.report.style import looks

PICTURE_SUFFIXES = (".pdf", ".svg", ".png")


def write_graphml(network: Network, probability: np.ndarray | None, path: Path) -> None:
    import networkx

    with stage_file(path) as staging_path:
        networkx.write_graphml(_escape_names(network).to_networkx(probability), staging_path, named_key_ids=True)


def write_dot(network: Network, probability: np.ndarray | None, path: Path) -> None:
    network = _escape_names(network)
    styles = looks(network.labels)
    # Graphviz does not display an identifier that starts with "%", and it decodes HTML entities in a label.
    lines = [f"  {_quote_value(name)} [label={_quote_value(name.replace('&', '&amp;'))}];" for name in network.species]
    for source, target, values in network.to_networkx(probability).edges(data=True):
        style = styles[values["sign"]]
        attributes = values | {"color": style.colour, "arrowhead": style.graphviz}
        attribute_list = ", ".join(f"{name}={_quote_value(value)}" for name, value in attributes.items())
        lines.append(f"  {_quote_value(source)} -> {_quote_value(target)} [{attribute_list}];")
    with stage_file(path) as staging_path:
        staging_path.write_text("\n".join(["digraph network {", *lines, "}\n"]), "utf-8")


def write_adjacency(network: Network, probability: np.ndarray | None, path: Path) -> None:
    """The matrix holds signs alone, so `probability` is not used."""
    matrix = network.adjacency()
    matrix.insert(0, "", list(network.species), allow_duplicates=True)
    with stage_file(path) as staging_path:
        write_table(matrix, staging_path)


def _escape_names(network: Network) -> Network:
    return Network(escape_identifiers(network.species), network.links, escape_identifiers(network.labels))


def _quote_value(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


WRITERS: dict[str, Callable[[Network, np.ndarray | None, Path], None]] = {
    ".graphml": write_graphml,
    ".dot": write_dot,
    ".gv": write_dot,
    ".csv": write_adjacency,
}
