"""What report.html says, and what it costs."""

import html
import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace

import pdbn_jax as pdbn
from pdbn_jax.cli import run
from pdbn_jax.models.field.model import FIELD
from pdbn_jax.report.page import render_page
from pdbn_jax.report.summary import summary


def command_in(directory):
    return html.unescape(re.search('id="command">(.*?)</pre>', (directory / "report.html").read_text("utf-8"), re.S)[1])


def test_the_finding_comes_first_with_its_cautions(fit):
    noted = replace(fit, notes=("Fit <note>.",), survey=replace(fit.survey, notes=("Survey note.",)))
    header = re.search("<header>(.*)</header>", render_page(noted), re.S)[1]
    for words in (f"{len(fit.network)} edges", "not proof of feeding", "false ones", "Fit &lt;note&gt;", "Survey note"):
        assert words in header
    assert "false ones" not in render_page(replace(fit, model="field", definition=FIELD))


def test_names_are_never_markup(fit):
    for text in (render_page(fit), fit._repr_html_()):
        assert "<b id=x>" not in text
        assert "<!--" not in text
        assert "&lt;b id=x&gt;" in text


def test_the_embedded_json_preserves_names_and_contains_no_tags(fit):
    embedded_json = re.search('type="application/json">(.*?)</script>', render_page(fit), re.S)[1]
    assert "<" not in embedded_json
    assert tuple(json.loads(embedded_json)["species"]) == fit.survey.species


def test_user_text_is_escaped_once_and_not_evaluated(fit):
    text = "<u>{{ 6 * 7 }} & more"
    edited_fit = replace(
        fit,
        model=text,
        definition=None,
        notes=(text,),
        parameters={text: 0.5},
        command=text,
        survey=replace(fit.survey, notes=(text,)),
    )
    for rendered, expected_count in [(render_page(edited_fit), 5), (edited_fit._repr_html_(), 3)]:
        assert "<u>" not in rendered
        assert rendered.count(html.escape(text)) == expected_count


def test_the_notebook_view_truncates_the_edge_table(variant):
    assert "edges() has the other 1,990." in variant["1,000 species"]()._repr_html_()
    without_edges = variant["no edges"]()._repr_html_()
    assert "<th>source</th>" not in without_edges
    assert "edges() has" not in without_edges


def test_the_page_of_a_huge_result_is_small_and_says_what_it_leaves_out(variant):
    text = render_page(variant["10,000 species"]())
    assert len(text) < 1_000_000
    assert "5,000 of the 20,000 edges" in text
    assert "100 of 10,000 species" in text


def test_the_field_models_background_is_folded_away(fit):
    field = replace(
        fit, model="field", definition=FIELD, parameters={"beta": 1.5, "effect of depth": 0.2, "site_sd": 0.5}
    )
    assert "effect of depth" in summary(field)
    assert "site_sd" not in summary(field)
    assert re.search("<details>.*site_sd.*</details>", render_page(field), re.S)


def test_the_python_call_reproduces_the_fit(fit, tmp_path, monkeypatch):
    fit.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(command_in(tmp_path), names := {})
    assert (names["fit"].network, names["fit"].options) == (fit.network, fit.options)


def test_the_command_line_records_its_words(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pdbn.write_survey(fit.survey, "Ann's <survey>.csv")
    words = ["learn", "Ann's <survey>.csv", "--out", "my results", "--model", "foodweb", "--restarts", "1"]
    assert run(words) == 0
    assert shlex.split(command_in(tmp_path / "my results")) == ["pdbn", *words]
    assert pdbn.load("my results").command == command_in(tmp_path / "my results")


def test_saving_imports_no_plotting_library(fit, tmp_path):
    fit.save(tmp_path)
    script = "import sys, pdbn_jax; pdbn_jax.load('.').save('again'); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, check=True, timeout=120)
    assert not {"matplotlib", "networkx", "scipy"} & set(done.stdout.decode().split())
