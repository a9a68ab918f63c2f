"""Making every name in a matplotlib figure legible, with fallback fonts or with escapes."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from pdbn_jax.errors import format_names
from pdbn_jax.report.escaping import escape_character, escape_unprintable

logger = logging.getLogger(__name__)


def make_text_legible(ax: Axes, *, embeds_glyphs: bool = True) -> None:
    """Escape the control characters in the text of `ax`, and add installed fonts for the glyphs that its font lacks.

    Args:
        embeds_glyphs: whether the output contains the glyphs, in which case a character that no font has is escaped.
            It is False for SVG, whose viewer supplies the fonts.
    """
    tick_labels = {axis: [label.get_text() for label in axis.get_ticklabels()] for axis in (ax.xaxis, ax.yaxis)}
    texts = ax.findobj(Text)
    characters = set(escape_unprintable("".join(text.get_text() for text in texts))) - {"\n"}
    default_font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    families, missing = _find_fallback_fonts(frozenset(characters - _select_supported(default_font, characters)))
    escapes = {ord(character): escape_character(character) for character in missing if embeds_glyphs}
    if escapes:
        logger.warning(
            "No installed font has %s, so the figure shows escapes. Install a font such as Noto Sans CJK, or use SVG.",
            format_names(sorted(missing)),
        )

    def escape_text(text: str) -> str:
        return escape_unprintable(text).translate(escapes)

    for axis, labels in tick_labels.items():
        if (escaped_labels := list(map(escape_text, labels))) != labels:
            axis.set_ticklabels(escaped_labels)  # the formatter overwrites a tick's text at each draw
    for text in texts:
        text.set_text(escape_text(text.get_text()))
        if families and not text.get_text().isascii():
            text.set_fontfamily([*text.get_fontfamily(), *families])


def _select_supported(font: FT2Font, characters: set[str]) -> set[str]:
    return {character for character in characters if font.get_char_index(ord(character))}


@cache
def _find_fallback_fonts(characters: frozenset[str]) -> tuple[tuple[str, ...], frozenset[str]]:
    """Register installed fonts that have `characters`. Return their families, and the characters that none has."""
    families, missing = [], set(characters)
    # matplotlib's cached list of fonts omits those that were installed after its first run.
    for path in sorted(font_manager.findSystemFonts()) if missing else ():
        with suppress(OSError, RuntimeError):  # the file is unreadable, or is a bitmap font
            font = FT2Font(path)
            is_placeholder_font = "lastresort" in font.family_name.replace(" ", "").lower()
            if not is_placeholder_font and (supported := _select_supported(font, missing)):
                font_manager.fontManager.addfont(path)
                families.append(font.family_name)
                missing -= supported
        if not missing:
            break
    return tuple(families), frozenset(missing)
