"""`learn`, the main job."""

import json
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pdbn_jax.api.arguments import build_problem, check_solver, validate_knowledge
from pdbn_jax.api.fit import Fit
from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.network import Network
from pdbn_jax.data.parent_sets import ParentSets
from pdbn_jax.data.survey import Survey
from pdbn_jax.data.transitions import Transitions
from pdbn_jax.errors import check_integer, format_names
from pdbn_jax.inference.edge_probabilities import compute_fit_probabilities
from pdbn_jax.inference.estimator import TrainingOptions
from pdbn_jax.inference.training import TrainingResult, train_model
from pdbn_jax.models.protocol import Model, Parameters, SearchOptions
from pdbn_jax.models.registry import resolve_model, resolve_solver
from pdbn_jax.runtime.blas import limit_blas_threads
from pdbn_jax.runtime.context import ProgressCallback, Runtime

RUNTIME_OPTIONS = ("device", "precision", "backend", "time_limit", "executor", "progress")


def learn(
    survey: Survey,
    *,
    model: str | Model = "field",
    max_parents: int | None = None,
    solver: str = "ilp",
    edge_penalty: float | None = None,
    restarts: int | None = None,
    knowledge: Knowledge | None = None,
    exhaustive: bool | None = None,
    prune: bool = True,
    time_limit: float | None = None,
    executor: Executor | None = None,
    seed: int = 0,
    start: Network | Parameters | None = None,
    max_iterations: int = 100,
    device: str | None = None,
    precision: str | None = None,
    backend: str | None = None,
    progress: ProgressCallback | None = None,
) -> Fit:
    """Learn a network, its parameters and each edge's probability.

    Args:
        model: "field", "foodweb", "labelled" or a `CountModel`.
        max_parents: the maximum number of incoming edges of a species. By default "field" adds parents while the data
            support them, and a count model allows 2.
        solver: "ilp", "search", "ilp-compact", "ilp-original", "lp", "lp-original", "em" or "mean-field".
        edge_penalty: the cost of an edge, in log-likelihood. By default it comes from a learnt prior.
        restarts: the number of starts. By default up to 60 for "ilp" and "search", and 1 for the others.
        exhaustive: True proves the network optimal, and False screens the sets. By default the amount of work decides.
        prune: False proves by enumerating every set, without branch and bound, for studies of the raw scan.
        time_limit: seconds after which to return the best network so far. Ctrl-C does the same.
        executor: distributes blocks of species over workers.
        start: a network or parameters to start from.
        device: "cpu", "gpu", or one of several, as in "gpu:1".
        precision: "single" or "double", for the scan. It changes the time taken, and never the result.
        backend: "scip", "gurobi", or "jax" for "lp" and "em". By default SCIP, or the device for a large LP.
        progress: called periodically with the name of the stage and the fraction of it that is complete.
    """
    job = LearningJob.from_options(**locals())
    with job.runtime.cancellation.catch_interrupt(), limit_blas_threads():
        with job.runtime.timer.measure("other"):
            training = job.run_training()
            probabilities = compute_fit_probabilities(training, resolve_solver(job.model, solver))
        return job.build_fit(training, probabilities)


def learn_without_probabilities(survey: Survey, **options: Any) -> Fit:
    """Run `learn` for a caller that makes many fits and needs only their networks. Ctrl-C raises KeyboardInterrupt."""
    job = LearningJob.from_options(survey, **options)
    with job.runtime.cancellation.catch_interrupt(), limit_blas_threads():
        fit = job.build_fit(job.run_training(), None)
    if fit.status == "interrupted":
        raise KeyboardInterrupt
    return fit


