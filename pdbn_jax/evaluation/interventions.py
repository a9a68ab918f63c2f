"""What-if runs from a fit. `Fit.what_if` documents them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Int

from pdbn_jax.data.names import get_indices
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import get_covariate, get_covariate_names, is_known
from pdbn_jax.errors import InputError, check_choice, check_integer, check_number, format_names
from pdbn_jax.evaluation.effects import Names, estimate_effects, has_effects, to_name_list
from pdbn_jax.evaluation.forecasting import align_species, build_predictor, find_visited_sites, impute_presence
from pdbn_jax.evaluation.model_draws import draw_models
from pdbn_jax.evaluation.scenarios import ScenarioResult, branch_survey, simulate_paired_paths
from pdbn_jax.models.protocol import Counterfactual, EffectModel
from pdbn_jax.results import FitResult
from pdbn_jax.runtime.context import ProgressCallback

type CovariateValues = Mapping[str, float | str]

PATHS_PER_DRAW = 2000  # so that an interval reflects the model's uncertainty, and little Monte Carlo error
MAX_PATHS_PER_SITE = 400


@dataclass(frozen=True)
class Intervention:
    """The arguments of `Fit.what_if` that define the change."""

    steps: int
    remove: list[str]
    protect: bool | None
    covariates: dict[str, float | str]
    sites: list[str] | None

    @classmethod
    def from_arguments(
        cls, steps: int, remove: Names, protect: bool | None, covariates: CovariateValues | None, sites: Names | None
    ) -> Self:
        check_integer("steps", steps, 1)
        if not isinstance(protect, bool | np.bool_ | None):
            raise InputError(
                f"protect is {protect!r}. Give True, or False to lift protection, and name sites in `sites`."
            )
        if not isinstance(covariates, Mapping | None):
            raise InputError(f'covariates must be a mapping, such as {{"burnt": 1}}, got {covariates!r}.')
        if protect is not None and "protected" in (covariates or {}):
            raise InputError('protect and covariates["protected"] are both given. Give only one.')
        site_names = None if sites is None else to_name_list(sites)
        return cls(steps, to_name_list(remove), protect, dict(covariates or {}), site_names)

    def format_description(self, site_count: int) -> str:
        changes = [f"{format_names(self.remove)} removed"] if self.remove else []
        if self.protect is not None:
            changes.append("protection" if self.protect else "no protection")
        changes += [f"{name} = {value}" for name, value in self.covariates.items()]
        steps = "1 step" if self.steps == 1 else f"{self.steps:,} steps"
        sites = "1 site" if site_count == 1 else f"{site_count:,} sites"
        return f"After {steps} at {sites}, with {' and '.join(changes) or 'nothing changed'}."


def simulate_intervention(
    fit: FitResult, survey: Survey, intervention: Intervention, draws: int, seed: int, progress: ProgressCallback | None
) -> ScenarioResult:
    check_integer("draws", draws, 2)
    check_integer("seed", seed)
    survey, _ = align_species(fit, survey)
    survey = survey.at_sites(_select_sites(survey, intervention.sites))
    is_removed = np.isin(range(len(survey.species)), get_indices(intervention.remove, survey.species))
    values = {name: _parse_covariate(fit, name, value) for name, value in intervention.covariates.items()}
    if intervention.protect is not None:
        _check_protection(fit)
        values["protected"] = float(intervention.protect)
    site_count = len(survey.sites)
    path_count = int(np.clip(PATHS_PER_DRAW // site_count, 1, MAX_PATHS_PER_SITE))
    baseline_survey, start_times = branch_survey(survey, intervention.steps, path_count)
    scenario_survey = _set_covariates(baseline_survey, values, len(survey.times)) if values else None
    counterfactual = Counterfactual(baseline_survey, is_removed)

    site, times = np.tile(np.arange(site_count), path_count), start_times.repeat(site_count, axis=1)
    initial_presence, rng, means = impute_presence(fit, survey)[site, -1], np.random.default_rng(seed), []
    model_draws = draw_models(fit, draws, rng)
    for model_draw in model_draws:
        effects_seed = rng.integers(1 << 62)  # common random numbers: both arms get the same draw of the effects
        predictors = [
            build_predictor(fit, arm_survey, *model_draw, np.random.default_rng(effects_seed), counterfactual)
            for arm_survey in (baseline_survey, scenario_survey)
            if arm_survey
        ]
        means.append(
            simulate_paired_paths(predictors[0], predictors[-1], site, times, initial_presence, is_removed, rng)
        )
        if np.isnan(means[-1].occupancy[:, -1]).all():
            raise InputError("A covariate that the model needs is never known at these sites. Fill it in.")
        if progress:
            progress("Simulating", len(means) / len(model_draws))
    notes = _describe_missing_information(fit, intervention)
    return ScenarioResult.from_draws(intervention.format_description(site_count), survey.species, means, notes)


def _parse_covariate(fit: FitResult, name: str, value: float | str) -> float | str:
    """Return `value` in the covariate's type. Raise if the fitted survey has no information on its effect."""
    check_choice("covariate", name, get_covariate_names(fit.survey))
    if not fit.get_definition().uses_covariate(name):
        raise InputError(f'The {fit.model} model does not use covariate "{name}", so setting it would change nothing.')
    fitted_values = get_covariate(fit.survey, name)[:, :-1][fit.survey.paired]
    fitted_values = np.unique(fitted_values[is_known(fitted_values)])
    if len(fitted_values) < 2:
        raise InputError(f'Covariate "{name}" is constant in the fitted survey, so its effect is not estimable.')
    if fitted_values.dtype.kind != "f":
        check_choice(f'value of "{name}"', str(value), fitted_values.tolist())
        return str(value)
    try:
        number = float(value)
    except TypeError, ValueError:
        raise InputError(f'Covariate "{name}" is numeric, so its value must be a number, got {value!r}.') from None
    check_number(f'covariates["{name}"]', number)
    if not fitted_values[0] <= fitted_values.dtype.type(number) <= fitted_values[-1]:
        raise InputError(
            f'covariates["{name}"] must be within its range in the fitted survey, {fitted_values[0]:g} to '
            f"{fitted_values[-1]:g}, got {number:g}. The fit has no information outside that range."
        )
    return number


