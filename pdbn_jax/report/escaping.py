"""Visible escapes for the characters that XML, Graphviz or a font cannot represent."""

import re
from collections.abc import Iterable

# Control characters other than the line feed, surrogates, and the two noncharacters that XML forbids.
_UNPRINTABLE_PATTERN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def escape_character(character: str) -> str:
    r"""Return the escape of a Python string literal, such as \x0b or \u6d77."""
    return character.encode("unicode_escape").decode("ascii")


def escape_unprintable(text: str) -> str:
    return _UNPRINTABLE_PATTERN.sub(lambda match: escape_character(match[0]), text)


def escape_identifiers(names: Iterable[str]) -> tuple[str, ...]:
    """Escape distinct names, and keep them distinct: an escaped name that equals another name gets a suffix."""
    names = list(names)
    used_names, identifiers = set(names), []
    for name in names:
        identifier = escape_unprintable(name)
        while identifier != name and identifier in used_names:
            identifier += "_"
        used_names.add(identifier)
        identifiers.append(identifier)
    return tuple(identifiers)
