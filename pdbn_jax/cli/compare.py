from pathlib import Path

import pdbn_jax as pdbn
from pdbn_jax.cli.model_files import load_model
from pdbn_jax.errors import InputError


def compare(found: Path, true: Path, /, *, label: list[str] | None = None, model: str | None = None) -> None:
    """Compare a learnt network with a known one.

    Args:
        found: A result's directory, or a table of edges.
        true: The same, for the known network.
        label: A label that the tables' sign column may hold. Repeatable. By default a result's labels, or + and -.
        model: Take the labels from this model: field, foodweb, labelled or FILE.py:NAME.
    """
    if label and model:
        raise InputError("--label and --model both set the labels. Give one.")
    fits = {path: pdbn.load(path) for path in (found, true) if path.is_dir()}
    given_labels = load_model(model).labels if model else label or ()
    result_labels = [name for fit in fits.values() for name in fit.network.labels]
    labels = tuple(dict.fromkeys([*given_labels, *result_labels])) or None
    found_result, true_result = (fits.get(path) or pdbn.read_network(path, labels=labels) for path in (found, true))
    print(pdbn.compare(found_result, true_result if isinstance(true_result, pdbn.Network) else true_result.network))
