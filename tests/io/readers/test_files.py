"""The same survey, in every file format; and files that cannot be read."""

import io
import subprocess
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import read_survey

SPECIES = ["Cladocère", "NA", "Ulva sp.", "a, b", "=1+1", "<script>", "1"]
STATES = np.random.default_rng(0).integers(2, size=(3, 5, len(SPECIES)))
INDEX = pd.MultiIndex.from_product([["plot 1", "plot 2", "plot 10"], range(1990, 1995)], names=["site", "time"])
TABLE = pd.DataFrame(STATES.reshape(15, -1), INDEX, SPECIES).reset_index()
TEXT = TABLE.to_csv(index=False, lineterminator="\n")


def encode_presence(absent, present):
    return TABLE.assign(**{name: np.where(TABLE[name], present, absent) for name in SPECIES})


def build_workbook(**sheets):
    data = io.BytesIO()
    with pd.ExcelWriter(data) as book:
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=2, startcol=1)
            for cell in book.sheets[name][3]:
                cell.data_type = "s"  # Or the species "=1+1" is saved as a formula.
    return data.getvalue()


@pytest.fixture
def write_file(tmp_path):
    def write(content):
        (tmp_path / "in.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "in.csv"

    return write


FORMATS = {
    "clean": TEXT,
    "semicolon": TABLE.to_csv(index=False, sep=";"),
    "tab": TABLE.to_csv(index=False, sep="\t"),
    "space": TABLE.to_csv(index=False, sep=" "),
    "aligned": TABLE.to_csv(index=False, sep=" ").replace(" 0", "   0"),
    "mark and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r"),
    "UTF-16": TABLE.to_csv(index=False, sep="\t").encode("utf-16"),
    "Windows-1252": TEXT.encode("cp1252"),
    "separate accents": TEXT.replace("è", "e\u0300").replace("Ulva sp", "Ulva\xa0sp"),
    "workbook": build_workbook(survey=TABLE, empty=pd.DataFrame()),
    "title": f"Shore survey over time\nExported,today\n\n{TEXT}",
    "empty rows": TEXT.replace("\n", "\n\n,,,,,,,,\n", 3),
    "trailing column": TEXT.replace("\n", ",\n"),
    "footnote": f"{TEXT}\nCounted at low tide\n",
    "totals": f"{TEXT}Total,29880,7,7,7,7,7,7,7\n",
    "spaces": TEXT.replace(",0", ", 0 ").replace("plot 2", " plot 2 "),
    "letter case": TEXT.replace("site,time", " Site ,TIME"),
    "row names": TABLE.to_csv(),
    "shuffled": TABLE.sample(frac=1, random_state=0).to_csv(index=False),
    "counts": encode_presence("0", "1,200").to_csv(index=False),
    "cover": encode_presence("0%", "12.5%").to_csv(index=False),
    "decimal commas": encode_presence(0.0, 0.5).to_csv(index=False, sep=";", decimal=","),
    "TRUE": encode_presence("FALSE", "TRUE").to_csv(index=False),
    "repeated header": TEXT.replace("\nplot 2,1990", "\n" + TEXT.partition("\n")[0] + "\nplot 2,1990"),
    "quoted, with a mark": TABLE.to_csv(index=False, quoting=1).encode("utf-8-sig"),
    "subtotals": TEXT.replace("plot 2,1990", "plot 1 Total,,5,5,5,5,5,5,5\nplot 2,1990"),
    "yes": encode_presence("no", "Yes").to_csv(index=False),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_survey(write_file, name):
    survey = read_survey(write_file(FORMATS[name]))
    assert survey.species == tuple(SPECIES)
    assert survey.sites == ("plot 1", "plot 2", "plot 10")
    assert survey.times == ("1990", "1991", "1992", "1993", "1994")
    np.testing.assert_array_equal(survey.presence, STATES.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    "frame",
    [TABLE, TABLE.set_index(["site", "time"]), TABLE.convert_dtypes(), encode_presence(False, True), TABLE[::-1]],
)
def test_data_frames_are_read_and_not_modified(frame):
    before = frame.copy()
    np.testing.assert_array_equal(read_survey(frame).presence, STATES)
    pd.testing.assert_frame_equal(frame, before)


def test_several_sheets_need_a_choice(write_file):
    path = write_file(build_workbook(notes=TABLE[:2], counts=TABLE))
    with pytest.raises(InputError, match=r'"notes", "counts".*`sheet`'):
        read_survey(path)
    with pytest.raises(InputError, match='Did you mean "counts"'):
        read_survey(path, sheet="count")
    assert read_survey(path, sheet="counts").n_transitions == 12


@pytest.mark.parametrize("value", ["-99999", "lots", "inf"])
def test_an_invalid_count_is_located_by_spreadsheet_row(write_file, value):
    with pytest.raises(InputError, match=f'in.csv, row 6, column "B": "{value}" is not a count'):
        read_survey(write_file(f"Title\n\ntime,A,B\n1,0,1\n\n2,1,{value}\n3,1,1\n"))
    frame = pd.DataFrame({"time": [1, 2], "A": [0, 1], "B": [1, value]})
    with pytest.raises(InputError, match=f'row 5, column "B": "{value}"'):
        read_survey(write_file(build_workbook(survey=frame)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("time,A,B\n", "no rows"),
        ("time,A,B\n1,0,1\n", "two consecutive times"),
        ("time,A\n1,0\n2,1\n", "two species"),
        ("site,time,A,B\nx,1,0,1\ny,2,1,1\n", "two consecutive times"),
        ("time,A,B,A\n1,0,1,0\n", 'more than one column named "A".*"time", "A", "B", "A"'),
        ("year,A,B\n1,0,1\n2,1,1\n", 'no time column.*"year", "A", "B"'),
        ("time,A,B,who\n1,0,1,Ann\n2,1,1,Bo\n", 'column "who".*--ignore or --covariate'),
        ("time,A,B,cold\n1,0,1,2\n2,1,1,-3\n", 'column "cold".*--ignore or --covariate'),
        ("time,taxon,count\n1,A,1\n2,B,1\n", "--species"),
        ("site,time,A,B\nx,1,0,1\nx,2,1,1\nx,1.0,1,1\n", "row 2 and row 4 are both.*time 1"),
        ("site,time,A,B\nx,1,0,1\n,2,1,1\n", "row 3 has no site"),
        ("time,A,B\n1,0,1\n2,1,1,1\n3,1,1\n", 'row 3: "1" has no header'),
        ("time  A  B\n1     0  1\n2        1\n", "row 3.*write NA"),
        ("time,A,B\n" + "1,0,1\n" * 50 + '2,"1,1\n', "stray quote"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "neither text"),
        ("time,A,B,C\n1,1,0,1\n2,0,1\n3,1,0,1\n", "row 3 has 3 cells"),
        ('time,species,note\n1,A,wet\n1,B,"\n1,C,"\n2,A,dry\n2,B,\n', "row 3: a stray quote or ditto mark"),
        ('time,note,species\n1,wet,A\n1,",B\n1,",C\n2,dry,A\n2,,B\n', "row 3: a stray quote or ditto mark"),
        ("time,species\n1,A\n1,#REF!\n2,B\n", "row 3.*spreadsheet error"),
        (",site,A,B\n1,x,0,1\n2,x,1,1\n", "no time column"),
        (",SurveyYear,A,B\n1,2001,0,1\n2,2002,1,1\n", "no time column"),
        (",Jahr,A,B\n1,2001,0,1\n2,2002,1,1\n", "no time column"),
        (",2001,2002\n1,0,1\n2,1,1\n", "species_rows"),
        (b"PK\x03\x04 broken", "cannot be opened as a workbook"),
    ],
)
def test_errors_name_the_cause(write_file, content, message):
    with pytest.raises(InputError, match=rf"in\.csv.*{message}"):
        read_survey(write_file(content))


def test_a_quoted_remark_may_span_lines(write_file):
    survey = read_survey(write_file('time,species,note\n1,A,"wet, cold\nand windy"\n1,B,\n2,A,5" of snow\n'))
    assert survey.presence.tolist() == [[[1, 1], [1, 0]]]


@pytest.mark.parametrize("text", ["time,A,B−1\n1,0,1\n2,1,1\n", '"time",A,B−1\n1,0,1\n2,1,1\n'])
def test_utf8_is_preferred_to_windows_1252(write_file, text):
    assert read_survey(write_file(text)).species == ("A", "B−1")


def test_a_declared_encoding_is_used_and_noted(write_file):
    path = write_file("time,Jeřáb,Čolek\n1,1,0\n2,0,1\n".encode("cp1250"))
    survey = read_survey(path, encoding="windows-1250")
    assert survey.species == ("Jeřáb", "Čolek")
    assert "cp1250" in " ".join(survey.notes)
    for encoding in ("utf-8", "unknown"):
        with pytest.raises(InputError, match=r"cannot be decoded.*--encoding"):
            read_survey(path, encoding=encoding)


def test_merged_cells_fill_their_rows_and_error_cells_are_rejected(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Shore survey"], ["time", "species", "count"], [1, "A", 3], [None, "B", 1], [2, "A", 2]]:
        workbook.active.append(row)
    for cell_range in ("A1:C1", "A3:A4"):
        workbook.active.merge_cells(cell_range)
    workbook.save(tmp_path / "in.xlsx")
    assert read_survey(tmp_path / "in.xlsx").presence.tolist() == [[[1, 1], [1, 0]]]
    workbook.active["C4"] = "#DIV/0!"
    workbook.save(tmp_path / "in.xlsx")
    with pytest.raises(InputError, match='row 4, column "count": "#DIV/0!" is a spreadsheet error'):
        read_survey(tmp_path / "in.xlsx")


def test_stacked_sheets(write_file):
    first, second = pd.DataFrame({"time": [1, 2], "A": 1, "B": 0}), pd.DataFrame({"time": [1, 2], "b": 1, "C": 0})
    path = write_file(build_workbook(north=first, south=second))
    survey = read_survey(path, sheet=["north", "south"], site="sheet")
    np.testing.assert_array_equal(survey.presence[:, 0], [[1, 0, np.nan], [np.nan, 1, 0]])
    with pytest.raises(InputError, match='site="sheet"'):
        read_survey(path, sheet=["north", "south"])
    path = write_file(build_workbook(north=first, south=second.assign(C=[0, "X"])))
    with pytest.raises(InputError, match='sheet "south", row 5, column "C"'):
        read_survey(path, sheet=["north", "south"], site="sheet")


def test_a_named_column_must_exist():
    with pytest.raises(InputError, match=r'no column "plot".*"site", "time", "Cladocère"'):
        read_survey(TABLE, site="plot")


def test_a_path_must_be_a_file(tmp_path):
    for path in (tmp_path, tmp_path / "missing.csv"):
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            read_survey(path)


def test_file_libraries_load_only_when_needed():
    code = "import sys, pdbn_jax.io.readers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"jax", "clevercsv", "charset_normalizer", "python_calamine"} & set(loaded)
