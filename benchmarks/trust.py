"""How far a network from the default model can be trusted. Each part prints a table.

simulated  edges found and false edges, over a grid of sites and years
confounded the same under local drivers, and the coverage of effects and of what-if runs
real       given a data directory, the edges in four real surveys, and their agreement with the published webs
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from harness import markdown
from scipy.special import expit
from uncertainty import average_precision

import pdbn_jax as pdbn

SPECIES, EDGES, STRENGTH = 20, 20, 1.5
SITES, YEARS = (1, 10, 30, 100), (5, 10, 30)
COVARIATES = {
    "tatoosh": ["mussel_removal"],
    "france_fish": [],
    "portal": ["krat_exclosure", "rodent_removal", "spectabilis_removal"],
    "hakai": [],
}
WEBS = ("trophic", "nontrophic")
SHUFFLES = 999
BURN_IN, DRIVER_AUTOCORRELATION = 10, 0.7
WHAT_IF_STEPS, WHAT_IF_PATHS = 5, 500


def draw_signs(rng):
    """Signs as [source, target], with at most two parents for a species."""
    signs = np.zeros((SPECIES, SPECIES), int)
    for target in rng.choice(2 * SPECIES, EDGES, replace=False) // 2:
        free = np.flatnonzero((signs[:, target] == 0) & (np.arange(SPECIES) != target))
        signs[rng.choice(free), target] = rng.choice([-1, 1])
    return signs


class Community:
    """Each species has its own rates, and its own response to two habitat gradients, the weather and a local driver."""

    def __init__(self, effects, site_count, rng, driver_sd=0.0):
        habitat = rng.normal(size=(site_count, 2)) @ rng.normal(0, 0.7, (2, SPECIES))
        self.baseline, self.persistence = rng.normal(-1, 0.8, SPECIES) + habitat, rng.normal(2, 0.5, SPECIES)
        self.effects, self.weather_response = effects, rng.normal(0.5, 0.3, SPECIES)
        self.driver_response = driver_sd * rng.normal(size=SPECIES)

    def simulate_states(self, state, step_count, rng, removed=()):
        """Return the states after each step. `state` is (paths…, sites, species), and each path has its own weather."""
        states, driver = [], rng.normal(size=(*state.shape[:-1], 1))
        is_kept = ~np.isin(range(SPECIES), removed)
        for _ in range(step_count):
            state, weather = state & is_kept, rng.normal(size=(*state.shape[:-2], 1, 1))
            driver = DRIVER_AUTOCORRELATION * driver + rng.normal(
                0, np.sqrt(1 - DRIVER_AUTOCORRELATION**2), driver.shape
            )
            logit = self.baseline + self.persistence * state + (state - 0.5) @ self.effects
            state = rng.random(state.shape) < expit(
                logit + weather * self.weather_response + driver * self.driver_response
            )
            states.append(state)
        return np.stack(states, axis=-2)

    def simulate_survey(self, year_count, rng):
        states = self.simulate_states(rng.random(self.baseline.shape) < 0.5, BURN_IN + year_count, rng)
        return pdbn.Survey.from_arrays(states[:, BURN_IN:])


def run_trial(sites, years, seed):
    """The true and the false edges learnt from a planted web, and the edges learnt from unrelated species."""
    rng = np.random.default_rng(seed)
    signs = draw_signs(rng)
    surveys = [Community(size * signs, sites, rng).simulate_survey(years, rng) for size in (STRENGTH, 0)]
    found, unrelated = (pdbn.learn(survey).network for survey in surveys)
    true = (found.signs * signs > 0).sum()
    return true, len(found) - true, len(unrelated)


def tabulate_recovery(replicates):
    rows = []
    for sites, years in itertools.product(SITES, YEARS):
        means = np.mean([run_trial(sites, years, seed) for seed in range(replicates)], axis=0)
        rows.append([sites, years, sites * (years - 1), *(f"{mean:.1f}" for mean in means)])
    columns = ["Sites", "Years", "Transitions", f"Found, of {EDGES}", "False", "False, with no true edges"]
    return pd.DataFrame(rows, columns=columns)


def measure_calibration(driver_sd, seed):
    """Return the edge counts and the coverages for one survey of 30 sites and 30 years."""
    rng = np.random.default_rng(seed)
    effects = draw_signs(rng) * rng.uniform(1, 2, (SPECIES, SPECIES))
    community = Community(effects, 30, rng, driver_sd)
    survey = community.simulate_survey(30, rng)
    fit, row = pdbn.learn(survey), {}
    row[f"Found, of {EDGES}"] = found_count = (fit.network.signs * effects > 0).sum()
    row["False"] = len(fit.network) - found_count
    unadjusted = pdbn.learn(survey, start={"factor_count": 0}).network
    row["False, without factors"] = len(unadjusted) - (unadjusted.signs * effects > 0).sum()
    table, truth = fit.estimate_effects(), effects[~np.eye(SPECIES, dtype=bool)]
    is_covered = ((table["low"] <= truth) & (truth <= table["high"]))[table["effect"].notna()]
    row["Coverage, edges"] = is_covered[truth[is_covered.index] != 0].mean()
    row["Coverage, other pairs"] = is_covered[truth[is_covered.index] == 0].mean()

    source, start = (
        np.count_nonzero(effects, axis=1).argmax(),
        np.tile(survey.presence[:, -1] > 0, (WHAT_IF_PATHS, 1, 1)),
    )
    baseline, scenario = (
        community.simulate_states(start, WHAT_IF_STEPS, np.random.default_rng(seed), removed)[:, :, -1].mean((0, 1))
        for removed in ([], [source])
    )
    table = fit.what_if(remove=survey.species[source], steps=WHAT_IF_STEPS).occupancy.assign(truth=scenario - baseline)
    is_covered = table["truth"].between(table["difference_low"], table["difference_high"])
    return row | {"Coverage, what-if": is_covered[effects[source] != 0].mean()}


def tabulate_calibration(replicates):
    rows = {
        name: pd.DataFrame([measure_calibration(driver_sd, seed) for seed in range(replicates)]).mean()
        for name, driver_sd in {"None": 0.0, "Strong": 1.5}.items()
    }
    return pd.DataFrame(rows).T.map("{:.2f}".format).rename_axis("Local driver").reset_index()


def compare_with_web(fit, web):
    """Signed edges against a published web. Chance is that web with the species' names shuffled."""
    species, rng = pd.Index(fit.survey.species), np.random.default_rng(0)
    web = web[web["source"].isin(species) & web["target"].isin(species)]
    listed, pairs = np.zeros((2, len(species), len(species)), bool), ~np.eye(len(species), dtype=bool)
    listed[
        (web["sign"] == "-").to_numpy(int), species.get_indexer(web["source"]), species.get_indexer(web["target"])
    ] = 1
    probability = np.stack([fit.edge_probability[sign] for sign in "+-"])[:, pairs].ravel()

    def compute_precision(order):
        return average_precision(probability, listed[:, order][..., order][:, pairs].ravel())

    ours = compute_precision(np.arange(len(species)))
    chance = np.array([compute_precision(rng.permutation(len(species))) for _ in range(SHUFFLES)])
    return {
        "Published edges": listed[:, pairs].sum(),
        "Ours among them": (listed & np.stack([fit.network.signs > 0, fit.network.signs < 0])).sum(),
        "Average precision": f"{ours:.3f}",
        "Base rate": f"{listed[:, pairs].mean():.3f}",
        "p": f"{(1 + (chance >= ours).sum()) / (1 + SHUFFLES):.3f}",
    }


def tabulate_real_surveys(directory):
    rows = []
    for name, covariates in COVARIATES.items():
        fit = pdbn.learn(pdbn.read_survey(directory / name / "survey.csv", covariates=covariates))
        row = {"Survey": name, "Species": len(fit.survey.species), "Transitions": fit.n_transitions}
        row["Edges"] = len(fit.network)
        webs = [path for web in WEBS if (path := directory / name / f"{web}.csv").exists()]
        rows += [row | {"Web": path.stem} | compare_with_web(fit, pd.read_csv(path)) for path in webs] or [row]
    return pd.DataFrame(rows, dtype=object).fillna("")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "data", nargs="?", type=Path, help=f"a directory of {', '.join(COVARIATES)}, each with survey.csv"
    )
    parser.add_argument("--replicates", type=int, default=4, help="simulated surveys of each size and kind")
    arguments = parser.parse_args()
    print(markdown(tabulate_recovery(arguments.replicates)), flush=True)
    print("\n" + markdown(tabulate_calibration(arguments.replicates)), flush=True)
    if arguments.data:
        print("\n" + markdown(tabulate_real_surveys(arguments.data)))


if __name__ == "__main__":
    main()
