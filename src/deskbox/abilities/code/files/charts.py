"""Runs in the kernel: the numbers behind a Matplotlib figure of lines, points, bars, boxes or wedges."""

# ruff: noqa: B905 - the box's Python may be older than zip's `strict`

from __future__ import annotations

import importlib
import re
from typing import Any

_MAX_POINTS = 50_000
_UNIT = re.compile(r"\s\((.+)\)$|\[(.+)\]$")


def describe(figure: Any) -> dict[str, Any] | None:
    plots = [_plot(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(plots) < 2:
        return plots[0] if plots else None
    return {"type": "superchart", "title": figure.get_suptitle() or None, "elements": plots}


def _plot(axes: Any) -> dict[str, Any]:
    from matplotlib.collections import PathCollection
    from matplotlib.container import BarContainer
    from matplotlib.patches import Wedge

    title = {"title": axes.get_title() or None}
    if wedges := [patch for patch in axes.patches if isinstance(patch, Wedge)]:
        slices = [{"label": w.get_label(), "angle": abs(w.theta2 - w.theta1), "radius": w.r} for w in wedges]
        return {"type": "pie", **title, "elements": slices}
    labels = {**title, **_label("x", axes.get_xlabel()), **_label("y", axes.get_ylabel())}
    if groups := [group for group in axes.containers if isinstance(group, BarContainer)]:
        bars = [bar for number, group in enumerate(groups) for bar in _bars(axes, group, number)]
        return {"type": "bar", **labels, "elements": bars}
    if boxes := _boxes(axes):
        return {"type": "box_and_whisker", **labels, "elements": boxes}
    kind, series = "line", [(line, line.get_xydata()) for line in axes.lines if line.get_transform() == axes.transData]
    if dots := [(each, each.get_offsets()) for each in axes.collections if isinstance(each, PathCollection)]:
        kind, series = "scatter", dots
    if not 0 < sum(len(points) for _, points in series) <= _MAX_POINTS:
        return {"type": "unknown", **title, "elements": []}
    elements = [
        {
            "label": _name(artist, f"{'Line' if kind == 'line' else 'Group'} {number}"),
            "points": list(zip(_values(axes.xaxis, points[:, 0]), _values(axes.yaxis, points[:, 1]))),
        }
        for number, (artist, points) in enumerate(series)
    ]
    return {"type": kind, **labels, **_ticks("x", axes.xaxis), **_ticks("y", axes.yaxis), "elements": elements}


def _name(artist: Any, otherwise: str) -> str:
    label = artist.get_label() or "_"
    return otherwise if label.startswith("_") else label


def _label(side: str, text: str) -> dict[str, Any]:
    unit = _UNIT.search(text)
    return {f"{side}_label": text or None, f"{side}_unit": unit and (unit[1] or unit[2])}


def _scale(axis: Any) -> str:
    converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
    if "Date" in converter and "Period" not in converter:
        return "datetime"
    return "categorical" if "Category" in converter else str(axis.get_scale())


def _values(axis: Any, numbers: Any) -> list[Any]:
    dates = importlib.import_module("matplotlib.dates")
    return list(dates.num2date(numbers) if _scale(axis) == "datetime" else numbers.tolist())


def _ticks(side: str, axis: Any) -> dict[str, Any]:
    import numpy

    return {
        f"{side}_ticks": _values(axis, numpy.asarray(axis.get_ticklocs())),
        f"{side}_tick_labels": [label.get_text() for label in axis.get_ticklabels()],
        f"{side}_scale": _scale(axis),
    }


def _bars(axes: Any, group: Any, number: int) -> list[dict[str, Any]]:
    is_horizontal = group.orientation == "horizontal"
    axis = axes.yaxis if is_horizontal else axes.xaxis
    ticks = list(zip(axis.get_ticklocs(), axis.get_ticklabels()))
    is_named = _scale(axis) == "categorical" or len(ticks) == len(group)

    def label(bar: Any) -> str:
        middle = bar.get_y() + bar.get_height() / 2 if is_horizontal else bar.get_x() + bar.get_width() / 2
        return min(ticks, key=lambda tick: abs(tick[0] - middle))[1].get_text() if is_named else f"{middle:g}"

    name = _name(group, f"Group {number}")
    return [{"label": label(bar), "group": name, "value": value} for bar, value in zip(group, group.datavalues)]


def _boxes(axes: Any) -> list[dict[str, Any]]:
    """Finds the boxes of a box plot among its lines: two whiskers, two caps, a median, and perhaps outliers."""
    lines, boxes = [line.get_xydata() for line in axes.lines], []
    markers = [line.get_linestyle() == "None" and line.get_marker() != "^" for line in axes.lines]  # ^ is a mean
    for at in range(len(lines) - 4):
        low, high, low_cap, high_cap, median = five = lines[at : at + 5]
        for place, value, axis in ((0, 1, axes.xaxis), (1, 0, axes.yaxis)):
            if (
                all(len(line) == 2 for line in five)
                and len({*low[:, place], *high[:, place]}) == 1
                and {*low_cap[:, value]} == {low[1, value]}
                and {*high_cap[:, value]} == {high[1, value]}
                and low_cap[0, place] < low[0, place] < low_cap[1, place]
            ):
                ticks = dict(zip(axis.get_ticklocs(), axis.get_ticklabels()))
                outliers = (line for line, is_one in zip(lines[at + 5 : at + 7], markers[at + 5 :]) if is_one)
                box = {"label": ticks[low[0, place]].get_text() if low[0, place] in ticks else f"{low[0, place]:g}"}
                box |= {"min": low[1, value], "first_quartile": low[0, value], "median": median[0, value]}
                box |= {"third_quartile": high[0, value], "max": high[1, value]}
                boxes.append(box | {"outliers": [point[value] for line in outliers for point in line]})
    return boxes
