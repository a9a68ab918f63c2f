"""The project's virtual environment, made on first use with the standard library alone."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
VERSION = (ROOT / ".python-version").read_text().strip()


def succeeds(python, code):
    return shutil.which(python) and not subprocess.run([python, "-c", code], cwd=ROOT, capture_output=True).returncode


def create():
    """Make the environment with the Python that .python-version names, for which every dependency has a wheel."""
    right_version = f"import sys; assert sys.version.startswith('{VERSION}.')"
    if PYTHON.exists() and not succeeds(str(PYTHON), right_version):
        sys.exit(f"{VENV} is not an environment of Python {VERSION}. Delete or rename it, then try again.")
    if succeeds(str(PYTHON), "import pip"):  # an attempt that was cut short can leave none
        return
    python = next((name for name in (sys.executable, f"python{VERSION}") if succeeds(name, right_version)), None)
    if python is None:
        sys.exit(f"pdbn-jax needs Python {VERSION}. Run this script with it, or put python{VERSION} on PATH.")
    if status := subprocess.call([python, "-m", "venv", str(VENV)], cwd=ROOT):
        sys.exit(status)


def run(module, *words):
    """Run a module of the environment in the project's root, and exit with its status if it fails."""
    if status := subprocess.call([str(PYTHON), "-m", module, *words], cwd=ROOT):
        sys.exit(status)


def install(extra=None):
    """Install the project, with an extra if given, unless that was done for this very pyproject.toml."""
    stamp = VENV / f"installed-{extra or 'base'}"
    digest = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == digest:
        return
    create()
    print(f"Installing pdbn-jax into {VENV}", file=sys.stderr, flush=True)
    run("pip", "install", "--quiet", "--disable-pip-version-check", "--editable", f".[{extra}]" if extra else ".")
    stamp.write_text(digest)
