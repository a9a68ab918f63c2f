"""The progress output on a terminal and in a log, with a fake clock."""

import io
import subprocess
import sys
from types import SimpleNamespace

import pytest

from pdbn_jax.cli import progress, run
from pdbn_jax.cli.progress import show_progress

HIDE_CURSOR, SHOW_CURSOR, ERASE_LINE = "\x1b[?25l", "\x1b[?25h", "\x1b[2K"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(progress, "monotonic", lambda: clock.seconds)
    return clock


@pytest.fixture
def attach_terminal(monkeypatch):
    """Return a function that replaces sys.stderr. A fixture cannot: pytest resets the stream after the setup."""

    def attach(terminal_type="xterm"):
        for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("TERM", terminal_type)
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
        return terminal

    return attach


def test_a_terminal_shows_nothing_before_two_seconds(clock, attach_terminal):
    terminal = attach_terminal()
    with show_progress() as report_progress:
        clock.seconds = 1.9
        report_progress("Scoring", 0.5)
    assert terminal.getvalue() == ""


def test_the_bar_is_throttled_and_shows_the_stage_literally(clock, attach_terminal):
    terminal = attach_terminal()
    with show_progress() as report_progress:
        for clock.seconds, stage, fraction in [(2, "Scoring", 0.25), (2.05, "Skipped", 0.5), (2.2, "[bold]Fit", 0.75)]:
            report_progress(stage, fraction)
        output = terminal.getvalue()
    for expected in ("Scoring", "25%", "━", "[bold]Fit", "75%"):
        assert expected in output
    assert "Skipped" not in output
    assert "\n" not in output


def test_an_interrupt_erases_the_bar_and_restores_the_cursor(clock, attach_terminal):
    terminal = attach_terminal()
    with pytest.raises(KeyboardInterrupt), show_progress() as report_progress:
        clock.seconds = 2
        report_progress("Scoring", 0.25)
        raise KeyboardInterrupt
    output = terminal.getvalue()
    assert output.endswith(ERASE_LINE)
    assert output.rindex(SHOW_CURSOR) > output.rindex(HIDE_CURSOR)


def test_the_bar_does_not_redirect_standard_output(clock, capsys, attach_terminal):
    attach_terminal()
    with show_progress() as report_progress:
        clock.seconds = 2
        report_progress("Scoring", 0.25)
        print("result")
    assert capsys.readouterr().out == "result\n"


def test_a_log_gets_a_plain_line_every_ten_seconds(clock, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # set by CI services; it makes rich treat a log as a terminal
    with show_progress() as report_progress:
        for clock.seconds in range(20):
            report_progress("Scoring", clock.seconds / 20)
    assert tuple(capsys.readouterr()) == ("", "Scoring: 10%\nScoring: 60%\n")


def test_a_dumb_terminal_gets_plain_lines(clock, attach_terminal):
    terminal = attach_terminal("dumb")
    with show_progress() as report_progress:
        clock.seconds = 2
        report_progress("Scoring", 0.25)
    assert terminal.getvalue() == "Scoring: 25%\n"


def test_learn_reports_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "INITIAL_DELAY_SECONDS", 0)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "survey.csv").write_text("time,vole,owl\n1,0,1\n2,0,1\n3,0,0\n4,1,1\n5,1,1\n")
    assert run(["learn", "survey.csv", "--model=foodweb", "--edge-penalty=1", "--restarts=3", "--out=fit"]) == 0
    assert capsys.readouterr().err.splitlines()[0].endswith("%")


def test_help_imports_neither_the_bar_nor_the_template_engine():
    script = "import sys; from pdbn_jax.cli import run; assert run(['--help']) == 0; print(*sys.modules)"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True, timeout=120)
    assert not {b"rich.progress", b"jinja2"} & set(result.stdout.splitlines()[-1].split())
