"""The accuracy and run time of edge probabilities and the posterior. Each part prints a table.

accuracy     average precision and calibration on the stand-in for the paper's web
calibration  simulation-based calibration of the sampler
levels       the gain in average precision from the block prior, on webs with trophic levels
summing      the time of edge_probabilities relative to that of the structure step
posterior    the time of a default posterior
"""

import argparse
import itertools
from functools import partial

import numpy as np
import pandas as pd
from harness import THETA, Size, markdown, standin, timed, warm_seconds, workload
from scipy import stats

import pdbn_jax as pdbn

BIN_COUNT = 10
RANKED_DRAW_COUNT = 99  # the number of draws among which the true value is ranked
THINNING = 5


def simulate_survey(web, sites, seed, theta=THETA):
    protected = np.arange(30) >= 12
    return pdbn.simulate(web, theta, model="foodweb", times=30, sites=sites, protected=protected, seed=seed)


def get_edge_predictions(fit, web):
    """Return every signed edge's probability, and whether it is true."""
    pairs, signs = ~np.eye(len(web.species), dtype=bool), web.signs
    probability = np.r_[fit.edge_probability["+"][pairs], fit.edge_probability["-"][pairs]]
    return probability, np.r_[signs[pairs] > 0, signs[pairs] < 0]


def average_precision(probability, is_true):
    """Return the mean, over true edges, of the precision among the edges that are at least as probable."""
    is_ranked_higher = probability >= probability[is_true, None]
    return np.mean((is_ranked_higher & is_true).sum(1) / is_ranked_higher.sum(1))


def compute_calibration_error(probability, is_true):
    """Return the expected calibration error, with bins of equal width."""
    bins = (probability * BIN_COUNT).astype(int).clip(max=BIN_COUNT - 1)
    return abs(np.bincount(bins, probability - is_true)).sum() / len(is_true)


def format_mean_and_error(values):
    return f"{np.mean(values):.3f} ± {stats.sem(values):.3f}"


def measure_accuracy(replicates=20):
    web = standin()
    for sites in (1, 5):
        fits = [
            pdbn.learn(simulate_survey(web, sites, seed), model="foodweb", max_parents=4) for seed in range(replicates)
        ]
        runs = [get_edge_predictions(fit, web) for fit in fits]
        selected = [fit.network_at(0.2).signs for fit in fits]
        is_false = np.concatenate([(signs != web.signs)[signs != 0] for signs in selected])
        yield {
            "sites": sites,
            "average precision": format_mean_and_error([average_precision(*run) for run in runs]),
            "calibration error": f"{compute_calibration_error(*map(np.concatenate, zip(*runs))):.3f}",
            "edges in network_at(0.2)": f"{len(is_false) / replicates:.1f}",
            "share of them false": f"{is_false.mean():.3f}",
        }


def sample_from_prior(rng, species=4, max_parents=1):
    """Draw θ, the odds and a network from the documented priors, with no code shared with the sampler."""
    theta, odds = dict(zip(THETA, rng.random(len(THETA)))), np.exp(rng.normal(-np.log(species), 2))
    sets = np.array(
        [s for s in itertools.product((-1, 0, 1), repeat=species - 1) if np.count_nonzero(s) <= max_parents]
    )
    weights = odds ** np.count_nonzero(sets, axis=1)
    columns = rng.choice(sets, species, p=weights / weights.sum())
    return theta, odds, pdbn.Network.from_signs(np.array([np.insert(s, i, 0) for i, s in enumerate(columns)]).T)


