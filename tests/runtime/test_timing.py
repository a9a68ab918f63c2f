"""Nested stages."""

from itertools import count

from pdbn_jax.runtime import timing


def test_each_second_counts_for_the_innermost_stage_only(monkeypatch):
    monkeypatch.setattr(timing, "time", type("Clock", (), {"perf_counter": count().__next__}))
    timer = timing.StageTimer()
    with timer.measure("other"):  # from 0 to 7
        with timer.measure("search"), timer.measure("scan"):  # from 1 to 4, and from 2 to 3
            pass
        with timer.measure(None):  # from 5 to 6
            pass
    assert {stage: seconds for stage, seconds in timer.seconds.items() if seconds} == {
        "other": 3,
        "search": 2,
        "scan": 1,
    }
