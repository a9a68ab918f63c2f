"""Results on disk. `fit.json`, `arrays.npz` and `posterior.nc` hold everything; the other files are views of them."""

import io
import json
import math
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pdbn_jax
from pdbn_jax.data.edge_values import EdgeValues
from pdbn_jax.data.network import Network
from pdbn_jax.data.survey import ReadingMetadata, Survey
from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.atomic_write import FilePath
from pdbn_jax.io.migrations import FORMAT_VERSION, migrate_arrays
from pdbn_jax.io.transaction import compute_checksum, lock_directory, resolve_committed_path
from pdbn_jax.models.protocol import Model
from pdbn_jax.models.registry import BUILT_IN_MODELS, is_built_in
from pdbn_jax.results import STATUSES, FitResult, PosteriorResult

_JSON_FIELDS = ("model", "n_transitions", "status", "proven_optimal", "nodes", "options", "timings")
_FLOAT_FIELDS = ("log_likelihood", "objective", "edge_penalty")
_FLOAT_MAPPING_FIELDS = ("parameters", "standard_errors", "prior")
# By prefix in arrays.npz.
_EDGE_VALUE_FIELDS = {"weights": "fractional_edges", "probabilities": "probabilities", "imposed": "imposed_edges"}
_OPTIONAL_SURVEY_FIELDS = ("protected", "effort", "season")
_POSTERIOR_ARRAY_FIELDS = ("network_draws", "network_links")


def list_data_files(result_type: type[FitResult]) -> list[str]:
    """Return the names of the files that `write_result` writes."""
    names = ["fit.json", "arrays.npz"]
    return [*names, "posterior.nc"] if issubclass(result_type, PosteriorResult) else names


def write_result(result: FitResult, directory: Path) -> None:
    """Write the data files into a staging `directory`. fit.json lists every file there, so write the views first."""
    np.savez_compressed(directory / "arrays.npz", allow_pickle=False, **_encode_arrays(result))
    if isinstance(result, PosteriorResult):
        # Serialized in memory, since HDF5 does not fail cleanly on a full disk.
        (directory / "posterior.nc").write_bytes(result.draws.to_netcdf(engine="h5netcdf"))
    checksums = {path.name: compute_checksum(path) for path in sorted(directory.iterdir())}
    metadata = _to_strict_json(_encode_metadata(result) | {"sha256": checksums})
    (directory / "fit.json").write_text(json.dumps(metadata, indent=1, ensure_ascii=False) + "\n", "utf-8")


def read_result(directory: FilePath, model: Model | None) -> FitResult:
    """Read a result. `model` is the user's own model, if the result is from one."""
    with lock_directory(Path(directory), shared=True):
        return _read_locked_result(Path(directory), model)


def _read_locked_result(directory: Path, model: Model | None) -> FitResult:
    path = directory / "fit.json"
    try:
        metadata = json.loads(resolve_committed_path(directory, path.name).read_bytes())
        if metadata["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {metadata['format_version']}, and this version of pdbn-jax reads up to "
                f"{FORMAT_VERSION}. Upgrade pdbn-jax."
            )

        def read_verified_file(name: str) -> io.BytesIO:
            data_path = resolve_committed_path(directory, name)
            if compute_checksum(data_path) != metadata["sha256"][name]:
                raise ValueError(f"{name} is not the file that was saved with it")
            return io.BytesIO(data_path.read_bytes())

        arrays = migrate_arrays(metadata, dict(np.load(read_verified_file("arrays.npz"), allow_pickle=False)))
        values = _decode_fields(metadata, arrays)
        values["definition"] = _resolve_definition(metadata, model)
        if "posterior.nc" not in metadata["sha256"]:
            return FitResult(**values)
        import xarray

        draws = xarray.load_datatree(read_verified_file("posterior.nc"), engine="h5netcdf")
        values |= {name: arrays[name] for name in _POSTERIOR_ARRAY_FIELDS}
        return PosteriorResult(**values, draws=draws)
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Give the directory of a result.") from None
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, zipfile.BadZipFile) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {cause}. Restore the directory, or learn again.") from None


def _resolve_definition(metadata: dict[str, Any], model: Model | None) -> Model | None:
    if model is None:
        return BUILT_IN_MODELS[metadata["model"]] if metadata["built_in"] else None
    if (model.name, set(model.required_parameters)) != (metadata["model"], set(metadata["parameters"])):
        raise InputError(
            f'The result is from model "{metadata["model"]}", with parameters {format_names(metadata["parameters"])}.'
        )
    return model


