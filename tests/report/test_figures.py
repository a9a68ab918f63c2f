"""Figures and exports agree with the table of edges."""

import re
from xml.etree import ElementTree

import networkx
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.io.writers import unescape_formula
from pdbn_jax.report.style import SIGN_LOOKS


def signed(edges):
    return {(source, target): sign for source, target, sign, _ in edges.itertuples(index=False)}


@pytest.mark.parametrize("least", [None, 0.05])
def test_a_sign_is_the_same_everywhere(fit, tmp_path, least):
    table = fit.edges(least)
    assert set(table["sign"]) == {"+", "-"}
    for suffix in ("graphml", "dot", "csv"):
        fit.export(tmp_path / f"web.{suffix}", min_probability=least)

    for graph in (fit.to_networkx(least), networkx.read_graphml(tmp_path / "web.graphml")):
        assert tuple(graph) == fit.survey.species
        assert networkx.get_edge_attributes(graph, "sign") == signed(table)
        assert [graph.edges[pair]["probability"] for pair in signed(table)] == list(table["probability"])

    name = r'"((?:[^"\\]|\\.)*)"'
    lines = re.findall(rf"{name} -> {name} \[sign={name}", (tmp_path / "web.dot").read_text("utf-8"))
    assert {tuple(re.sub(r"\\(.)", r"\1", end) for end in ends): sign for *ends, sign in lines} == signed(table)

    matrix = pd.read_csv(tmp_path / "web.csv", index_col=0, keep_default_na=False)
    matrix = matrix.rename(index=unescape_formula, columns=unescape_formula)
    assert matrix.stack()[lambda cells: cells != 0].map({1: "+", -1: "-"}).to_dict() == signed(table)

    ax = fit.plot(min_probability=least, ax=Figure().subplots())
    signs = {look.colour.lower(): sign for sign, look in SIGN_LOOKS.items()}

    def nearest(point):
        return min(ax.texts, key=lambda text: np.hypot(*np.subtract(text.get_position(), point))).get_text()

    arrows = {tuple(map(nearest, arrow._posA_posB)): signs[to_hex(arrow.get_edgecolor())] for arrow in ax.patches}
    assert arrows == signed(table)


@pytest.mark.parametrize("figure", ["network", "matrix", "raster"])
def test_names_stay_text(fit, tmp_path, figure):
    fit.export(tmp_path / "figure.svg", figure=figure)
    assert r"$\frac$" in ElementTree.parse(tmp_path / "figure.svg").getroot().itertext()


@pytest.mark.parametrize(
    ("case", "figure"),
    [
        ("plain", "parameters"),
        ("plain", "convergence"),
        ("no edges", "network"),
        ("stopped", "network"),
        ("three labels", "network"),
        ("three labels", "matrix"),
        ("1,000 species", "network"),
    ],
)
def test_every_figure_prints(variant, tmp_path, case, figure):
    variant[case]().export(tmp_path / "figure.pdf", figure=figure)
    assert (tmp_path / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_plot_opens_one_figure_and_none_if_refused(variant):
    fit, before = variant["stopped"](), pyplot.get_fignums()
    with pytest.raises(pdbn.InputError, match="stopped"):
        fit.plot("matrix")
    pyplot.close(fit.plot().figure)
    assert pyplot.get_fignums() == before


def test_other_labels_are_numbered_in_the_matrix():
    network = pdbn.Network.from_edges([("a", "b", "z"), ("b", "a", "+")], labels=("+", "y", "z"))
    assert network.adjacency().to_numpy().tolist() == [[0, 3], [1, 0]]


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--out network.PDF --min-probability 0.5", 0, ""),
        ("--out edges.csv", 2, "overwritten"),
        ("--out network.docx", 2, ".graphml"),
        ("--out raster.dot --figure raster", 2, ".pdf"),
        ("--out network.svg --min-probability 2", 2, "0 to 1"),
        ("--out raster.svg --figure raster --min-probability 0.5", 2, "applies to the network"),
    ],
)
def test_the_command_leaves_the_result_alone(fit, tmp_path, monkeypatch, capsys, options, status, words):
    fit.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run(["plot", ".", *options.split()]) == status
    assert words in capsys.readouterr().err
    assert all(path.read_bytes() == content for path, content in before.items())
    assert len(list(tmp_path.iterdir())) == len(before) + (status == 0)
