from pathlib import Path

import pdbn_jax as pdbn
from pdbn_jax.cli.options import Learning
from pdbn_jax.cli.reading import Reading
from pdbn_jax.cli.results import OutputOptions, fit_and_save


def learn(
    survey: Path, /, *, output: OutputOptions, reading: Reading = Reading(), learning: Learning = Learning()
) -> int:
    """Learn a signed network from a survey.

    Args:
        survey: A table of presence: text or Excel, wide or long.
    """
    return fit_and_save(pdbn.learn, pdbn.Fit, survey, output, reading, learning)