def _encode_metadata(result: FitResult) -> dict[str, Any]:
    survey = result.survey
    names = *_JSON_FIELDS, *_FLOAT_FIELDS, *_FLOAT_MAPPING_FIELDS, "notes", "command"
    return {
        "format_version": FORMAT_VERSION,
        "package_version": pdbn_jax.__version__,
        **{name: getattr(result, name) for name in names},
        "built_in": is_built_in(result.definition),
        "approximation": result.probabilities.approximation if result.probabilities else None,
        "history": result.history.to_dict("list"),
        "labels": result.network.labels,
        "species": survey.species,
        "survey": {
            "sites": survey.sites,
            "times": survey.times,
            "covariates": [*survey.covariates],
            "notes": survey.notes,
            "reading": asdict(survey.reading) if survey.reading else None,
            "site_namespace": survey.site_namespace,
        },
    }


def _encode_arrays(result: FitResult) -> dict[str, Any]:
    survey = result.survey
    arrays = {"links": result.network.links, "presence": np.nan_to_num(survey.presence, nan=-1).astype(np.int8)}
    for prefix, name in _EDGE_VALUE_FIELDS.items():
        if edges := getattr(result, name):
            arrays |= {f"{prefix}_links": edges.links, f"{prefix}_values": edges.values}
    if isinstance(result, PosteriorResult):
        arrays |= {name: getattr(result, name) for name in _POSTERIOR_ARRAY_FIELDS}
    arrays |= {f"state_{name}": values for name, values in result.predictor_state.items()}
    arrays |= {name: values for name in _OPTIONAL_SURVEY_FIELDS if (values := getattr(survey, name)) is not None}
    return arrays | {f"covariate{index}": values for index, values in enumerate(survey.covariates.values())}


def _decode_fields(metadata: dict[str, Any], arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    axes, species, labels = metadata["survey"], tuple(metadata["species"]), tuple(metadata["labels"])
    survey = Survey(
        presence=np.where(arrays["presence"] < 0, np.float32(np.nan), arrays["presence"]),
        species=species,
        sites=tuple(axes["sites"]),
        times=tuple(axes["times"]),
        covariates={name: arrays[f"covariate{index}"] for index, name in enumerate(axes["covariates"])},
        notes=tuple(axes["notes"]),
        reading=ReadingMetadata(**axes["reading"]) if axes.get("reading") else None,
        site_namespace=axes.get("site_namespace"),
        **{name: arrays.get(name) for name in _OPTIONAL_SURVEY_FIELDS},
    )
    if survey.presence.shape != (len(survey.sites), len(survey.times), len(species)):
        raise ValueError("its names do not match its arrays")
    if metadata["status"] not in STATUSES:
        raise ValueError(f'its status is "{metadata["status"]}"')

    def decode_edge_values(prefix: str) -> EdgeValues | None:
        if f"{prefix}_links" not in arrays:
            return None
        approximation = metadata["approximation"] if prefix == "probabilities" else None
        return EdgeValues(species, labels, arrays[f"{prefix}_links"], arrays[f"{prefix}_values"], approximation)

    return {
        **{name: metadata[name] for name in _JSON_FIELDS},
        **{name: _parse_float(metadata[name]) for name in _FLOAT_FIELDS},
        **{name: {k: _parse_float(v) for k, v in metadata[name].items()} for name in _FLOAT_MAPPING_FIELDS},
        **{name: decode_edge_values(prefix) for prefix, name in _EDGE_VALUE_FIELDS.items()},
        "survey": survey,
        "network": Network(species, arrays["links"], labels),
        "history": pd.DataFrame({name: [*map(_parse_float, column)] for name, column in metadata["history"].items()}),
        "notes": tuple(metadata["notes"]),
        "command": metadata.get("command"),
        "predictor_state": {k.removeprefix("state_"): v for k, v in arrays.items() if k.startswith("state_")},
    }


def _to_strict_json(value: Any) -> Any:
    """Strict JSON has no NaN or infinity: NaN becomes null, and infinity "inf" or "-inf"."""
    if isinstance(value, dict):
        return {key: _to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_to_strict_json, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value.item() if isinstance(value, np.generic) else value


def _parse_float(value: Any) -> float:
    return math.nan if value is None else float(value)
