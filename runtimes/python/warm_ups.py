"""Uses a library once in the parent, since its first use caches what each call needs."""

from __future__ import annotations

import sys

import json_values
import typed_input

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from typing import Any

# Python rewrites a function's code in its first runs. In a child, that would copy its pages.
PASSES_TO_SPECIALISE = 10


def _use_pandas(pandas: Any) -> None:
    from io import StringIO

    for _ in range(PASSES_TO_SPECIALISE):
        frame = pandas.read_csv(StringIO("k,n,x\na,1,0.5\nb,2,1.5"))
        numbers = pandas.DataFrame(frame.to_dict("records")).select_dtypes("number")
        frame["y"] = frame["n"] * frame["x"]
        grouped = frame[frame["n"] > 0].groupby("k").agg({"x": "sum", "n": "mean"}).sort_values("x")
        json_values.encode([numbers.mean(), numbers.median(), numbers.std(), grouped.round(2)])
        repr([frame.describe(), frame.groupby("k")["y"].sum(), frame["k"].value_counts()])


def _use_matplotlib(pyplot: Any) -> None:
    from io import BytesIO

    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure = pyplot.Figure()
    axes = figure.subplots()
    axes.plot([1, 2, 3], marker="o", label="a")
    axes.bar(["a", "b"], [1, 2])
    axes.set(title="a", xlabel="b")
    axes.legend()
    figure.tight_layout()
    FigureCanvasAgg(figure).print_figure(BytesIO(), format="png", bbox_inches="tight")
    # It holds open files, whose offsets the children would share.
    sys.modules["matplotlib.font_manager"]._get_font.cache_clear()


def _use_pydantic(pydantic: Any) -> None:
    if hasattr(pydantic, "TypeAdapter"):
        typed_input.warm_up()


_pending = {"pydantic": _use_pydantic, "pandas": _use_pandas, "matplotlib.pyplot": _use_matplotlib}


def due() -> list[str]:
    """The loaded libraries that have not been used yet."""
    return [name for name in _pending if name in sys.modules]


def use(name: str) -> None:
    try:  # noqa: SIM105
        _pending.pop(name)(sys.modules[name])
    except Exception:  # A tool's packages may have any version of it.
        pass
