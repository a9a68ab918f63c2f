"""Tables of visits, samples, effort, and the aggregation of counts."""

import numpy as np
import pytest
from frames import build_frame
from numpy import nan
from numpy.testing import assert_array_equal

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import read_survey

RECORDS = build_frame("id,site,time,species,grade a,x,1,A,good c,x,3,B,good c,x,3,A,poor")
VISITS = build_frame("id,site,time,hours,method a,x,1,2,net b,x,2,3,net c,x,3,4,trap d,x,4,0,net")
JOINS = pytest.mark.parametrize("sample", [None, "id"])


@JOINS
def test_a_visit_with_no_record_is_an_absence_unless_its_effort_is_zero(sample):
    survey = read_survey(RECORDS, visits=VISITS, sample=sample, effort="hours", covariates="method")
    assert_array_equal(survey.presence, [[[1, 0], [0, 0], [1, 1], [nan, nan]]])
    assert_array_equal(survey.effort, [[2, 3, 4, nan]])
    assert survey.covariates["method"].tolist() == [["net", "net", "trap", "net"]]


@JOINS
def test_a_filter_on_visits_removes_them_and_one_on_records_does_not(sample):
    options = {"visits": VISITS, "sample": sample, "only_species": ["A", "B"], "step": 1}
    assert_array_equal(read_survey(RECORDS, where="method == 'net'", **options).presence[0, :, 0], [1, 0, nan, 0])
    assert_array_equal(
        read_survey(RECORDS, where="grade == 'good' and time < 4", **options).presence[0, :, 0], [1, 0, 0]
    )


@JOINS
def test_a_record_needs_a_visit(sample):
    with pytest.raises(InputError, match=r"row 1.*(no visit to site|not a sample)"):
        read_survey(RECORDS, visits=VISITS.drop(index=2), sample=sample)


def test_a_sample_is_listed_once():
    with pytest.raises(InputError, match=r"row 1.*List each sample once"):
        read_survey(RECORDS, visits=VISITS.assign(id=[*"aacd"]), sample="id")


def test_a_presence_needs_effort():
    with pytest.raises(InputError, match="row 0 records a presence at a visit whose effort is 0"):
        read_survey(RECORDS, visits=VISITS.assign(hours=[0, 1, 1, 1]), effort="hours")


def test_samples_distinguish_the_visits_of_one_time():
    frame = build_frame("time,net,A,B 1,a,1,0 1,b,0,0 2,a,0,1")
    survey = read_survey(frame, sample="net", effort="visits")
    assert_array_equal(survey.effort, [[2, 1]])
    assert_array_equal(survey.presence, [[[1, 0], [0, 1]]])


def test_counts_are_summed_within_a_visit_and_averaged_over_visits(monkeypatch):
    monkeypatch.setattr("pdbn_jax.io.readers.survey.reduce_to_presence", np.asarray)
    frame = build_frame("time,net,species,count 1,a,A,2 1,a,A,4 1,a,B,5 1,b,B,NA 1,c,B,0 2,a,A,NA 2,b,A,0 2,b,B,1.5")
    assert_array_equal(read_survey(frame, sample="net").presence, [[[2, 2.5], [nan, 0.75]]])
