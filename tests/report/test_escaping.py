"""Every export opens and displays names with control characters, a leading "%" or CJK."""

import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

import pdbn_jax as pdbn
from pdbn_jax.report import fonts

NAMES = ("% cover", "%1", "a\x0bb", r"a\x0bb", "nul\0", "海藻", "R&amp;D")
DISPLAYED_NAMES = ("% cover", "%1", r"a\x0bb_", r"a\x0bb", r"nul\x00", "海藻", "R&amp;D")


@pytest.fixture
def renamed_fit(fit):
    network = pdbn.Network.from_signs(np.eye(len(NAMES), k=1), NAMES)
    probabilities = replace(fit.probabilities, species=NAMES)
    return replace(fit, survey=replace(fit.survey, species=NAMES), network=network, probabilities=probabilities)


@pytest.fixture
def install_fonts(monkeypatch):
    """Return a function that sets the paths of the system's fonts."""
    fonts._find_fallback_fonts.cache_clear()
    yield lambda *paths: monkeypatch.setattr(font_manager, "findSystemFonts", lambda: paths)
    fonts._find_fallback_fonts.cache_clear()


def read_svg_texts(content):
    return {element.text for element in ElementTree.fromstring(content).findall(".//{*}text")}


def test_graphml_has_a_distinct_node_for_each_name(renamed_fit, tmp_path):
    renamed_fit.export(tmp_path / "network.graphml")
    assert tuple(networkx.read_graphml(tmp_path / "network.graphml")) == DISPLAYED_NAMES


def test_dot_labels_every_node(renamed_fit, tmp_path):
    renamed_fit.export(tmp_path / "network.dot")
    assert '"% cover" [label="% cover"]' in (tmp_path / "network.dot").read_text("utf-8")
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    content = subprocess.check_output(["dot", "-Tsvg", tmp_path / "network.dot"])
    assert read_svg_texts(content) == set(DISPLAYED_NAMES)


@pytest.mark.parametrize("figure", ["network", "raster"])
def test_svg_contains_the_names_without_a_cjk_font(renamed_fit, tmp_path, install_fonts, figure):
    install_fonts()
    renamed_fit.export(tmp_path / "figure.svg", figure=figure)
    assert read_svg_texts((tmp_path / "figure.svg").read_bytes()) >= set(DISPLAYED_NAMES) - {r"a\x0bb_"}


def test_a_character_that_no_font_has_is_escaped(renamed_fit, install_fonts, caplog):
    install_fonts()
    assert r"\u6d77\u85fb" in [text.get_text() for text in renamed_fit.plot(ax=Figure().subplots()).texts]
    assert "No installed font" in caplog.text


def test_an_installed_font_supplies_the_missing_glyphs(install_fonts, tmp_path):
    install_fonts(str(font_manager.findfont("STIXGeneral")))  # bundled with matplotlib, and has this hiragana
    ax = Figure().subplots()
    ax.set_yticks([0], ["の"])
    fonts.make_text_legible(ax)
    ax.figure.savefig(tmp_path / "figure.pdf")  # a missing glyph warns, which fails the test
    assert ax.get_yticklabels()[0].get_text() == "の"
    assert b"STIXGeneral" in (tmp_path / "figure.pdf").read_bytes()
