"""Selection, merging and renaming of species."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from pdbn_jax.data.names import match_spellings, normalize_name
from pdbn_jax.errors import InputError, build_unknown_error, format_names
from pdbn_jax.io.readers.non_species import is_excluded_name, is_no_detection_name
from pdbn_jax.io.readers.options import ReadOptions

MAX_LISTED_SPECIES = 100


def resolve_names(
    names: Sequence[str],
    spellings: Mapping[str, str],
    options: ReadOptions,
    source_name: str,
    declared: Collection[str],
    notes: list[str],
) -> dict[str, str]:
    """Map each name that is kept to its species.

    Args:
        spellings: the canonical spelling of each variant.
        declared: the names that are species, whatever they look like.
    """
    canonical = {name: spellings.get(name, name) for name in names}
    targets = set(canonical.values())
    # A variant that `rename` names follows its own entry, which is how to keep two spellings apart.
    rename = dict(zip(match_spellings(options.rename, names), options.rename.values()))
    species = {name: rename.get(name) or rename.get(spelling, spelling) for name, spelling in canonical.items()}
    selected = set(match_spellings(options.only_species, targets | set(species.values())))
    for option, requested, known in [
        ("rename", rename, names),
        ("only_species", selected, [*names, *species.values()]),
    ]:
        if option not in options.inherited and (unknown := sorted(set(requested) - set(known))):
            raise InputError(f"{source_name}: {build_unknown_error('species', unknown[0], names)}")
    if selected:
        species = {name: new for name, new in species.items() if selected & {name, canonical[name], new}}
        if dropped_count := len(names) - len(species):
            notes.append(f"only_species left out {dropped_count:,} species.")
    excluded = [
        name
        for name, new in species.items()
        if new not in declared and (is_excluded_name(name) or is_no_detection_name(name))
    ]
    if excluded:
        notes.append(f"Excluded {format_names(excluded, 30)}: not species. To keep one, name it in `only_species`.")
        species = {name: new for name, new in species.items() if name not in excluded}
    if variants := [f'{name}" as "{new}' for name, new in species.items() if name in spellings and name not in rename]:
        notes.append(f"Read {format_names(variants)}.")
    renamed_counts = Counter(new for name, new in species.items() if name not in spellings)
    if merged := [name for name, count in renamed_counts.items() if count > 1]:
        notes.append(f"rename merged several names into {format_names(merged)}.")
    return species


def get_declared_names(options: ReadOptions) -> set[str]:
    """Return the names that the options declare to be species."""
    selected = [options.rename.get(name, name) for name in options.only_species]
    return {*selected, *options.rename.values()}


def describe_species(species: Sequence[str]) -> list[str]:
    """Return the notes that list the species, and point out names that may be unintended."""
    notes = [f"Species: {format_names(species, MAX_LISTED_SPECIES)}."]
    keys = [normalize_name(name) for name in species]
    for name, key in zip(species, keys):
        if key in ("na", "n/a"):
            notes.append(f'"{name}" was read as a species, not as a missing value.')
    key_counts = Counter(keys)
    if similar := [name for name, key in zip(species, keys) if key_counts[key] > 1]:
        notes.append(f"The species {format_names(similar)} look alike, but were kept apart. `rename` merges them.")
    return notes
