"""How each label looks, in every picture. The colours are Okabe and Ito's, which suit colour-blind readers."""

from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple


class Look(NamedTuple):
    """A label's name in a legend, its colour, and its arrowhead in Cytoscape.js, matplotlib and Graphviz."""

    name: str
    colour: str
    cytoscape: str
    matplotlib: str
    graphviz: str


SIGN_LOOKS = {
    "+": Look("helps", "#0072B2", "triangle", "-|>", "normal"),
    "-": Look("harms", "#D55E00", "tee", "|-|,widthA=0,widthB=0.3", "tee"),
}
OTHER_LOOKS = (
    Look("", "#009E73", "chevron", "->", "vee"),
    Look("", "#CC79A7", "square", "-[,widthB=0.3,lengthB=0.25", "box"),
    Look("", "#000000", "diamond", "-|>,head_length=0.9,head_width=0.15", "diamond"),
    Look("", "#E69F00", "circle", "-|>,head_length=0.2,head_width=0.35", "dot"),
    Look("", "#56B4E9", "triangle-tee", "->,head_length=0.9,head_width=0.4", "inv"),
)
INK, UNOBSERVED = "#1f2933", "#f0d9a8"


def looks(labels: Sequence[str]) -> dict[str, Look]:
    others = cycle(OTHER_LOOKS)
    return {label: SIGN_LOOKS.get(label) or next(others)._replace(name=label) for label in labels}
