"""Recognition of totals, metadata and row numbers among the names and columns that would be species."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

MAX_ABBREVIATION_LENGTH = 3
MIN_TOTAL_EVIDENCE_ROWS = 5
MIN_ROW_NUMBER_EVIDENCE_ROWS = 10

_PREFILTER_ROWS = 100
_QUANTITY = r"(counts?|abundance|individuals|number|catch|cover|biomass|density|species|taxa|spp|richness|n)"
# These carry no information for a model, so they are excluded with a note.
_EXCLUDED_PATTERN = re.compile(
    rf"((grand|row|sub) ?)?totals?( {_QUANTITY})?|{_QUANTITY} totals?|((species|taxon|taxa|sp|spp) )?richness"
    r"|(n|no|num|number)( of)? (species|taxa|spp|individuals)|(shannon|simpson)( index| diversity)?|diversity|evenness"
    r"|(decimal )?(latitude|longitude)|(utm )?(easting|northing)|utm ?[xyen]|[xy] coord(inate)?"
    r"|((survey|sample|sampling|event) )?(year|month|week|day|date)|day of year|julian( day| date)?"
    r"|unnamed \d+|index|row( ?(names?|number|id))?|object ?id|record( id| number)?"
)
# These may be an effort, a covariate or a part of a site's key, so the user must assign them.
_AMBIGUOUS_PATTERN = re.compile(
    r"(.+ )?(effort|totals?|id)|total .+|(trap|camera|net|person|survey) ?(nights|days|hours|minutes)"
    r"|(n )?(traps|visits)"
    r"|duration|hours|minutes|area|volume|(sub)?plot|station|transect|quadrat|block|replicate|rep|sample|visit|season"
    r"|period|treatment|observer|(mean |water |air |soil )?(temperature|temp|depth|moisture)|elevation|altitude"
    r"|salinity|rainfall|precipitation|long|lat|lon|lng|yr|doy|sum|fid"
)
_NO_DETECTION_PATTERN = re.compile(
    r"none|nothing|empty|blank|no (catch|captures?|animals?|species|detections?|fish|birds)"
)
_TOTAL_WORDS = {"total", "totals", "subtotal", "subtotals"}
_SUMMARY_LABEL_PATTERN = re.compile(
    r"((grand|sub|site|year) )?totals?|subtotals?|sum|mean|average|all (sites|plots|years)"
)
_SUMMARY_HINT_PATTERN = re.compile(r"total|sum|mean|average|all", re.IGNORECASE)
_TIME_WORDS = {"year", "yr", "date", "month", "week", "day", "period", "season", "time", "t"}
_COUNT_WORDS = {"count", "abundance", "number", "quantity", "n", "cover", "presence", "present", "detected", "value"}


def split_words(name: str) -> list[str]:
    """Return the lowercase words of a name such as "SurveyYear", "trap_nights" or "Depth (m)", without its unit."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[(\[].*", "", name))
    return re.findall(r"[^\W_]+", name.casefold())


def is_abbreviation(name: str) -> bool:
    """Return whether `name`, without its unit and punctuation, is short enough to be a species' code."""
    return len("".join(split_words(name))) <= MAX_ABBREVIATION_LENGTH


def is_excluded_name(name: str) -> bool:
    """Return whether `name` is certainly a total, a coordinate, a part of a date or a row number."""
    return name == "...1" or (not is_abbreviation(name) and _matches(_EXCLUDED_PATTERN, name))


def is_ambiguous_name(name: str) -> bool:
    """Return whether `name` is probably metadata."""
    return name == "pH" or _matches(_AMBIGUOUS_PATTERN, name) or _matches(_EXCLUDED_PATTERN, name)


def is_no_detection_name(name: str) -> bool:
    return _matches(_NO_DETECTION_PATTERN, name)


def find_total_labels(texts: Sequence[str]) -> NDArray[np.bool_]:
    """Return whether each value of a key column labels a total: "North total" does only if "North" is a value too."""
    is_total = np.zeros(len(texts), bool)
    candidates = [index for index, text in enumerate(texts) if _SUMMARY_HINT_PATTERN.search(text)]
    values = {tuple(split_words(text)) for text in texts} if candidates else set()
    for index in candidates:
        words = split_words(texts[index])
        subject = tuple(word for word in words if word not in _TOTAL_WORDS)
        is_total[index] = _matches(_SUMMARY_LABEL_PATTERN, texts[index]) or (
            len(subject) < len(words) and subject in values
        )
    return is_total


def is_time_name(name: str) -> bool:
    words = split_words(name)
    return bool(words) and words[-1] in _TIME_WORDS


def is_count_name(name: str) -> bool:
    words = split_words(name)
    return bool(words) and words[-1] in _COUNT_WORDS


def find_derived_column(counts: NDArray[np.float32], names: Sequence[str]) -> tuple[str, str] | None:
    """Return the name and a description of a column that numbers the rows, or is a total of the other columns."""
    # The first rows rule out nearly every table, so the whole of it is rarely scanned.
    if not _match_derived_columns(counts[:_PREFILTER_ROWS], 0).any():
        return None
    descriptions = "the sum of the other columns", "the number of species present", "the number of the row"
    for kind, column in np.argwhere(_match_derived_columns(counts, MIN_TOTAL_EVIDENCE_ROWS)):
        return names[column], descriptions[kind]
    return None


def _match_derived_columns(counts: NDArray[np.float32], min_evidence_rows: int) -> NDArray[np.bool_]:
    counts = np.nan_to_num(counts)
    other_richness = (counts > 0).sum(1, keepdims=True) - (counts > 0)
    has_evidence = (other_richness > 1).sum(0) >= min_evidence_rows
    is_sum = np.isclose(2 * counts, counts.sum(1, keepdims=True)).all(0)
    is_row_number = (np.diff(counts, axis=0) == 1).all(0) & (len(counts) >= MIN_ROW_NUMBER_EVIDENCE_ROWS)
    return np.array([is_sum & has_evidence, (counts == other_richness).all(0) & has_evidence, is_row_number])


def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(" ".join(split_words(name))) is not None
