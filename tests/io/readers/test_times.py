"""From numbers and dates to an even grid."""

import numpy as np
import pandas as pd
import pytest

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import read_survey


def read_times(times, **options):
    return read_survey(pd.DataFrame({"time": times, "A": 1, "B": 0}), **options)


@pytest.mark.parametrize(
    ("times", "step", "labels"),
    [
        (["10", "9", "11"], None, "9 10 11"),
        ([1977, 1979, 1981, 1985], None, "1977 1979 1981 1983 1985"),
        ([1977, 1979], "2", "1977 1979"),
        ([0.1, 0.2, 0.3, 0.5], None, "0.1 0.2 0.3 0.4 0.5"),
        ([-1, 0, 1], None, "-1 0 1"),
        ([1990.2, 1990.9, 1991.5], 1, "1990 1991"),
        ([1990, 1991], "year", "1990 1991"),
        (["2001-12-31", "2001-06-01", "2002-01-01"], "year", "2001 2002"),
        (["2001-12-31T23:30:00+02:00", "2002-01-01 08:00"], "Quarter", "2001-Q4 2002-Q1"),
        (["01/02/2001", "13/03/2001"], "month", "2001-02 2001-03"),
        (["01/02/2001", "02/13/2001"], "month", "2001-01 2001-02"),
        (["01/02/2001", "03/04/2002"], "year", "2001 2002"),
        (["31.12.99", "15.01.00"], "month", "1999-12 2000-01"),
        (["15 Dec 1969", "January 1970", "3-Feb-70"], "month", "1969-12 1970-01 1970-02"),
        ([20011231, 20020101], "day", "2001-12-31 2002-01-01"),
        (["2023-12-31", "2024-01-01", "2024-01-07"], "week", "2023-12-25 2024-01-01"),
        (pd.date_range("2000-01-31", periods=2, tz="Asia/Tokyo"), "month", "2000-01 2000-02"),
        (["98", "99", "00"], "year", "1998 1999 2000"),
        (["28/06/18", "30/06/19"], "year", "2018 2019"),
        (["Dec-18", "Jan-19"], "month", "2018-12 2019-01"),
        (["2011-12", "2012-13", "2013/2014"], "year", "2011 2012 2013"),
        (["2019:05:31 23:10:00", "20190601_041000"], "month", "2019-05 2019-06"),
        (["2019-05-01/03", "2019-06-01T10:00/2019-06-02T11:00"], "month", "2019-05 2019-06"),
        ([43831, 43862.5], "month", "2020-01 2020-02"),
        (["1990.09", "1990.10"], "month", "1990-09 1990-10"),
        (pd.period_range("2000Q4", periods=2, freq="Q"), "quarter", "2000-Q4 2001-Q1"),
    ],
)
def test_labels(times, step, labels):
    assert read_times(times, step=step).times == tuple(labels.split())


