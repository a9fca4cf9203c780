"""Colors and fonts shared by all diagrams and plots."""

import logging
import warnings
from collections.abc import Iterable
from functools import cache, lru_cache

# Okabe and Ito's colors, then three of Paul Tol's muted ones. Both palettes are colorblind-safe.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#332288", "#882255", "#999999")
TEXT_COLOR = "#1a1a1a"
MUTED_COLOR = "#4d4d4d"
LINE_COLOR = "#b4b9bf"
BACKGROUND_COLOR = "#ffffff"
HIGHLIGHT_COLOR = "#000000"
SHADES = (0.45, 0.6975, 0.22, 0.58, 0.33)  # fractions mixed with white or black; larger ones make hues look alike

PREFERRED_FONTS = ("Noto Sans", "Malgun Gothic", "Apple SD Gothic", "NanumGothic", "Microsoft YaHei", "PingFang")


@lru_cache(1024)
def mix_colors(color: str, other: str, fraction: float) -> str:
    """Interpolate linearly from the hexadecimal `color` (`fraction` 0) to `other` (`fraction` 1)."""
    channel_pairs = zip(bytes.fromhex(color[1:]), bytes.fromhex(other[1:]), strict=True)
    return "#" + bytes([round(start + (end - start) * fraction) for start, end in channel_pairs]).hex()


def get_class_colors(class_count: int) -> list[str]:
    """Return `class_count` hexadecimal colors.

    Beyond the palette, its hues repeat in alternately lighter and darker shades, because colorblind readers can
    distinguish lightness.
    """
    colors = []
    for index in range(class_count):
        cycle, hue = divmod(index, len(PALETTE))
        shade = SHADES[(cycle - 1) // 2 % len(SHADES)] if cycle else 0.0
        colors.append(mix_colors(PALETTE[hue], BACKGROUND_COLOR if cycle % 2 else "#000000", shade))
    return colors


def find_font_families(texts: Iterable[str]) -> list[str]:
    """Return Matplotlib's configured font families, then installed fallbacks for the other characters in `texts`.

    Warn once about characters that no installed font supports.
    """
    from matplotlib import font_manager, rcParams

    families = list(rcParams["font.family"])
    unsupported = {
        character for text in texts for character in str(text) if character.isprintable() and not character.isspace()
    }
    for family in families:
        font_path = font_manager.findfont(font_manager.FontProperties(family=[family]))
        unsupported -= _find_supported_characters(font_path, unsupported)
    if unsupported:
        fallbacks, unsupported = _find_fallback_fonts(frozenset(unsupported))
        families += fallbacks
        for family in fallbacks:
            _suppress_font_weight_warning(family)
    if unsupported:
        warnings.warn(
            f"No installed font has glyphs for {' '.join(sorted(unsupported)[:5])}, so they render as boxes. "
            "Install a Noto font for their script (on Debian and Ubuntu: apt install fonts-noto-cjk fonts-noto-core).",
            stacklevel=3,
        )
        # Matplotlib would repeat this warning for every character on every draw.
        code_points = "|".join(str(ord(character)) for character in sorted(unsupported))
        warnings.filterwarnings("ignore", f"Glyph ({code_points}) .*missing from", UserWarning)
    return families


@cache
def _suppress_font_weight_warning(family: str) -> None:
    """Suppress Matplotlib's log warning about an inexact bold weight of `family`, which the user did not choose."""
    logging.getLogger("matplotlib.font_manager").addFilter(
        lambda record: not ("font weight" in str(record.msg) and family in (record.args or ()))
    )


def _find_supported_characters(path: str, characters: Iterable[str]) -> set[str]:
    """Return those of `characters` for which the font file at `path` has a glyph."""
    from matplotlib import font_manager

    try:
        font = font_manager.get_font(path)
    except OSError, RuntimeError:  # deleted since Matplotlib listed it, or corrupt
        return set()
    return {character for character in characters if font.get_char_index(ord(character))}


@cache
def _register_new_fonts() -> None:
    """Register system fonts that were installed after Matplotlib cached its font list."""
    from matplotlib import font_manager

    registered_paths = {entry.fname for entry in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - registered_paths):
        try:
            font_manager.fontManager.addfont(path)
        except OSError, RuntimeError, ValueError:  # corrupt, or a bitmap-only font
            continue


def _find_fallback_fonts(characters: frozenset[str]) -> tuple[list[str], set[str]]:
    """Return font families that cover `characters`, and the characters that none supports."""
    from matplotlib import font_manager

    _register_new_fonts()
    # The Last Resort font claims every character, but draws only placeholder boxes.
    entries = [
        entry
        for entry in font_manager.fontManager.ttflist
        if entry.style == "normal" and "lastresort" not in entry.name.replace(" ", "").lower()
    ]
    entries.sort(key=lambda entry: (not entry.name.startswith(PREFERRED_FONTS), entry.weight != 400, entry.name))
    families = []
    unsupported = set(characters)
    for entry in entries:
        if not unsupported:
            break
        if entry.name not in families and (supported := _find_supported_characters(entry.fname, unsupported)):
            families.append(entry.name)
            unsupported -= supported
    return families, unsupported
