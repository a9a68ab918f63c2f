"""A failed standard stream causes no traceback and does not abort the command."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full and a POSIX shell")


def run_in_shell(arguments, **options):
    command = ["sh", "-c", f'"$0" -m pdbn_jax {arguments}', sys.executable]
    return subprocess.run(command, stderr=subprocess.PIPE, text=True, timeout=120, **options)


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [("--help >&-", 0), ("--help >/dev/full 2>&1", 2), ("--unknown 2>/dev/full", 2), ("--unknown 2>&-", 2)],
)
def test_the_exit_code_is_kept(arguments, exit_code):
    process = run_in_shell(arguments)
    assert (process.returncode, process.stderr) == (exit_code, "")


def test_a_full_standard_output_is_reported_in_one_line():
    process = run_in_shell("--help >/dev/full")
    assert process.returncode == 2
    assert process.stderr.startswith("pdbn: Cannot write standard output: No space left")
    assert process.stderr.count("\n") == 1


def test_a_broken_pipe_is_silent():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    with os.fdopen(write_descriptor) as pipe:
        process = run_in_shell("--help", stdout=pipe)
    assert (process.returncode, process.stderr) == (141, "")