@dataclass(frozen=True, eq=False)
class LearningJob:
    """The arguments of `learn`."""

    survey: Survey
    runtime: Runtime
    model: Model
    max_parents: int
    solver: str
    edge_penalty: float | None
    restarts: int | None
    knowledge: Knowledge
    exhaustive: bool | None
    prune: bool
    seed: int
    start: Network | Parameters | None
    max_iterations: int

    @classmethod
    def from_options(cls, survey: Survey, **options: Any) -> Self:
        """Take any keyword arguments of `learn`, with its defaults for the rest."""
        defaults = learn.__kwdefaults__ or {}
        if unknown := sorted(set(options) - set(defaults)):
            raise TypeError(f"learn() got an unexpected keyword argument {unknown[0]!r}")
        options = defaults | options
        runtime = Runtime(**{name: options.pop(name) for name in RUNTIME_OPTIONS})
        options |= {"model": resolve_model(options["model"]), "knowledge": validate_knowledge(options["knowledge"])}
        if options["max_parents"] is None:
            options["max_parents"] = options["model"].default_max_parents
        return cls(survey, runtime, **options)

    def run_training(self) -> TrainingResult:
        solver = resolve_solver(self.model, self.solver)
        if self.restarts is not None:
            check_integer("restarts", self.restarts, 1)
        check_integer("max_iterations", self.max_iterations, 1)
        check_integer("seed", self.seed)
        search = SearchOptions(self.max_parents, self.exhaustive, self.prune)
        edge_penalty = 0 if self.edge_penalty is None else self.edge_penalty
        problem = build_problem(self.survey, self.model, search, self.runtime, edge_penalty, self.knowledge)
        check_solver(solver, problem)
        scorer = problem.scorer
        start = (
            ParentSets.from_network(self.start.over(scorer.species, scorer.labels))
            if isinstance(self.start, Network)
            else self.start
        )
        options = TrainingOptions(
            solver, self.edge_penalty, self.restarts, self.knowledge, self.seed, start, self.max_iterations
        )
        with self.runtime.timer.measure("other"):
            return train_model(problem, self.model.build_estimator(scorer, options), options)

    def build_fit(self, training: TrainingResult, probabilities: EdgeValues | None) -> Fit:
        """Assemble the result, with the species in the survey's order."""
        scorer, species, estimate = training.problem.scorer, self.survey.species, training.estimate
        optimization, solution = training.optimization, training.optimization.solution
        history = pd.DataFrame(optimization.history)
        history.insert(2, "gap", history["bound"] - history["objective"])
        has_uniform_prior = set(training.prior_parameters) <= {"odds"}
        return Fit(
            survey=self.survey,
            model=self.model.name,
            network=solution.sets.to_network(scorer.species, scorer.labels).over(species),
            parameters=estimate.parameters,
            standard_errors=estimate.standard_errors,
            prior=training.prior_parameters,
            log_likelihood=estimate.log_likelihood,
            objective=solution.objective,
            edge_penalty=training.problem.costs.penalty if has_uniform_prior else np.nan,
            proven_optimal=solution.is_proven,
            status=self.runtime.cancellation.reason
            or ("converged" if optimization.is_converged else "iteration_limit"),
            n_transitions=len(scorer.transitions.before),
            history=history,
            nodes=solution.nodes,
            timings=dict(self.runtime.timer.seconds),
            options=self._serialize_options(),
            notes=(*self._describe_omissions(scorer.transitions), *estimate.notes),
            definition=self.model,
            predictor_state=estimate.predictor_state,
            fractional_edges=solution.edge_weights.over(species) if solution.edge_weights else None,
            probabilities=probabilities.over(species) if probabilities else None,
            imposed_edges=training.imposed_edges.over(species) if training.imposed_edges else None,
        )

    def _serialize_options(self) -> dict[str, Any]:
        """Return the options as JSON values, so that a fit equals its saved form."""
        names = "solver", "edge_penalty", "restarts", "seed", "max_iterations", "max_parents", "exhaustive"
        options = {name: getattr(self, name) for name in names} | {"knowledge": asdict(self.knowledge), "start": None}
        if isinstance(self.start, Network):
            options["start"] = self.start.edges().to_numpy().tolist()
        elif self.start is not None:
            options["start"] = {name: None if value != value else value for name, value in self.start.items()}
        options["prune"] = None if self.prune else False
        options["time_limit"] = None if self.runtime.time_limit == np.inf else self.runtime.time_limit
        options |= {name: getattr(self.runtime, name) for name in ("device", "precision", "backend")}
        return json.loads(json.dumps(options, default=lambda scalar: scalar.item()))

    def _describe_omissions(self, transitions: Transitions) -> list[str]:
        """Return sentences on what the model left out of the survey, or imputed."""
        survey, notes = self.survey, []
        if dropped_count := survey.n_transitions - len(transitions.before):
            notes.append(f"Transitions left out for a missing covariate: {dropped_count:,}.")
        if imputed_count := transitions.guessed.sum():
            notes.append(f"Unobserved states guessed where they act as parents: {imputed_count:,}.")
        unused = [name for name in survey.covariates if not self.model.uses_covariate(name)]
        if survey.effort is not None and not self.model.uses_effort:
            unused.append("effort")
        if unused:
            notes.append(f"The {self.model.name} model does not use {format_names(unused)}.")
        return notes
