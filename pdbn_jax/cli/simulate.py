from pathlib import Path
from typing import TYPE_CHECKING, Literal

import pdbn_jax as pdbn
from pdbn_jax.cli.model_files import load_model
from pdbn_jax.cli.options import parse_assignments, protect_inputs
from pdbn_jax.errors import InputError, check_integer

if TYPE_CHECKING:
    from pdbn_jax.data.network import Network
    from pdbn_jax.models.protocol import Model

DEFAULT_PARAMETER = 0.8


def simulate(
    network: Path | None = None,
    *,
    out: Path,
    web: Literal["random", "niche"] = "random",
    species: int = 10,
    max_parents: int = 2,
    network_out: Path | None = None,
    model: str = "foodweb",
    parameter: list[str] | None = None,
    times: int = 30,
    sites: int = 1,
    protected_from: int | None = None,
    seed: int = 0,
) -> None:
    """Simulate a survey from a network file or a random web.

    Args:
        network: A table of source,target,sign or of prey,predator. Without it, a web is drawn.
        out: The survey file to write.
        web: How to draw the web: ranked at random, or from the niche model.
        species: How many species a drawn web has.
        max_parents: The most incoming edges in a drawn web.
        network_out: Where to write the true network. A drawn web goes beside the survey, as NAME-network.csv.
        model: foodweb, labelled, field, or FILE.py:NAME for your own. If its labels are not + and -, each edge of a
            drawn web takes one of them at random.
        parameter: NAME=VALUE. Repeatable. In a count model, those not given are 0.8, or central if that is out of
            bounds.
        times: The length of each series.
        sites: How many series.
        protected_from: The first time at which sites are protected. By default they never are.
        seed: Seeds the web and the survey.
    """
    from pdbn_jax.io.atomic_write import stage_file
    from pdbn_jax.io.writers import write_table

    for path in filter(None, (out, network_out)):
        if path.is_dir() or path.suffix.lower() not in ("", ".csv", ".txt"):
            raise InputError(f"Cannot write {path}: give the name of a CSV file.")
    if network is None and network_out is None:
        network_out = out.with_name(f"{out.stem}-network.csv")
    protect_inputs([path for path in (out, network_out) if path], network)
    if network_out and network_out.resolve() == out.resolve():
        raise InputError("--out and --network-out are the same file. Give two.")
    check_integer("times", times, 2)
    draw = pdbn.niche_web if web == "niche" else pdbn.random_web
    definition = load_model(model)
    if network:
        true = pdbn.read_network(network, labels=definition.labels)
    else:
        true = _assign_labels(draw(species, max_parents, seed=seed), definition.labels, seed)
    parameters = _choose_default_parameters(definition)
    for name, value in parse_assignments("--parameter", parameter).items():
        try:
            parameters[name] = float(value)
        except ValueError:
            raise InputError(f'Parameter "{name}" is "{value}". Give a number.') from None
    protected = None if protected_from is None else [time >= protected_from for time in range(1, times + 1)]
    survey = pdbn.simulate(true, parameters, model=definition, times=times, sites=sites, protected=protected, seed=seed)
    if network_out:
        with stage_file(network_out) as staged:
            write_table(true.edges(), staged)
            pdbn.write_survey(survey, out)
    else:
        pdbn.write_survey(survey, out)
    print(f"Wrote {survey} to {out}")
    if network_out:
        print(f"Wrote {true} to {network_out}")


def _assign_labels(web: "Network", labels: tuple[str, ...], seed: int) -> "Network":
    import numpy as np

    if set(labels) == set(web.labels):
        return web
    label_indices = np.random.default_rng(seed).integers(len(labels), size=len(web))
    return pdbn.Network(web.species, np.c_[web.links[:, :2], label_indices], labels)


def _choose_default_parameters(model: "Model") -> dict[str, float]:
    parameters = dict.fromkeys(model.required_parameters, DEFAULT_PARAMETER)
    if isinstance(model, pdbn.CountModel):
        for (name, (low, high)), central_value in zip(model.bounds.items(), model.central_theta):
            if not low < DEFAULT_PARAMETER < high:
                parameters[name] = central_value
    return parameters
