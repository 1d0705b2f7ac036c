"""matplotlib's fonts. The runtime's `prepare` step lists them once, and calls use that list."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

# In an image, this runs as part of the build, where there is no cell.
PREPARED = os.environ.get("TOOLCELL_CELL", "/cell") + "/prepared"
_FALLBACKS = "fontlist-fallbacks.txt"
# One letter from each common script that matplotlib's own font lacks.
_LETTERS = "京门門あ한กकকகకአကក"


def copy_cache() -> None:
    """matplotlib uses a cache only in a folder that it can write to."""
    if os.path.isdir(PREPARED):
        import shutil

        cache = sys.modules["matplotlib"].get_cachedir()
        for file in os.listdir(PREPARED):
            if file.startswith("fontlist"):
                shutil.copyfile(f"{PREPARED}/{file}", f"{cache}/{file}")


def fallback_families(font_manager: Any) -> list[str]:
    """The installed families that supply `_LETTERS`."""
    path = f"{sys.modules['matplotlib'].get_cachedir()}/{_FALLBACKS}"
    if not os.path.exists(path):
        wanted, families = set(map(ord, _LETTERS)), []
        fonts = font_manager.fontManager.ttflist
        for font in sorted(fonts, key=lambda each: ("Sans" not in each.name, each.name)):
            # That one has a box for every letter.
            if wanted and not font.name.startswith("Last Resort"):
                has = font_manager.get_font(font.fname).get_char_index
                if found := set(filter(has, wanted)):
                    wanted -= found
                    families.append(font.name)
        with open(path, "w", encoding="utf-8") as file:
            file.write("\n".join(families))
    with open(path, encoding="utf-8") as file:
        return file.read().splitlines()


def add_fallbacks(font_manager: Any) -> None:
    """Add them to every lookup, since a style or the tool's own `rcParams` would replace a list."""
    manager = font_manager.FontManager
    if not (find := getattr(manager, "_find_fonts_by_props", None)):  # It is older than 3.6.
        return
    fallbacks = [
        font_manager.findfont(font_manager.FontProperties(family=[name]))
        for name in fallback_families(font_manager)
    ]

    def find_with_fallbacks(*args: Any, **options: Any) -> list[Any]:
        found = find(*args, **options)
        if not all(str(path).endswith(".afm") for path in found):
            return list(dict.fromkeys([*found, *fallbacks]))
        return list(found)

    manager._find_fonts_by_props = find_with_fallbacks


if __name__ == "__main__":
    from importlib import import_module, util

    if util.find_spec("matplotlib"):
        os.environ["MPLCONFIGDIR"] = os.getcwd()
        manager = import_module("matplotlib.font_manager")
        paths = [manager.findfont(manager.FontProperties([n])) for n in fallback_families(manager)]
        has_cjk = any(manager.get_font(path).get_char_index(ord("京")) for path in paths)
        if "diagnose" in sys.argv and not has_cjk:
            print("no CJK font, so charts show boxes for such text. Install fonts-wqy-microhei.")
