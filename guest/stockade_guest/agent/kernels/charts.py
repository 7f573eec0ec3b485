"""What a drawn Matplotlib figure shows, in the shape that E2B's SDK reads."""

from __future__ import annotations

import importlib
import math
import re
from typing import Any

MAX_POINTS = 100_000
_Chart = dict[str, Any]


def chart_of(figure: Any) -> _Chart | None:
    charts = [_chart(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    title = figure._suptitle.get_text() if figure._suptitle else None
    if len(charts) > 1:
        return {"type": "superchart", "title": title, "elements": charts}
    return {**charts[0], "title": charts[0]["title"] or title} if charts else None


def _chart(axes: Any) -> _Chart:
    chart: _Chart = {"type": "unknown", "title": axes.get_title() or None, "elements": []}
    if axes.name != "rectilinear":
        return chart
    for name, label in (("x", axes.get_xlabel()), ("y", axes.get_ylabel())):
        unit = re.search(r"\s\(([^()]+)\)|\[([^][]+)]", label)
        chart.update({f"{name}_label": label or None, f"{name}_unit": unit and (unit[1] or unit[2])})
    return {**chart, **(_pie(axes) or _bars(axes) or _boxes(axes) or _points(axes) or {})}


def _is(artist: Any, kind: str) -> bool:
    return type(artist).__name__ == kind


def _name(artist: Any, number: int) -> str:
    label = artist.get_label()
    return str(label) if label and not label.startswith("_") else f"Group {number}"


def _pie(axes: Any) -> _Chart | None:
    slices = [
        {"label": each.get_label(), "angle": float(each.theta2 - each.theta1), "radius": float(each.r)}
        for each in axes.patches
        if _is(each, "Wedge")
    ]
    return {"type": "pie", "elements": slices} if slices else None


def _bars(axes: Any) -> _Chart | None:
    bars = []
    for number, group in enumerate(each for each in axes.containers if _is(each, "BarContainer")):
        lying = group.orientation == "horizontal"
        axis = axes.yaxis if lying else axes.xaxis
        ticks = _named_ticks(axis)
        for bar in group:
            start, width = (bar.get_y(), bar.get_height()) if lying else (bar.get_x(), bar.get_width())
            value = float(bar.get_width() if lying else bar.get_height())
            if math.isfinite(value):
                label = _label_at(axis, ticks, start + width / 2)
                bars.append({"label": label, "group": _name(group, number), "value": value})
    return {"type": "bar", "elements": bars} if bars else None


def _named_ticks(axis: Any) -> dict[float, str]:
    """Only those that the code placed. Automatic ones name no bar or box."""
    if not any(_is(axis.get_major_locator(), kind) for kind in ("FixedLocator", "StrCategoryLocator")):
        return {}
    return {float(at): text for at, text in zip(axis.get_majorticklocs(), _tick_labels(axis))}  # noqa: B905


def _tick_labels(axis: Any) -> list[str]:
    return [str(each) for each in axis.get_major_formatter().format_ticks(axis.get_majorticklocs())]


def _label_at(axis: Any, ticks: dict[float, str], position: float) -> str:
    nearest = min(ticks, key=lambda at: abs(at - position), default=math.inf)
    if abs(nearest - position) <= 0.5:
        return ticks[nearest]
    return str(_values(axis, [position])[0]) if _scale(axis) == "datetime" else f"{position:.12g}"


def _boxes(axes: Any) -> _Chart | None:
    """A box plot leaves only lines: for each box two whiskers, two caps, the median, and then outliers."""
    lines = [line for line in axes.lines if len(line.get_xydata()) <= MAX_POINTS]
    for across, axis in enumerate((axes.xaxis, axes.yaxis)):
        places = [line.get_xydata()[:, across].tolist() for line in lines]
        values = [line.get_xydata()[:, 1 - across].tolist() for line in lines]
        boxes = []
        for at in range(len(lines) - 4):
            if any(len(each) != 2 for each in values[at : at + 5]):
                continue
            (first, least), (third, most), low_cap, high_cap, median = values[at : at + 5]
            centre = places[at][0]
            is_upright = places[at] == places[at + 1] == [centre] * 2
            if not (is_upright and low_cap == [least] * 2 and high_cap == [most] * 2):
                continue
            outliers = [
                value
                for later in range(at + 5, min(at + 7, len(lines)))
                if lines[later].get_linestyle() == "None" and set(places[later]) == {centre}
                for value in values[later]
                if not least <= value <= most
            ]
            box = {"min": least, "first_quartile": first, "median": median[0], "third_quartile": third}
            label = _label_at(axis, _named_ticks(axis), centre)
            boxes.append({"label": label, **box, "max": most, "outliers": outliers})
        if boxes:
            return {"type": "box_and_whisker", "elements": boxes}
    return None


def _points(axes: Any) -> _Chart | None:
    # A rule across the axes, as from axhline, is not in the data's coordinates.
    lines = [line for line in axes.lines if line.get_transform() == axes.transData]
    series = [(line, line.get_xydata()) for line in lines]
    series += [(each, each.get_offsets()) for each in axes.collections if _is(each, "PathCollection")]
    series = [(artist, points) for artist, points in series if len(points)]
    if not 0 < sum(len(points) for _, points in series) <= MAX_POINTS:
        return None
    elements = []
    for number, (artist, points) in enumerate(series):
        drawn = [pair for pair in points.tolist() if None not in pair and all(map(math.isfinite, pair))]
        xs, ys = _values(axes.xaxis, [x for x, _ in drawn]), _values(axes.yaxis, [y for _, y in drawn])
        elements.append({"label": _name(artist, number), "points": list(zip(xs, ys))})  # noqa: B905
    is_joined = any(line.get_linestyle() != "None" and len(line.get_xydata()) for line in lines)
    chart: _Chart = {"type": "line" if is_joined else "scatter", "elements": elements}
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        chart[f"{name}_ticks"] = _values(axis, [float(at) for at in axis.get_majorticklocs()])
        chart[f"{name}_tick_labels"], chart[f"{name}_scale"] = _tick_labels(axis), _scale(axis)
    return chart


def _converter(axis: Any) -> str:
    return type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__


def _scale(axis: Any) -> str:
    if "Date" in _converter(axis) or "Period" in _converter(axis):
        return "datetime"
    return "categorical" if "Category" in _converter(axis) else str(axis.get_scale())


def _values(axis: Any, numbers: list[float]) -> list[Any]:
    """Dates and categories as text, in place of the numbers that stand for them."""
    if "Period" in _converter(axis):
        period, frequency = importlib.import_module("pandas").Period, getattr(axis, "freq", None)
        frequency = frequency or axis.axes.freq
        return [period(ordinal=int(each), freq=frequency).start_time.isoformat() for each in numbers]
    if _scale(axis) == "datetime":
        return [importlib.import_module("matplotlib.dates").num2date(each).isoformat() for each in numbers]
    names = _named_ticks(axis) if _scale(axis) == "categorical" else {}
    return [names.get(each, each) for each in numbers]
