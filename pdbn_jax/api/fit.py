"""The public result types: the plain data of `pdbn_jax.results`, with methods that call the functions of it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from pdbn_jax.api.arguments import check_survey
from pdbn_jax.data.survey import Survey
from pdbn_jax.evaluation.effects import Names, estimate_covariate_effects, estimate_effects
from pdbn_jax.evaluation.forecasting import forecast_next_step, predict_presence
from pdbn_jax.evaluation.interventions import CovariateValues, Intervention, simulate_intervention
from pdbn_jax.evaluation.predictive import run_predictive_check
from pdbn_jax.evaluation.scenarios import ScenarioResult
from pdbn_jax.io.atomic_write import FilePath
from pdbn_jax.io.result_store import read_result
from pdbn_jax.models.protocol import Model
from pdbn_jax.report.page import render_notebook
from pdbn_jax.report.saving import export_result, save_result
from pdbn_jax.results import FitResult, PosteriorResult
from pdbn_jax.runtime.context import ProgressCallback

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Scenario(ScenarioResult):
    """The result of `Fit.what_if`. Its base class, `ScenarioResult`, documents the attributes."""

    def plot(self, species: Names | None = None) -> Figure:
        """Draw the occupancy by step in both arms, in one panel per species: by default the 12 that change most."""
        from pdbn_jax.report.trajectory_plot import plot_trajectories  # matplotlib is slow to import

        return plot_trajectories(self, species)

    def export(self, path: FilePath, species: Names | None = None) -> None:
        """Write the figure of `plot` as .pdf, .svg or .png."""
        from pdbn_jax.report.trajectory_plot import write_trajectories

        write_trajectories(self, path, species)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(FitResult):
    """The result of `learn`. Its base class, `FitResult`, documents the attributes."""

    def estimate_effects(self, sources: Names | None = None, targets: Names | None = None) -> pd.DataFrame:
        """Return a row for each ordered pair, selected or not: by default all of them.

        `effect` is the change in the target's log-odds of presence at the next step, for the source present against
        absent, given the target's other parents. `low` and `high` are its 95% interval. All three are NaN where the
        effect is not estimable. `probability` is that of an edge of either sign.
        """
        return estimate_effects(self, sources, targets)

    def estimate_covariate_effects(self) -> pd.DataFrame:
        """Return `species`, `covariate`, and the `effect` in log-odds with its 95% interval from `low` to `high`.

        The effect is per unit of a numeric covariate, or of a category against the first. It is NaN if not estimable.
        """
        return estimate_covariate_effects(self)

    def predict(self, survey: Survey) -> Float[np.ndarray, "sites steps species"]:
        """Return each species' probability of presence at the next step, given only the records up to the current one.

        `[site, t]` is the forecast of `t + 1`, and is NaN if the site was not visited at `t`. Sites and species are
        matched by name, and the result follows `survey`. A fitted species that it lacks is unobserved.
        """
        check_survey(survey)
        return predict_presence(self, survey)

    def forecast(self, survey: Survey | None = None) -> pd.DataFrame:
        """Forecast the step after each site's last visit in `survey`, by default the fitted one.

        A row has the `site`, its `last_visit`, a `species`, whether it was `present` then, and its `probability` next.
        """
        return forecast_next_step(self, self._resolve_survey(survey))

    def what_if(
        self,
        survey: Survey | None = None,
        *,
        steps: int = 5,
        remove: Names = (),
        protect: bool | None = None,
        covariates: CovariateValues | None = None,
        sites: Names | None = None,
        draws: int = 100,
        seed: int = 0,
        progress: ProgressCallback | None = None,
    ) -> Scenario:
        """Return each species' probability of persisting, with an intervention and without it.

        Each site starts from its last observed state, and its covariates keep their last known values.

        Args:
            survey: the initial states. By default the fitted survey.
            remove: species to remove and keep out.
            protect: True protects the sites from now on, and False lifts their protection.
            covariates: values to set from now on, by name. Each must be within its range in the fitted survey.
            sites: where to intervene, and what to average over. By default all.
            draws: the number of draws of the network and the parameters.
        """
        intervention = Intervention.from_arguments(steps, remove, protect, covariates, sites)
        result = simulate_intervention(self, self._resolve_survey(survey), intervention, draws, seed, progress)
        return Scenario(**get_field_values(result))

    def plot(self, figure: str = "network", *, min_probability: float | None = None, ax: Axes | None = None) -> Axes:
        """Draw a figure on `ax`, or in a new one.

        `figure` is "network", "effects", "covariate_effects", "matrix", "raster", "parameters" or "convergence".
        """
        from pdbn_jax.report.figures import plot  # matplotlib is slow to import

        return plot(self, figure, min_probability, ax)

    def export(self, path: FilePath, *, figure: str = "network", min_probability: float | None = None) -> None:
        """Write a picture (.pdf, .svg, .png), a graph (.graphml, .dot, .gv) or the adjacency matrix (.csv)."""
        export_result(self, path, figure, min_probability)

    def save(self, folder: FilePath, *, include_sites: bool = False) -> Path:
        """Write the result and its report.html atomically, and return the directory that holds them.

        Only an earlier result's files are replaced. An interrupted fit does not replace a finished result: it is saved
        in the subdirectory `interrupted`. `include_sites` puts each site's name and record into report.html.
        """
        return save_result(self, folder, include_sites=include_sites)

    def _repr_html_(self) -> str:
        return render_notebook(self)

    def _resolve_survey(self, survey: Survey | None) -> Survey:
        if survey is None:
            return self.survey
        check_survey(survey)
        return survey


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(PosteriorResult, Fit):
    """The result of `posterior`: a `Fit` whose edge probabilities are averaged over draws of the parameters."""

    def predictive_check(self, replicas: int = 200, *, seed: int = 0) -> pd.DataFrame:
        """Return each species' occupancy and turnover: `observed`, and the mean and 95% range in simulated surveys.

        A small two-sided `p` marks a statistic that the model does not reproduce.
        """
        return run_predictive_check(self, replicas, seed)


def get_field_values(result: FitResult | ScenarioResult) -> dict[str, Any]:
    return {field.name: getattr(result, field.name) for field in fields(result)}


def load(folder: FilePath, *, model: Model | None = None) -> Fit:
    """Open a saved `Fit` or `Posterior`. To forecast from a model of your own, pass it: code is never saved."""
    result = read_result(folder, model)
    return (Posterior if isinstance(result, PosteriorResult) else Fit)(**get_field_values(result))
