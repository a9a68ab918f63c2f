"""The posterior over parameters and networks."""

from dataclasses import replace

from pdbn_jax.api.fit import Posterior, get_field_values
from pdbn_jax.api.learning import LearningJob
from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.names import get_indices
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import check_integer
from pdbn_jax.inference.diagnostics import check_variable_names
from pdbn_jax.inference.edge_prior import EdgePrior
from pdbn_jax.inference.edge_probabilities import POOL_APPROXIMATION, build_probabilities
from pdbn_jax.inference.posterior import sample_posterior
from pdbn_jax.models.protocol import EffectModel, Model
from pdbn_jax.runtime.blas import limit_blas_threads
from pdbn_jax.runtime.context import ProgressCallback


@limit_blas_threads()
def posterior(
    survey: Survey,
    *,
    model: str | Model = "field",
    max_parents: int | None = None,
    knowledge: Knowledge | None = None,
    draws: int = 500,
    chains: int = 4,
    seed: int = 0,
    exhaustive: bool | None = None,
    device: str | None = None,
    progress: ProgressCallback | None = None,
) -> Posterior:
    """Sample the parameters and the prior odds by NUTS, with the network summed out: `draws` in each of `chains`.

    The edge probabilities are averaged over the draws, and the effects over the posterior's parent sets.
    """
    check_integer("draws", draws, 10)
    check_integer("chains", chains, 1)
    job = LearningJob.from_options(
        survey,
        model=model,
        max_parents=max_parents,
        knowledge=knowledge,
        seed=seed,
        exhaustive=exhaustive,
        device=device,
        progress=progress,
    )
    check_variable_names(job.model.required_parameters)
    training = job.run_training()
    em, problem = training.em, training.problem
    assert em is not None and isinstance(em.prior, EdgePrior)  # since no edge penalty was given
    integrand = training.estimator.build_integrand(em.last_round.search.pool, em.estimate.theta)
    sample = sample_posterior(
        integrand, em.prior, em.estimate.phi, draws=draws, chains=chains, seed=seed, runtime=job.runtime
    )
    approximation = None if integrand.is_complete else POOL_APPROXIMATION
    fit = job.build_fit(training, build_probabilities(problem, sample.marginals, approximation))
    if isinstance(job.model, EffectModel):
        fit = replace(fit, predictor_state=job.model.average_effects(training, sample.leading_sets, sample.set_weights))
    links = sample.network_links.copy()
    links[:, 1:3] = get_indices(problem.scorer.species, survey.species)[links[:, 1:3]]
    return Posterior(
        **get_field_values(replace(fit, options=fit.options | {"draws": draws, "chains": chains})),
        draws=sample.draws,
        network_draws=sample.network_draws,
        network_links=links,
    )
