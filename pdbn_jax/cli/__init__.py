"""The `pdbn` command. Each subcommand imports the library only when it runs, so that `--help` is quick."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from functools import wraps
from pathlib import Path

from cyclopts import App, CycloptsError, Parameter

from pdbn_jax import __version__
from pdbn_jax.cli import compare, learn, plot, posterior, predict, simulate, validate
from pdbn_jax.cli.results import COMMAND_ARGUMENTS, INTERRUPTED_EXIT_CODE
from pdbn_jax.cli.streams import guard_stream
from pdbn_jax.errors import InfeasibleError, InputError

app = App(
    name="pdbn",
    help="Learn who helps and who harms whom from presence/absence time series.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
COMMANDS: list[Callable[..., int | None]] = [
    learn.learn,
    posterior.posterior,
    plot.plot,
    predict.predict,
    validate.validate,
    simulate.simulate,
    compare.compare,
]
BROKEN_PIPE_EXIT_CODE = 141


def _use_disk_cache(command: Callable[..., int | None]) -> Callable[..., int | None]:
    """Install the cache only once the arguments are parsed, because that imports JAX."""

    @wraps(command)
    def run_command(*arguments: object, **options: object) -> int | None:
        from pdbn_jax.runtime.disk_cache import install_disk_cache

        install_disk_cache()
        return command(*arguments, **options)

    return run_command


for order, command in enumerate(COMMANDS):
    app.command(_use_disk_cache(command), sort_key=order)


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    COMMAND_ARGUMENTS.set(arguments)
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except (CycloptsError, InputError, InfeasibleError) as error:
        print(f"pdbn: {error}", file=sys.stderr)
        return 3 if isinstance(error, InfeasibleError) else 2
    except KeyboardInterrupt:
        print("pdbn: interrupted.", file=sys.stderr)
        return INTERRUPTED_EXIT_CODE


def main() -> None:
    sys.stdout = stdout = guard_stream(sys.stdout)
    sys.stderr = guard_stream(sys.stderr)
    logging.basicConfig(format="pdbn: %(message)s")
    # Dask logs a traceback when a client that has lost its scheduler is closed. The InputError already reports that.
    logging.getLogger("distributed.client").addFilter(lambda record: not record.exc_info)
    # Every job is a new process, so compiled kernels are kept on disk. JAX reads these when it is imported.
    cache_directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pdbn-jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache_directory))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    # Collecting garbage during imports, and tearing the libraries down, would each take a tenth of a short job.
    gc.set_threshold(200_000)
    exit_code = run()
    stdout.flush()
    if isinstance(stdout.write_error, BrokenPipeError):  # as after `| head`
        exit_code = exit_code or BROKEN_PIPE_EXIT_CODE
    elif stdout.write_error:
        reason = stdout.write_error.strerror
        print(f"pdbn: Cannot write standard output: {reason}. Output files are not affected.", file=sys.stderr)
        exit_code = exit_code or 2
    sys.stderr.flush()
    os._exit(exit_code)
