"""By default a report contains no site's name or record, and no local path."""

import base64
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from pdbn_jax.report.page import REDACTED_BYTE, render_page
from pdbn_jax.report.redaction import redact_result


@pytest.fixture
def named_fit(fit):
    return replace(fit, survey=replace(fit.survey, sites=("secret nest", "1", "K")))


def test_the_raster_contains_no_single_sites_record(fit):
    presence = fit.survey.presence.copy()
    presence[1:, 0] = np.nan
    page = render_page(replace(fit, survey=replace(fit.survey, presence=presence)))
    raster = json.loads(re.search('type="application/json">(.*?)</script>', page, re.S)[1])["raster"]
    percentages = np.frombuffer(base64.b64decode(raster["percent"]), np.uint8).reshape(presence.shape[1:])
    assert (percentages[0] == REDACTED_BYTE).all()
    np.testing.assert_equal(percentages[1:], (100 * presence[:, 1:].mean(0)).round())


@pytest.mark.parametrize(
    "note", ["No visit to secret nest.", 'Merged "K".', 'The site table lacks "secret 2".', "Read /home/secret/a.csv."]
)
def test_a_private_note_is_omitted_and_counted(named_fit, note):
    public_notes = ("Left out 1 row with no site or time.", 'Covariate "mg/l" varies.')
    redacted_fit = redact_result(replace(named_fit, survey=replace(named_fit.survey, notes=(note, *public_notes))))
    assert redacted_fit.survey.notes == public_notes
    assert "a site or a path: 1." in redacted_fit.notes[-1]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("/home/secret/a.csv --out secret/fit", "a.csv --out fit"),
        (r"--out=/secret/fit 'C:\secret\a.csv'", "--out=fit a.csv"),
        ("--start secret/a.csv --model secret/m.py:M", "--start a.csv --model m.py:M"),
        ("--where 'site != secret' --scheduler=secret:8786", "--where REDACTED --scheduler=REDACTED"),
        ("'secret nest.csv' --sheet K", "REDACTED --sheet REDACTED"),
        ("a.csv --count ind/m2 --seed 1 --edge-penalty 0.5", "a.csv --count ind/m2 --seed 1 --edge-penalty 0.5"),
    ],
)
def test_the_command_is_redacted(named_fit, arguments, expected):
    fit = replace(named_fit, command=f"pdbn learn {arguments}")
    page = render_page(fit)
    assert f">pdbn learn {expected}</pre>" in page
    assert "secret" not in page
    assert ("fit.json has all of it" in page) == (arguments != expected)
