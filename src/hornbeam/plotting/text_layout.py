"""Text measurement and line wrapping."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, lru_cache

FONT_SIZE, LINE_HEIGHT = 13, 17

TextMeasurer = Callable[[str, bool], float]  # (text, is_bold) -> width at FONT_SIZE

# In ems. The viewer's font is unknown, so these are the widths of the widest common font, DejaVu Sans, rounded up.
_ASCII_BY_WIDTH = {
    0.34: " ',./:;IJ\\ijl|",
    0.42: "!()-[]frt",
    0.56: '"*?_`csz',
    0.64: "$0123456789abdeghknopquvxy{}L",
    0.73: "ABEFKPRSTVXYZ",
    0.84: "#&+<=>CDGHNOQU^w~",
}
_EM_WIDTHS = {character: width for width, characters in _ASCII_BY_WIDTH.items() for character in characters}
_WORD_PATTERN = re.compile(r"[^ _]+[ _]*|[ _]+")
_MAX_LINE_CHARACTERS = 200  # longer text is wrapped without measuring its full width
_END_OF_CYRILLIC, _START_OF_EMOJI = 0x530, 0x1F000


@cache
def _estimate_em_width(character: str) -> float:
    """Return an upper estimate of the width of `character`, in ems."""
    base = unicodedata.normalize("NFD", character)[0]
    if base.isascii():
        return _EM_WIDTHS.get(base, 1.02)
    if unicodedata.category(character) == "Mn":
        return 0.0
    if ord(character) < _END_OF_CYRILLIC:
        return 1.1 if character.isupper() else 0.9
    is_full_width = unicodedata.east_asian_width(character) in "WFA" and unicodedata.category(character) != "So"
    return 1.0 if is_full_width and ord(character) < _START_OF_EMOJI else 1.4


@lru_cache(4096)
def estimate_text_width(text: str, is_bold: bool) -> float:
    """Return a width in pixels that is sufficient for `text` in any common font."""
    return sum(map(_estimate_em_width, text)) * FONT_SIZE * (1.13 if is_bold else 1.0)


def wrap_text(
    text: str, width: float, measure_text: TextMeasurer, *, is_bold: bool = False, max_lines: int | None = None
) -> list[str]:
    """Split `text` into at most `max_lines` lines that fit in `width`.

    Lines break after spaces and underscores, and inside a word only if it is wider than a line. If the text does not
    fit, the last line is an ellipsis followed by the end of the text.
    """
    if len(text) < _MAX_LINE_CHARACTERS and measure_text(text.rstrip(), is_bold) <= width:
        return [text.strip()]
    lines = [""]
    for word in (match[0] for match in _WORD_PATTERN.finditer(text)):
        fragments = [word] if measure_text(word.rstrip(), is_bold) <= width else list(word)
        for fragment in fragments:
            if lines[-1] and measure_text((lines[-1] + fragment).rstrip(), is_bold) > width:
                if len(lines) == max_lines:
                    # Keep the suffix, because long names often differ only there.
                    suffix = text[-max(2, len(lines[-1]) - 2) :]
                    return [*(line.strip() for line in lines[:-1]), "…" + suffix.strip()]
                lines.append("")
            lines[-1] += fragment
    return [line.strip() for line in lines]
