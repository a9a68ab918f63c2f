"""The options of `read_survey`, normalized and validated."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

from pdbn_jax.errors import InputError, format_names
from pdbn_jax.io.readers.cells import to_text

type Codes = Mapping[str, float | None]

_LIST_OPTIONS = ("site", "time", "species", "covariates", "ignore", "sheet", "only_species")
_SINGLE_COLUMN_OPTIONS = ("count", "protected", "effort", "sample")


@dataclass(frozen=True)
class ReadOptions:
    """The options that can be saved as JSON. `read_survey` documents them.

    Attributes:
        inherited: the names of the options that come from `like`, and so apply only where the table allows.
    """

    site: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    species: tuple[str, ...] = ()
    count: str | None = None
    protected: str | None = None
    effort: str | None = None
    sample: str | None = None
    covariates: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    step: float | str | None = None
    year_start: int | None = None
    date_format: str | None = None
    sheet: tuple[str, ...] = ()
    where: str | None = None
    only_species: tuple[str, ...] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    codes: Codes = field(default_factory=dict)
    species_rows: bool = False
    encoding: str | None = None
    inherited: frozenset[str] = frozenset()

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        """Return the options in `arguments`. Those that are None take their value from `defaults`."""
        explicit = {name: value for name, value in arguments.items() if value is not None}
        inherited = {name: value for name, value in defaults.items() if name in arguments and name not in explicit}
        values = {name: _normalize_option(name, value) for name, value in (inherited | explicit).items()}
        return cls(**values, inherited=frozenset(inherited))

    def to_json(self) -> dict[str, Any]:
        """Return the options that are set."""
        values = {option.name: getattr(self, option.name) for option in fields(self) if option.name != "inherited"}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items() if value}

    def get_column_names(self, option: str) -> tuple[str, ...]:
        value = getattr(self, option)
        if value is None:
            return ()
        return (value,) if isinstance(value, str) else value


def _normalize_option(name: str, value: Any) -> Any:
    if name in _LIST_OPTIONS or name in _SINGLE_COLUMN_OPTIONS:
        items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        texts = tuple(dict.fromkeys(map(str if name == "sheet" else to_text, items)))
        if name == "time" and len(texts) > 3:
            raise InputError(f"`time` takes at most three columns (year, month, day), got {format_names(texts)}.")
        if name in _LIST_OPTIONS:
            return texts
        if len(texts) > 1:
            raise InputError(f"`{name}` takes one column, not {format_names(texts)}.")
        return texts[0] if texts else None
    if name in ("rename", "codes") and not isinstance(value, Mapping):
        raise InputError(f"`{name}` must be a mapping, got {value!r}.")
    if name in ("where", "encoding", "date_format") and not isinstance(value, str):
        raise InputError(f"`{name}` must be a string, got {value!r}.")
    match name:
        case "rename":
            rename = {to_text(old): to_text(new) for old, new in value.items()}
            if "" in rename.values():
                raise InputError("`rename` gives a species an empty name. To omit species, use `only_species`.")
            return rename
        case "codes":
            return {to_text(text): _normalize_code(text, number) for text, number in value.items()}
        case "year_start":
            if isinstance(value, bool) or value not in range(1, 13):
                raise InputError(f"year_start must be a month from 1 to 12, got {value!r}.")
            return int(value)
        case "species_rows":
            return bool(value)
    return value


def _normalize_code(text: object, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or math.isinf(value):
        raise InputError(f'codes["{text}"] must be a finite number, or None for unobserved, got {value!r}.')
    return None if math.isnan(value) else float(value)
