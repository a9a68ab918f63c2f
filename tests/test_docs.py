"""The manual's examples run, its links resolve, and its reference is complete.

A page's Python blocks and `pdbn` commands run in order, as from the root of a clone. A comment on the line before a
fenced block changes that:

    <!-- not run: needs a GPU -->      or a cluster, or your own file
    <!-- file: NAME -->                the block is saved under that name
    <!-- printed -->                   each line is in what the previous example printed
"""

import re
import shlex
import shutil
import textwrap
from pathlib import Path

import pytest

import pdbn_jax as pdbn
from pdbn_jax import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUN_ELSEWHERE = {"user-models.md"}  # by test_user_models.py
SKIPS = {f"not run: needs {what}" for what in ("a GPU", "a cluster", "your own file")}
BLOCK = re.compile(
    r"^(?:<!-- (?P<marker>[^\n]*) -->\n+)?```(?P<language>\w*)\n(?P<fenced>.*?)^```"
    r"|(?<=\n\n)(?P<indented>(?: {4}[^\n]*\n)+)",
    re.DOTALL | re.MULTILINE,
)


def text_of(page):
    return page.read_text("utf-8")


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def commands_in(code):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("pdbn ")]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A working directory with the example files where a clone has them."""
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    shutil.copytree(ROOT / "pdbn_jax/examples", tmp_path / "pdbn_jax/examples", ignore=shutil.ignore_patterns("__*"))
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if page.name not in RUN_ELSEWHERE], ids=lambda page: page.name)
def test_examples_run(page, clone, capsys):
    text, names, printed = text_of(page), {}, ""
    for block in BLOCK.finditer(text):
        marker, code = block["marker"], textwrap.dedent(block["fenced"] or block["indented"])
        if marker == "printed":
            assert [line for line in code.splitlines() if line not in printed] == [], printed
        elif marker and marker.startswith("file: "):
            Path(marker.removeprefix("file: ")).write_text(code, "utf-8")
        elif marker:
            assert marker in SKIPS
        else:
            if block["language"] == "python":
                # The blank lines make a traceback point at the page's own line.
                exec(compile("\n" * text.count("\n", 0, block.start("fenced")) + code, page, "exec"), names)
            else:
                for words in commands_in(code):
                    assert cli.run(words) == 0, words
            printed = capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    links = re.findall(r'(?:\]\(|src=")([^)"\s]+)', prose_of(page))
    assert [link for link in links if "://" not in link and not resolves(link)] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


def test_the_reference_names_every_export_and_command():
    reference = text_of(ROOT / "docs/reference.md")
    names = [*pdbn.__all__, *(f"pdbn {command.__name__}" for command in cli.COMMANDS)]
    assert [name for name in names if not re.search(rf"`{name}\b", reference)] == []