def _set_covariates(survey: Survey, values: CovariateValues, start_time: int) -> Survey:
    """Return `survey` with each of `values` at every site from `start_time` on."""
    is_future = np.arange(len(survey.times)) >= start_time
    arrays = {name: np.where(is_future, value, get_covariate(survey, name)) for name, value in values.items()}
    protected = arrays.pop("protected", survey.protected)
    return replace(survey, protected=protected, covariates={**survey.covariates, **arrays})


def _describe_missing_information(fit: FitResult, intervention: Intervention) -> list[str]:
    if not isinstance(fit.definition, EffectModel):
        return []
    if not has_effects(fit):
        return ["This result was saved in format 1, so these intervals are too narrow. Refit it for calibrated ones."]
    effects = estimate_effects(fit, intervention.remove, None)
    inestimable = effects[effects["effect"].isna() & ~effects["target"].isin(intervention.remove)]
    return [
        f'The effect of "{source}" is not estimable for {format_names(targets)}. Their rows reflect the prior.'
        for source, targets in inestimable.groupby("source", sort=False)["target"]
    ]


def _select_sites(survey: Survey, names: list[str] | None) -> Int[np.ndarray, " sites"]:
    visited = find_visited_sites(survey)
    selected = visited if names is None else np.unique(get_indices(names, survey.sites, "site"))
    if not len(selected):
        raise InputError("sites is empty. Name at least one, or leave it out for all.")
    if unvisited := [survey.sites[site] for site in np.setdiff1d(selected, visited)]:
        raise InputError(
            f"Site {format_names(unvisited)} was never visited, so it has no state to start from. Leave it out."
        )
    return selected


def _check_protection(fit: FitResult) -> None:
    if not fit.get_definition().uses_covariate("protected"):
        raise InputError(f'The {fit.model} model does not use protection. Add "protected" to its covariates.')
    if not np.isin([0, 1], get_covariate(fit.survey, "protected")[:, :-1][fit.survey.paired]).all():
        raise InputError(
            "This fit cannot know what protection does, since its survey does not have both protected and unprotected "
            "steps. Learn from one that does, and name the column with `protected` (--protected)."
        )
