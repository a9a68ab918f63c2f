"""Edge lists and food webs."""

import pytest

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import read_network


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "net.csv").write_text(text, "utf-8")
        return read_network(tmp_path / "net.csv", **options)

    return read_text


@pytest.mark.parametrize(("plus", "minus"), [("+", "-"), ("+1", "-1"), ("1", "−1"), ("1.0", "−")])
def test_signs(read_text, plus, minus):
    network = read_text(f"Source,target,sign,probability\nNA,'=b,{plus},0.9\n'=b,NA,{minus},0.8\n")
    assert network.species == ("=b", "NA")
    assert network.signs.tolist() == [[0, -1], [1, 0]]


def test_a_header_alone_is_an_empty_network(read_text):
    assert read_text("source,target,sign\n").species == ()
    assert read_text("source,target,sign,probability\n", species=["b", "a"]).signs.tolist() == [[0, 0], [0, 0]]


def test_other_labels_must_be_given(read_text):
    text = "source,target,sign\na,b,shelters\n"
    assert read_text(text, labels=["eats", "shelters"]).links.tolist() == [[0, 1, 1]]
    with pytest.raises(InputError, match='row 2, column "sign": "shelters"'):
        read_text(text)


def test_food_webs(read_text, caplog):
    network = read_text("prey,predator\na,b\nb,c\nc,b\nd,d\na,b\n")
    assert network.signs.tolist() == [[0, 1, 0, 0], [-1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]]
    assert 'to itself for "d"' in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("from,to\nUlva,Idotea\n", "source, target and sign, or prey and predator"),
        ("source,target,sign\nUlva,,+\n", 'row 2, column "target"'),
        ("source,target,sign\nUlva,Idotea,+\nUlva,Idotea,-\n", "row 3.*contradicts row 2"),
        ("source,target,sign\nUlva,Idotia,+\n", 'row 2.*Did you mean "Idotea"'),
    ],
)
def test_invalid_networks_are_rejected(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text, species=["Ulva", "Idotea"])


def test_spellings_are_merged_unless_an_edge_joins_them(read_text):
    text = "prey,predator\nUlva,Idotea\nIDOTEA,Crab\nFucus,Idotea\n"
    assert read_text(text + "Aa,AA\n").species == ("AA", "Aa", "Crab", "Fucus", "Idotea", "Ulva")
    assert len(read_text(text, species=["ulva", "idotea", "crab", "fucus"]).links) == 6
