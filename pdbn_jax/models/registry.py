"""Models and their solvers, by name."""

from pdbn_jax.errors import InputError, check_choice
from pdbn_jax.models.count.definition import check_function
from pdbn_jax.models.count.foodweb import FOODWEB
from pdbn_jax.models.count.labelled import LABELLED
from pdbn_jax.models.count.model import CountModel
from pdbn_jax.models.field.model import FIELD
from pdbn_jax.models.protocol import Model
from pdbn_jax.solvers.problem import Solver

BUILT_IN_MODELS: dict[str, Model] = {model.name: model for model in (FIELD, FOODWEB, LABELLED)}


def is_built_in(model: object) -> bool:
    return model in BUILT_IN_MODELS.values()


def resolve_model(model: str | Model) -> Model:
    if isinstance(model, CountModel):
        check_function(model)
    elif not isinstance(model, Model):
        check_choice("model", model, BUILT_IN_MODELS)
        return BUILT_IN_MODELS[model]
    return model


def resolve_count_model(model: str | Model, feature: str) -> CountModel:
    """Resolve the model for a `feature` that only count models have."""
    if not isinstance(model := resolve_model(model), CountModel):
        raise InputError(f'{feature} needs a count model, such as "foodweb". The {model.name} model is not one.')
    return model


def resolve_solver(model: Model, name: str) -> Solver:
    solvers = {solver.name: solver for solver in model.solvers}
    if name not in list(solvers):
        check_choice("solver", name, (solver.name for solver in FOODWEB.solvers))
        supported = " or ".join(f'"{name}"' for name in solvers)
        raise InputError(f'Solver "{name}" needs a count model. Use solver {supported}, or --model foodweb.')
    return solvers[name]
