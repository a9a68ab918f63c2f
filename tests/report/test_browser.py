"""report.html in headless Chromium, used as a reader would."""

import os
import shutil
from dataclasses import replace

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys

from pdbn_jax.report.page import render_page

CHROMIUM, DRIVER = shutil.which("chromium") or shutil.which("chromium-browser"), shutil.which("chromedriver")
FLAGS = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
VERBS = {"+": "helps", "-": "harms"}
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs Chromium and its driver")


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    options.set_capability("goog:loggingPrefs", {"browser": "SEVERE"})
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in [*FLAGS.split(), "disable-dev-shm-usage", "window-size=1200,1400", *["no-sandbox"] * root]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        driver.set_page_load_timeout(60)
        yield driver


@pytest.fixture
def show(browser, tmp_path):
    def opened(fit, **options):
        (tmp_path / "report.html").write_text(render_page(fit, **options), "utf-8")
        browser.get((tmp_path / "report.html").as_uri())
        return lambda selector: browser.find_element("css selector", selector)

    yield opened
    assert browser.get_log("browser") == []


def listed(browser):
    script = "return [...byId('edges').tBodies[0].rows].map((row) => [...row.cells].map((cell) => cell.textContent))"
    return [(source, effect.split()[-1], target) for source, effect, target, *_ in browser.execute_script(script)]


def drawn(browser):
    script = """return graph.edges().not('.hidden').not('.faded').map(
        (edge) => [edge.source().data('name'), edge.style('target-arrow-shape'), edge.target().data('name')])"""
    verbs = {"triangle": "helps", "tee": "harms"}
    return {(source, verbs[head], target) for source, head, target in browser.execute_script(script)}


def expected(edges):
    return {(source, VERBS[sign], target) for source, target, sign, _ in edges.itertuples(index=False)}


def test_a_click_shows_a_species_neighbours(browser, show, fit):
    find, edges = show(fit), fit.edges()
    assert drawn(browser) == set(listed(browser)) == expected(edges)
    assert not browser.find_elements("id", "x")
    name, stage = fit.survey.species[1], find("#network")
    browser.execute_script("arguments[0].scrollIntoView()", stage)
    at = browser.execute_script("return graph.getElementById('n1').renderedPosition()")
    offset = at["x"] - stage.size["width"] / 2, at["y"] - stage.size["height"] / 2
    ActionChains(browser).move_to_element_with_offset(stage, *offset).click().perform()
    assert find("#neighbours b").text == name
    assert drawn(browser) == set(listed(browser)) == expected(edges.query("source == @name or target == @name"))


def test_the_slider_hides_unlikely_edges(browser, show, variant):
    fit = variant["plain"]()
    find = show(fit)
    find("#slider").send_keys(Keys.END, *[Keys.LEFT] * 5)
    assert find("#least").text == "0.95"
    assert drawn(browser) == set(listed(browser)) == expected(fit.edges(0.95)) != expected(fit.edges())
    find("#slider").send_keys(Keys.HOME, *[Keys.RIGHT] * 5)
    find("#others").click()
    assert drawn(browser) == expected(fit.edges(0.05)) | expected(fit.edges().query("probability >= 0.05"))


def test_search_and_sorting_among_a_thousand_species(browser, show, variant):
    fit = variant["1,000 species"]()
    find, edges = show(fit), fit.edges()
    assert "150 edges drawn of 2,000" in find("#drawn").text
    find("#edges th button").click()
    assert [row[0] for row in listed(browser)] == sorted(edges["source"])[:200]
    name = edges["target"].iloc[-1]
    find("#search").send_keys(name)
    assert drawn(browser) == set(listed(browser)) == expected(edges.query("source == @name or target == @name"))


@pytest.mark.parametrize(
    ("case", "words"), [("no edges", "no edges to show"), ("stopped", "time limit"), ("three labels", "<i>shelters")]
)
def test_unusual_results_stay_usable(browser, show, variant, case, words):
    fit = variant[case]()
    find = show(fit, include_sites=True)
    find("#site option:last-child").click()
    assert words in find("body").text
    assert "nan" not in find("body").text.lower()
    assert len(listed(browser)) == len(fit.network)


def test_site_records_are_displayed_only_on_request(show, fit):
    find = show(fit)
    assert (find("#raster").is_displayed(), find("#site").is_displayed()) == (True, False)
    single_site_fit = replace(fit, survey=fit.survey.at_sites([0]))
    assert not show(single_site_fit)("#raster").is_displayed()
    assert show(single_site_fit, include_sites=True)("#raster").is_displayed()
