"""Gives matplotlib a font for each script that its labels use, whatever family is asked for."""

import functools
import logging
import sys
import unicodedata
from typing import Any

# By the first word of a character's name. For any other, Noto names the font after that word.
_EAST_ASIAN = (
    *("CJK", "HIRAGANA", "KATAKANA", "KATAKANA-HIRAGANA", "HANGUL", "BOPOMOFO"),
    *("IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH"),
)
_CJK = "Noto Sans CJK SC"
_SYMBOLS = ("DejaVu Sans", "Symbola", _CJK)


def add_fall_backs(text: Any) -> None:
    """Each font holds a file open, so one is added only once a label needs it."""
    fonts: Any = sys.modules["matplotlib.font_manager"]
    find = fonts.FontManager._find_fonts_by_props
    set_text = text.Text.set_text
    needed: dict[str, None] = {}

    @functools.cache
    def need(character: str) -> None:
        script = unicodedata.name(character, "").partition(" ")[0]
        installed = {font.name for font in fonts.fontManager.ttflist}
        own = _CJK if script in _EAST_ASIAN else f"Noto Sans {script.title()}"
        if script not in ("LATIN", "MINUS"):  # every font has these
            families = [own] if own in installed else _SYMBOLS
            needed.update(dict.fromkeys(name for name in families if name in installed))

    @functools.wraps(set_text)
    def set_any_text(label: Any, s: object) -> None:
        set_text(label, s)
        for character in set(label.get_text()):
            if not character.isascii():
                need(character)

    def find_all(manager: Any, properties: Any, *args: Any, **kwargs: Any) -> Any:
        found = find(manager, properties, *args, **kwargs)
        if needed and not args and kwargs.get("fontext", "ttf") == "ttf":
            others = fonts.FontProperties._from_any(properties).copy()
            others.set_family(list(needed))
            others.set_file(None)
            found = [*found, *(path for path in find(manager, others) if path not in found)]
        return found

    text.Text.set_text = set_any_text
    fonts.FontManager._find_fonts_by_props = find_all
    # A missing family is no longer worth a line for each label. A missing glyph still warns.
    logging.getLogger(fonts.__name__).addFilter(lambda entry: "findfont:" not in str(entry.msg))
