"""The groups of options that several commands share."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cyclopts import Parameter

import pdbn_jax as pdbn
from pdbn_jax.cli.model_files import load_model
from pdbn_jax.cli.progress import show_progress
from pdbn_jax.errors import InputError


@Parameter(name="*", group="Learning")
@dataclass(frozen=True)
class Modelling:
    """What to learn.

    Args:
        model: field, foodweb, labelled, or FILE.py:NAME for a CountModel in your own file.
        max_parents: The most incoming edges that a species may have. By default field decides, and the others allow 2.
        knowledge: A TOML file of what is known: required and forbidden edges, trophic levels and so on.
        exhaustive: Prove the network optimal, or screen the parent sets. By default the amount of work decides.
        device: cpu, gpu, or one of several, as in gpu:1.
        seed: Seeds whatever is random.
    """

    model: str = "field"
    max_parents: int | None = None
    knowledge: Path | None = None
    exhaustive: bool | None = None
    device: str | None = None
    seed: int = 0

    @contextmanager
    def open_arguments(self, encoding: str | None) -> Iterator[dict[str, Any]]:
        """Yield the keyword arguments of `learn`, with a progress line and any cluster's executor.

        `encoding` is that of the `start` file.
        """
        model = load_model(self.model)
        read_start = partial(pdbn.read_network, labels=model.labels, encoding=encoding)
        readers: dict[str, Any] = {"knowledge": pdbn.read_knowledge, "start": read_start}
        options = {
            name: readers[name](value) if name in readers else value
            for name, value in collect_set_options(self).items()
        }
        with ExitStack() as stack:
            if address := options.pop("scheduler", None):
                options["executor"] = stack.enter_context(_connect_dask(address)).get_executor(pure=False)
            yield options | {"model": model, "progress": stack.enter_context(show_progress())}


@Parameter(name="*", group="Learning")
@dataclass(frozen=True)
class Learning(Modelling):
    """What to learn, and how.

    Args:
        solver: ilp, search, ilp-compact, ilp-original, lp, lp-original, em or mean-field.
        prune: Prove by branch and bound where it is faster. --no-prune enumerates every parent set.
        edge_penalty: What an edge costs, in log-likelihood. By default it comes from a learnt prior.
        restarts: How many starting points to try.
        start: A network file to start from.
        max_iterations: The most structure steps from one start.
        time_limit: Stop after so many seconds, with the best network so far.
        scheduler: The address of a Dask scheduler, to share the species between its workers.
        precision: Of the scan: single or double.
        backend: What solves the programs: scip, gurobi, or jax for lp and em. By default the size decides.
    """

    solver: str = "ilp"
    prune: bool | None = None
    edge_penalty: float | None = None
    restarts: int | None = None
    start: Path | None = None
    max_iterations: int | None = None
    time_limit: float | None = None
    scheduler: str | None = None
    precision: str | None = None
    backend: str | None = None


def _connect_dask(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=5)
    except ImportError:
        raise InputError("--scheduler needs Dask. Install pdbn-jax with its dask extra.") from None
    except OSError, ValueError:
        raise InputError(f'No Dask scheduler answers at "{address}". Check the address.') from None


def collect_set_options(options: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(options).items() if value is not None}


def parse_assignments(option: str, words: list[str] | None) -> dict[str, str]:
    """NAME=VALUE words as a mapping."""
    for word in words or ():
        if "=" not in word:
            raise InputError(f'{option} is "{word}". Write it as NAME=VALUE.')
    return dict(word.rsplit("=", 1) for word in words or ())


def protect_inputs(outputs: list[Path], *inputs: Path | None) -> None:
    """Refuse, before any work, to write over an input or where nothing can be written."""
    for output in outputs:
        if any(path and path.exists() and output.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"{output} is an input, and would be overwritten. Give another --out.")
        directory = next(parent for parent in output.absolute().parents if parent.exists())
        if not directory.is_dir():
            raise InputError(f"Cannot write {output}: {directory} is not a directory. Give another --out.")
