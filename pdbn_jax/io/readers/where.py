"""Row filters such as `period > 0 and note1 != 4`. They are parsed as Python and never executed."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pdbn_jax.errors import InputError
from pdbn_jax.io.readers import dates
from pdbn_jax.io.readers.cells import Cells
from pdbn_jax.io.readers.table import Table

type Comparison = Callable[[Any, Any], Any]

_ORDERINGS: dict[type, Comparison] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|&&?|\|\|?|~|(?<![<>=!])=(?!=)""")
_PYTHON_OPERATORS = {"&": " and ", "|": " or ", "~": " not ", "=": "=="}


class _GrammarError(Exception):
    """The filter is valid Python, but is not in the grammar."""


@dataclass(frozen=True)
class Condition:
    """One operand of the filter's outermost `and`."""

    where: str
    node: ast.expr
    date_format: str | None

    @property
    def column_names(self) -> list[str]:
        return [name for node in ast.walk(self.node) if (name := _get_column_name(node)) is not None]

    def evaluate(self, table: Table) -> NDArray[np.bool_]:
        with _wrap_syntax_errors(self.where):
            return self._evaluate_node(self.node, table)

    def _evaluate_node(self, node: ast.expr, table: Table) -> NDArray[np.bool_]:
        match node:
            case ast.BoolOp(boolean_operator, operands):
                reduce = np.all if isinstance(boolean_operator, ast.And) else np.any
                return reduce([self._evaluate_node(operand, table) for operand in operands], axis=0)
            case ast.UnaryOp(ast.Not(), operand):
                return ~self._evaluate_node(operand, table)
            case ast.Compare(first, operators, others):
                terms = [_evaluate_term(term, table) for term in (first, *others)]
                return np.all([self._compare(*link) for link in zip(terms, map(type, operators), terms[1:])], axis=0)
        raise _GrammarError

    def _compare(self, left: Any, comparison: type, right: Any) -> NDArray[np.bool_]:
        cells, other = (left, right) if isinstance(left, Cells) else (right, left)
        if not isinstance(cells, Cells):
            raise _GrammarError
        if comparison in (ast.Eq, ast.NotEq, ast.In, ast.NotIn):
            is_member = self._match_values(cells, other if isinstance(other, list) else [other])
            return is_member[cells.indices] ^ (comparison in (ast.NotEq, ast.NotIn))
        if comparison not in _ORDERINGS:
            raise _GrammarError
        if isinstance(other, str):
            steps, other_step = self._convert_to_steps(cells, other)
            operands = (steps[cells.indices], other_step) if cells is left else (other_step, steps[cells.indices])
            return _ORDERINGS[comparison](*operands)
        return _ORDERINGS[comparison](_convert_to_numbers(left), _convert_to_numbers(right))

    def _match_values(self, cells: Cells, literals: list[Any]) -> NDArray[np.bool_]:
        if not all(isinstance(literal, str | int | float) for literal in literals):
            raise _GrammarError
        texts = {literal for literal in literals if isinstance(literal, str)}
        matches = np.array([text in texts for text in cells.texts], bool)
        if numbers := [literal for literal in literals if not isinstance(literal, str)]:
            if _holds_dates(cells) and cells.is_text.any():
                _convert_to_numbers(cells)
            matches |= np.isin(cells.parse_measurements(), numbers)
        if (date_texts := [*filter(dates.parse_period, texts)]) and (self.date_format or _holds_dates(cells)):
            for text in date_texts:
                matches |= np.equal(*self._convert_to_steps(cells, text))
        return matches

    def _convert_to_steps(self, cells: Cells, literal: str) -> tuple[NDArray[np.float64], int]:
        """Return the column and the date `literal` in the literal's unit, so that '2019-06' covers all of June."""
        period = dates.parse_period(literal)
        if period is None:
            raise InputError(f"where=\"{self.where}\" orders by '{literal}', which is not a date. Write YYYY-MM-DD.")
        day, step = period
        days = dates.parse_days(cells, step, date_format=self.date_format)
        steps = np.where(np.isnat(days), np.nan, dates.compute_step_numbers(days, step))
        return steps, int(dates.compute_step_numbers(np.array([day], "M8[D]"), step)[0])


def parse_filter(where: str | None, date_format: str | None = None) -> list[Condition]:
    """Return the conditions that a row must all satisfy."""
    if not where:
        return []
    with _wrap_syntax_errors(where):
        node = ast.parse(_TOKEN_PATTERN.sub(_translate_token, where).strip(), mode="eval").body
    operands = node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And) else [node]
    return [Condition(where, operand, date_format) for operand in operands]


def evaluate_filter(conditions: Sequence[Condition], table: Table, notes: list[str]) -> NDArray[np.bool_]:
    """Return whether each row satisfies all `conditions`."""
    passes = np.ones(len(table), bool)
    if conditions and len(table):
        for condition in conditions:
            passes &= condition.evaluate(table)
        if not passes.any():
            raise InputError(f'{table.source_name}: no row passes where="{conditions[0].where}". Loosen the filter.')
        notes.append(f"The filter excluded {np.count_nonzero(~passes):,} of {len(table):,} rows.")
    return passes


@contextmanager
def _wrap_syntax_errors(where: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _GrammarError, SyntaxError, ValueError, OverflowError, RecursionError, MemoryError:
        raise InputError(
            f'where="{where}" is not a filter. Compare columns with numbers or quoted text by ==, !=, <, <=, >, >=, '
            "in or not in, and join the comparisons by and, or and not. Put a name with spaces between backticks."
        ) from None


def _translate_token(match: re.Match[str]) -> str:
    """Translate an operator to Python, and a name in backticks to a set literal."""
    token = match[0]
    return f"{{{token[1:-1]!r}}}" if token.startswith("`") else _PYTHON_OPERATORS.get(token[0], token)


def _get_column_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(name) | ast.Set([ast.Constant(str(name))]):
            return name
    return None


def _evaluate_term(node: ast.expr, table: Table) -> Any:
    if (name := _get_column_name(node)) is not None:
        return table.get_cells(table.get_column(name, "where"))
    match node:
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
            return -number
        case ast.List(items) | ast.Tuple(items):
            return [_evaluate_term(item, table) for item in items]
    raise _GrammarError


def _holds_dates(cells: Cells) -> bool:
    texts = (text for text, is_missing in zip(cells.texts, cells.is_missing) if not is_missing)
    return all(dates.is_date(text) or (len(text) == 8 and dates.parse_period(text)) for text in texts)


def _convert_to_numbers(term: Any) -> Any:
    if isinstance(term, list):
        raise _GrammarError
    if not isinstance(term, Cells):
        return term
    term.reject(term.is_text, "is not a number, but `where` compares it with one. Quote a date: '2001-06-15'.")
    return term.parse_measurements()[term.indices]
