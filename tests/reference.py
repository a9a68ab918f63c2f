"""The foodweb model in plain NumPy, and brute force for its structure step. It shares no sums with the package."""

import itertools

import numpy as np

import pdbn_jax as pdbn

THETA = {"epsilon": 0.6, "rho_plus": 0.7, "rho_minus": 0.45, "mu": 0.85}
DOUBT = 0.05


def simulated(species=6, times=30, sites=2, parents=2, seed=0, missing=0.0):
    """A survey, protected in its second half and with a share of its cells unobserved, and the true network."""
    web, protected = pdbn.random_web(species, parents, seed=seed), np.arange(times) >= times // 2
    survey = pdbn.simulate(web, THETA, model="foodweb", times=times, sites=sites, protected=protected, seed=seed)
    hidden = np.random.default_rng(seed).random(survey.presence.shape) < missing
    return pdbn.Survey.from_arrays(np.where(hidden, np.nan, survey.presence), protected=protected), web


def foodweb(theta, present, active, labels, protected):
    """The chance of presence. `active` counts the parents present by label, and `labels` are the parents' own."""
    fed = 1 - (1 - theta["rho_plus"]) ** active["+"] if "+" in labels else 1
    survival = fed * (1 - theta["rho_minus"]) ** active["-"]
    return np.where(protected, 1, theta["mu"]) * np.where(present, survival, theta["epsilon"])


class Reference:
    """A survey's transitions. A parent set is a tuple of (source, label), with species by their place in the survey."""

    def __init__(self, survey, chance=foodweb, labels=("+", "-")):
        self.chance, self.labels, self.count = chance, labels, len(survey.species)
        protected = np.zeros(survey.presence.shape[:2]) if survey.protected is None else survey.protected
        rows = []
        for series, cover in zip(survey.presence.astype(float), protected):
            last = np.nanmean(survey.presence, (0, 1)) > 0.5
            for now, later, covered in zip(series, series[1:], cover):
                last = np.where(np.isnan(now), last, now)
                if not (np.isnan(now).all() or np.isnan(later).all() or np.isnan(covered)):
                    rows.append((last, later, ~np.isnan(now + later), np.isnan(now).any(), covered))
        self.before, self.after, self.observed, self.guessed, self.protected = map(np.array, zip(*rows))

    def chances(self, theta, target, parents):
        active = {kind: sum(self.before[:, j] for j, label in parents if label == kind) for kind in self.labels}
        chance = self.chance(theta, self.before[:, target], active, [label for _, label in parents], self.protected)
        return np.where(self.guessed & (chance % 1 == 0), abs(chance - DOUBT), chance)

    def score(self, theta, target, parents):
        chance = self.chances(theta, target, parents)
        with np.errstate(divide="ignore"):
            return np.log(np.where(self.after[:, target] == 1, chance, 1 - chance)[self.observed[:, target]]).sum()

    def log_likelihood(self, theta, network):
        return sum(self.score(theta, target, parents_of(network, target)) for target in range(self.count))

    def scores(self, theta, target, most, cost=lambda source, target, label: 0.0):
        """Every set's score less its costs, with fewer edges first, then by species, then by label."""
        others = [source for source in range(self.count) if source != target]
        sets = (
            tuple(zip(sources, labels))
            for size in range(most + 1)
            for sources in itertools.combinations(others, size)
            for labels in itertools.product(self.labels, repeat=size)
        )
        return {s: self.score(theta, target, s) - sum(cost(j, target, label) for j, label in s) for s in sets}

    def optimum(self, theta, most, penalty):
        """The best objective, and each species' first set among those that tie for its best."""
        scores = [self.scores(theta, target, most, lambda *_: penalty) for target in range(self.count)]
        tops = [max(own.values()) for own in scores]
        return sum(tops), [next(s for s in own if own[s] >= top - 1e-9) for own, top in zip(scores, tops)]


def parents_of(network, target):
    return tuple((source, network.labels[label]) for source, to, label in network.links.tolist() if to == target)


def parent_sets(network):
    return [parents_of(network, target) for target in range(len(network.species))]
