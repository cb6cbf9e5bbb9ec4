"""Draws a chart as a PNG. This module runs in a child process, which keeps matplotlib out of the bot's memory."""

import io
import json
import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

_MAX_TICKS = 30


def work(stdin: bytes, cache_folder: str) -> bytes | str:
    """Draw the chart whose JSON is in `stdin`, or return why it can't be drawn. This is the child's entry point."""
    os.environ |= {"MPLCONFIGDIR": cache_folder, "OPENBLAS_NUM_THREADS": "1"}
    import matplotlib
    from matplotlib import font_manager
    from matplotlib.figure import Figure

    chart = json.loads(stdin)
    cjk_fonts = sorted({font.name for font in font_manager.fontManager.ttflist if "CJK" in font.name})
    # Labels are plain text, so a pair of dollar signs must not begin a formula.
    matplotlib.rcParams.update({"text.parse_math": False, "font.family": ["DejaVu Sans", *cjk_fonts[:1]]})
    figure = Figure(figsize=(8, 4.5), dpi=150, layout="constrained")
    axes = figure.subplots()
    draw = _draw_pie if chart["kind"] == "pie" else _draw_on_axes
    picture = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            draw(axes, chart)
            axes.set_title(chart["title"], wrap=True)
            figure.savefig(picture, format="png")
    except (ValueError, OverflowError) as error:
        return f"it can't be drawn: {error}"
    return picture.getvalue()


def _draw_pie(axes: Any, chart: dict[str, Any]) -> None:
    [values] = chart["series"].values()
    axes.pie([value or 0 for value in values], labels=chart["x"], autopct="%.0f%%", startangle=90, counterclock=False)


def _draw_on_axes(axes: Any, chart: dict[str, Any]) -> None:
    """Draw a line, bar or scatter chart."""
    series = chart["series"]
    x_is_numeric = chart["kind"] != "bar" and not any(isinstance(value, str) for value in chart["x"])
    positions = chart["x"] if x_is_numeric else range(len(chart["x"]))
    handles = _draw_series(axes, chart["kind"], positions, list(series.values()))
    if not x_is_numeric:
        _label_categories(axes, chart["x"])
    if len(series) > 1:
        axes.legend(handles, list(series), frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    only_series = next(iter(series)) if len(series) == 1 else ""
    axes.set(xlabel=chart["x_label"], ylabel=chart["y_label"] or only_series, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def _draw_series(axes: Any, kind: str, positions: Sequence[float], series: list[list[float | None]]) -> list[Any]:
    """Draw each series, and return the handles for the legend."""
    handles = []
    bar_width = 0.8 / len(series)
    for number, values_with_gaps in enumerate(series):
        values = [math.nan if value is None else value for value in values_with_gaps]
        if kind == "bar":
            centres = [position - 0.4 + bar_width * (number + 0.5) for position in positions]
            handles.append(axes.bar(centres, values, bar_width))
        else:
            marker = "o" if kind == "scatter" or len(positions) <= _MAX_TICKS else ""
            linestyle = "-" if kind == "line" else ""
            handles += axes.plot(positions, values, marker=marker, markersize=4, linestyle=linestyle)
    return handles


def _label_categories(axes: Any, categories: list[float | str]) -> None:
    step = math.ceil(len(categories) / _MAX_TICKS)
    labels = [f"{value:g}" if isinstance(value, float) else str(value) for value in categories[::step]]
    slant = {"rotation": 40, "ha": "right"} if len(labels) * max(map(len, labels)) > 80 else {}
    axes.set_xticks(range(0, len(categories), step), labels, **slant)