@pytest.mark.parametrize(
    ("times", "step", "message"),
    [
        (["2001-06-15", "2002-06-15"], None, "dates need `step`"),
        (["2001-06-15", "2002-06-15"], 1, "dates need `step`"),
        ([200112, 200201], None, "looks like a date"),
        (["01/02/2001", "01/03/2001"], "month", "day first or month first"),
        (["13/02/2001", "02/14/2001"], "year", "another order"),
        (["2001-02-30", "2001-03-01"], "month", '"2001-02-30" is not a date'),
        ([2001, 2002], "month", "not a date that gives the month"),
        ([2001, 2002, 2001], "year", "row 0 and row 2"),
        ([1, 2, 3, 3.5], None, '"3.5" is not a whole number of steps'),
        ([1, 2, "spring"], None, '"spring" is not a time'),
        ([1, 3, 5], 1, "two consecutive times"),
        ([1, 2], "fortnight", "step is"),
        (["2001-06-01", "2002-06-01"], "yearly", 'step is "yearly"'),
        ([1, 2], 0, "step is"),
        ([1, 2, 10**12, 10**12 + 1], None, "the limit is"),
        ([2013, 2014, 20015, 2016], None, 'row 2.*"20015" is far from'),
        (["2013-06-01", "2014-06-01", "2105-06-01"], "year", "row 2.*is far from"),
        ([98, 99, 0, 1], None, "two-digit year"),
        (["18-06-14", "19-06-13"], "year", "year first.*date_format"),
        (["2012-13", "2013-14"], None, "dates need `step`"),
        (["2010-11", "2011-12"], "month", "not a date that gives the month"),
        (["Spring 2017", "Autumn 2017"], "quarter", "hemisphere"),
        (["12-14 June 2019", "3 July 2019"], "month", "not a range"),
        (["2019-05-30/2019-06-02", "2019-07-01"], "month", "range that does not lie within one month"),
        ([43831, 43862], None, "serial date"),
        ([1990.09, 1990.1, 1990.11], None, "a year and a month"),
        ([1990.09, 1990.1, 1990.11], "month", "January, or October"),
        (["2.001", "2.002"], None, "thousands separator"),
        (["2000-12-28", "2002-01-03", "2002-12-30"], "year", "year_start"),
    ],
)
def test_invalid_times_are_rejected(times, step, message):
    with pytest.raises(InputError, match=message):
        read_times(times, step=step)


def test_grouping_numeric_times_is_noted():
    assert "grouped into steps of 5" in " ".join(read_times(range(1993, 2001), step=5).notes)


def test_the_spacing_is_taken_within_sites():
    frame = pd.DataFrame({"site": list("xxxyz"), "time": [0, 2, 4, 10, 20], "A": 1, "B": 0})
    assert read_survey(frame).times[:3] == ("0", "2", "4")


@pytest.mark.parametrize(
    ("times", "step"),
    [(1990 + np.arange(400) / 12, None), (pd.date_range("2001-01-03", periods=400, freq="7D"), "week")],
)
def test_overlapping_files_share_labels(times, step):
    assert read_times(times[5:], step=step).times == read_times(times, step=step).times[5:]


def test_the_index_can_give_the_times():
    assert read_survey(pd.DataFrame({"A": [0, 1, 1], "B": 1}, [11, 9, 10])).times == ("9", "10", "11")


def test_season():
    np.testing.assert_allclose(read_times(["2000-12-09", "2001-01-20"], step="month").season, [11 / 12, 0])
    np.testing.assert_allclose(read_times(["2000-12-31", "2001-01-01"], step="day").season, [365 / 366, 0])
    assert read_times(["2000-12-09", "2001-01-20"], step="year", year_start=1).season is None


def test_year_start():
    assert read_times(["2001-06-30", "2001-07-01", "2003-01-02"], step="year", year_start=7).times == (
        "2000",
        "2001",
        "2002",
    )
    assert read_times([2001, 2002], step="year", year_start=7).times == ("2001", "2002")
    for options in ({"step": "month", "year_start": 7}, {"step": "year", "year_start": 13}):
        with pytest.raises(InputError, match="year_start"):
            read_times(["2001-06-30", "2001-07-01"], **options)


@pytest.mark.parametrize(("date_format", "first"), [("%y-%m-%d", "2018"), ("%d-%m-%y", "2013")])
def test_date_format_resolves_the_field_order(date_format, first):
    assert read_times(["18-06-14", "19-06-13"], step="year", date_format=date_format).times[0] == first


@pytest.mark.parametrize("where", ["time < '20190101'", "time <= '2018'", "time != '2019-06-01'", "'2018-06' >= time"])
@pytest.mark.parametrize("convert", [list, pd.to_datetime])
def test_filters_compare_dates(where, convert):
    times = convert(["2017-06-01 08:00", "2018-06-30 08:00", "2019-06-01 08:00"])
    assert read_times(times, step="year", where=where).times == ("2017", "2018")
