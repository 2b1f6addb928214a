"""Text rasterization, with fallback to any installed font that has the required glyphs."""

import os
import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path
from typing import cast

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_DEFAULT_FONT_PATH = ""  # sentinel for Pillow's bundled font, which is identical on every machine
_NONCHARACTER = "\U0010ffff"  # every font renders it as the missing-glyph symbol, .notdef
_ZERO_WIDTH_JOINERS = frozenset("\u200c\u200d")
_FONT_STYLE_KEYWORDS = ("bold", "italic", "oblique", "light", "thin", "mono", "black")
_FONT_DIRECTORIES = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.fonts",
    "~/.local/share/fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
    "$LOCALAPPDATA/Microsoft/Windows/Fonts",
)


@lru_cache(maxsize=1024)
def render_text(text: str, font_size: int) -> np.ndarray | None:
    """Return the alpha mask of `text`, uint8 [1.3 * font_size, width], or None if no font has some glyph."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    segments: list[tuple[str | None, str]] = [(_find_font_path(text), text)]
    if segments[0][0] is None:  # no single font has every glyph, so select a font per character
        segments = [(path, "".join(characters)) for path, characters in groupby(text, _find_font_path)]
    masks = []
    for path, segment in segments:
        if path is None:
            return None
        font = _load_font(path, font_size)
        mask = Image.new("L", (int(font.getlength(segment)) + 1, round(1.3 * font_size)))
        ImageDraw.Draw(mask).text((0, font_size), segment, fill=255, font=font, anchor="ls")
        masks.append(np.asarray(mask))
    return np.hstack(masks)


@lru_cache(maxsize=4096)
def _find_font_path(text: str) -> str | None:
    """Return the path of the first font that has a glyph for every visible character of `text`."""
    characters = {character for character in text if unicodedata.category(character)[0] != "Z"}
    characters -= _ZERO_WIDTH_JOINERS
    if _has_glyphs(_DEFAULT_FONT_PATH, characters):
        return _DEFAULT_FONT_PATH
    return next((path for path in _list_font_paths() if _has_glyphs(path, characters)), None)


def _has_glyphs(path: str, characters: set[str]) -> bool:
    try:
        # Text shaping would omit or reject a missing glyph.
        font = _load_font(path, 16, ImageFont.Layout.BASIC)
        missing_glyph = bytes(font.getmask(_NONCHARACTER))
        return all(bytes(font.getmask(character)) != missing_glyph for character in characters)
    except OSError:  # a corrupt font, or a fixed-size bitmap font
        return False


@lru_cache(maxsize=64)
def _load_font(path: str, font_size: int, layout: ImageFont.Layout | None = None) -> ImageFont.FreeTypeFont:
    if path == _DEFAULT_FONT_PATH:
        return cast(ImageFont.FreeTypeFont, ImageFont.load_default(font_size))
    return ImageFont.truetype(path, font_size, layout_engine=layout)


@cache
def _list_font_paths() -> list[str]:
    """Return the paths of the installed fonts, with regular sans-serif fonts first."""

    def compute_sort_key(path: Path) -> tuple[bool, bool, int, Path]:
        name = path.stem.lower()
        is_styled = any(keyword in name for keyword in _FONT_STYLE_KEYWORDS)
        return is_styled, "sans" not in name, len(name), path

    directories = [Path(os.path.expandvars(directory)).expanduser() for directory in _FONT_DIRECTORIES]
    paths = [path for directory in directories for path in directory.rglob("*.[otOT][tT][fcFC]")]
    # macOS's LastResort font has a placeholder glyph for every character.
    return [str(path) for path in sorted(paths, key=compute_sort_key) if path.stem != "LastResort"]
