from functools import partial
from pathlib import Path

import pdbn_jax as pdbn
from pdbn_jax.cli.options import Modelling
from pdbn_jax.cli.reading import Reading
from pdbn_jax.cli.results import OutputOptions, fit_and_save


def posterior(
    survey: Path,
    /,
    *,
    output: OutputOptions,
    draws: int = 500,
    chains: int = 4,
    reading: Reading = Reading(),
    modelling: Modelling = Modelling(),
) -> int:
    """Learn a network, and sample how sure each parameter and edge is.

    Args:
        survey: A table of presence: text or Excel, wide or long.
        draws: How many draws each chain keeps.
        chains: How many chains to run.
    """
    sample_posterior = partial(pdbn.posterior, draws=draws, chains=chains)
    return fit_and_save(sample_posterior, pdbn.Posterior, survey, output, reading, modelling)