def measure_calibration(replicates=300):
    """Simulation-based calibration: for a correct sampler, the true value's rank among the draws is uniform."""
    rng, ranks = np.random.default_rng(0), []
    while len(ranks) < replicates:
        theta, odds, web = sample_from_prior(rng)
        seed = int(rng.integers(1 << 31))
        survey = simulate_survey(web, 2, seed, theta)
        # A constant species is forbidden as a parent, which changes the prior. Selecting on the data adds no bias.
        if not np.ptp(survey.presence[:, :-1], axis=(0, 1)).all():
            continue
        result = pdbn.posterior(
            survey, model="foodweb", max_parents=1, draws=RANKED_DRAW_COUNT * THINNING, chains=1, seed=seed
        )
        draws = {name: values.to_numpy()[0, ::THINNING] for name, values in result.draws["posterior"].items()}
        ranks.append({name: (draws[name] < value).sum() for name, value in (theta | {"odds": odds}).items()})
    for name, parameter_ranks in pd.DataFrame(ranks).items():
        counts = np.bincount(parameter_ranks * BIN_COUNT // (RANKED_DRAW_COUNT + 1), minlength=BIN_COUNT)
        yield {
            "parameter": name,
            "ranks by tenth": " ".join(map(str, counts)),
            "p of uniformity (χ²)": f"{stats.chisquare(counts).pvalue:.2f}",
            "in the 90% interval": f"{parameter_ranks.between(5, RANKED_DRAW_COUNT - 5).mean():.3f}",
        }


def generate_layered_web(rng, level):
    """Give each consumer 1 or 2 prey one level below. Prey with under 3 parents get a − edge with probability 0.6."""
    signs = np.zeros((len(level),) * 2, int)
    for predator in np.flatnonzero(level):
        signs[rng.choice(np.flatnonzero(level == level[predator] - 1), rng.integers(1, 3), replace=False), predator] = 1
    for prey, predator in rng.permutation(np.argwhere(signs)):
        if rng.random() < 0.6 and np.count_nonzero(signs[:, prey]) < 3:
            signs[predator, prey] = -1
    return pdbn.Network.from_signs(signs)


def measure_level_gain(replicates=20):
    """Levels forbid some edges and weight the others. The middle column only forbids, to separate the two effects."""
    level = np.repeat(range(4), [5, 5, 4, 2])
    webs = [generate_layered_web(np.random.default_rng(seed), level) for seed in range(replicates)]
    species_levels = dict(zip(webs[0].species, level.tolist()))
    non_rising_edges = [
        (a, b, "+") for a, b in itertools.permutations(species_levels, 2) if species_levels[a] >= species_levels[b]
    ]
    knowledge = {
        "no levels": None,
        "+ edges must rise": pdbn.Knowledge(forbidden=non_rising_edges),
        "block prior": pdbn.Knowledge(levels=species_levels),
    }

    def compute_precision(sites, seed, knowledge):
        fit = pdbn.learn(simulate_survey(webs[seed], sites, seed), model="foodweb", max_parents=3, knowledge=knowledge)
        return average_precision(*get_edge_predictions(fit, webs[seed]))

    for sites in (1, 3):
        precisions = {
            name: [compute_precision(sites, seed, option) for seed in range(replicates)]
            for name, option in knowledge.items()
        }
        precisions["gain over no levels"] = np.subtract(precisions["block prior"], precisions["no levels"])
        yield {"sites": sites} | {name: format_mean_and_error(values) for name, values in precisions.items()}


def time_edge_probabilities(replicates=5):
    for size in (Size(100, 3, 30), Size(100, 3, 200), Size(100, 3, 2000)):
        options = {"model": "foodweb", "max_parents": size.parents, "exhaustive": True}
        options["edge_penalty"] = np.log(size.species)
        step, total = (
            warm_seconds(partial(function, workload(size)[0], THETA, **options), replicates)
            for function in (pdbn.structure_step, pdbn.edge_probabilities)
        )
        yield {
            "n, k, T": size,
            "structure step (s)": f"{step:.3f}",
            "edge_probabilities (s)": f"{total:.3f}",
            "ratio": f"{total / step:.1f}",
        }


def time_posterior(replicates=1):
    """A call compiles the sampler unless its shapes are cached. The first also imports, and compiles the fit."""
    for seed, sites in itertools.product(range(replicates), (1, 5)):
        result, seconds = timed(
            partial(pdbn.posterior, simulate_survey(standin(), sites, seed), model="foodweb", max_parents=4)
        )
        yield {
            "sites": sites,
            "seconds": f"{seconds:.1f}",
            "of which compiling": f"{result.timings['compile']:.1f}",
            "highest R-hat": f"{result.intervals['r_hat'].max():.3f}",
            "fewest effective draws": f"{result.intervals['ess'].min():.0f}",
            "divergences": int(result.draws["sample_stats"]["diverging"].sum()),
        }


PARTS = {
    "accuracy": measure_accuracy,
    "calibration": measure_calibration,
    "levels": measure_level_gain,
    "summing": time_edge_probabilities,
    "posterior": time_posterior,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument(
        "--replicates", type=int, help="the number of replicates per row; the default depends on the part"
    )
    options = parser.parse_args()
    for name in options.parts:
        rows = PARTS[name](options.replicates) if options.replicates else PARTS[name]()
        print(f"## {name}\n\n{markdown(pd.DataFrame(rows), 'blackjax')}\n", flush=True)
