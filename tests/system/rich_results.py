"""Runs in a Python context, where pandas and Matplotlib are."""

import json
import sys
from datetime import date
from decimal import Decimal

import matplotlib.pyplot as plt
import pandas as pd

kernel = sys.modules["_stockade_kernel"]


def table(value):
    found = json.loads(json.dumps(kernel.formats_of(value)[kernel.TABLE]))
    return [found["columns"], *found["rows"]]


def chart(draw):
    figure, axes = plt.subplots()
    draw(axes)
    plt.close(figure)
    return json.loads(json.dumps(kernel.charts.chart_of(figure)))


def check_tables():
    frame = pd.DataFrame({"g": list("aabb"), "v": [1, 2, 3, 4]})
    assert table(frame.groupby("g").sum()) == [["g", "v"], ["a", 3], ["b", 7]]
    assert table(frame.describe())[:3] == [["index", "v"], ["count", 4], ["mean", 2.5]]
    assert table(frame[frame.v > 3]) == [["index", "g", "v"], [3, "b", 4]]
    assert table(frame.groupby("g").g.count()) == [["g.1", "g"], ["a", 2], ["b", 2]]
    assert table(frame.groupby(["g", "v"]).size())[:2] == [["g", "v", "value"], ["a", 1, 1]]
    assert table(frame.groupby("g").agg(["min"]))[0] == ["g", "('v', 'min')"]
    assert table(frame[["v", "v"]])[:2] == [["v", "v.1"], [1, 1]]
    moment = "2024-01-02T03:04:05.123456789+09:00"
    exact = [3.2e-12, 0.1 + 0.2, 2**63 - 1]
    odd = [Decimal("1.10"), float("-inf"), pd.NaT, pd.Timestamp(moment), [1e-20]]
    assert table(pd.DataFrame([exact + odd]))[1] == [*exact, "1.10", "-Infinity", None, moment, [1e-20]]


def check_charts():
    line = chart(lambda axes: (axes.plot([date(2024, 1, 2)], [5], label="a"), axes.set_ylabel("Mass (kg)")))
    assert (line["type"], line["x_scale"], line["y_unit"]) == ("line", "datetime", "kg")
    assert line["elements"] == [{"label": "a", "points": [["2024-01-02T00:00:00+00:00", 5]]}]
    daily = chart(lambda axes: pd.Series([1, 2, 3], pd.date_range("2024-01-02", periods=3)).plot(ax=axes))
    assert daily["elements"][0]["points"][0] == ["2024-01-02T00:00:00", 1]
    dots = chart(lambda axes: (axes.scatter([1, 2], [3, float("nan")]), axes.axhline(1)))
    assert (dots["type"], [each["points"] for each in dots["elements"]]) == ("scatter", [[[1, 3]]])
    bars = chart(lambda axes: pd.DataFrame({"p": [1], "q": [2]}, ["x"]).plot.barh(ax=axes))["elements"]
    assert bars == [{"label": "x", "group": "p", "value": 1}, {"label": "x", "group": "q", "value": 2}]
    pie = chart(lambda axes: axes.pie([1, 3], labels=["a", "b"]))["elements"]
    assert pie[1] == {"label": "b", "angle": 270, "radius": 1}
    [box] = chart(lambda axes: axes.boxplot([1, 2, 3, 4, 50]))["elements"]
    assert list(box.values()) == ["1", 1, 2, 3, 4, 4, [50]]
    assert chart(lambda axes: axes.twinx())["type"] == "superchart"
