"""The structure step as a file, for any other solver."""

from pathlib import Path

from pdbn_jax.api.arguments import build_problem
from pdbn_jax.data.knowledge import Knowledge
from pdbn_jax.data.survey import Survey
from pdbn_jax.errors import InputError, check_choice
from pdbn_jax.io.atomic_write import FilePath, stage_file
from pdbn_jax.models.count.milp.exact import FORMULATIONS
from pdbn_jax.models.count.milp.export import build_joint_program
from pdbn_jax.models.protocol import Model, Parameters, SearchOptions
from pdbn_jax.models.registry import resolve_count_model
from pdbn_jax.runtime.context import Runtime


def write_program(
    survey: Survey,
    parameters: Parameters,
    path: FilePath,
    *,
    model: str | Model,
    max_parents: int = 2,
    solver: str = "ilp-compact",
    edge_penalty: float = 0,
    knowledge: Knowledge | None = None,
) -> None:
    """Write every species' integer program into one ".lp" or ".mps" file. Its maximum is `structure_step`'s objective.

    `solver` is "ilp-compact" or "ilp-original". The variable `g_J_I_L` is the edge from species J to species I with
    label L. All count from 0: species in the order of `sorted(survey.species)`, and labels in the model's.
    """
    check_choice("formulation", solver, FORMULATIONS)
    if Path(path).suffix.lower() not in (".lp", ".mps"):
        raise InputError(f'{path}: the suffix chooses the format. End the name with ".lp" or ".mps".')
    model = resolve_count_model(model, "An integer program")
    theta = model.pack_parameters(parameters)
    problem = build_problem(survey, model, SearchOptions(max_parents, True), Runtime(), edge_penalty, knowledge)
    if problem.coupling:
        raise InputError(
            f"The program treats each species alone, so it cannot enforce {' or '.join(problem.coupling.names)}. "
            'Leave that out, or call structure_step with solver "ilp".'
        )
    program = build_joint_program(problem, theta, solver)
    with stage_file(path) as staged:
        program.save(staged)
