"""A table of effects as a picture: a panel for each column, and beside it any actual and expected rates."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array
from fregata_py.reports import plots
from fregata_py.reports.display import shortened
from fregata_py.reports.effects import PER_UNIT

if TYPE_CHECKING:
    import pandas as pd

_MOST_COLUMNS = 12
_MOST_LEVELS = 24
_MOST_LINES = 6
_RATE_BINS = 20
_TICKS = 6
_EVEN_ENOUGH = 0.3  # Knots go by their values if the middle 90% of the rows span this share of the range.


def draw(title: str, table: pd.DataFrame, path: plots.Path) -> Any:
    """The columns that move the prediction most come first."""
    if "class" in table:
        raise InputError("A picture is for two classes or a regression. Read effects() for each class.")
    is_number = table["level"] == PER_UNIT
    groups = sorted(table[~is_number].groupby("column", sort=False), key=lambda pair: -_spread(pair[1]))
    panels: list[plots.Panel] = []
    for name, rows in groups[:_MOST_COLUMNS]:
        name = shortened(name, 48)
        knots = rows[rows["value"].notna()]
        if knots["secondValue"].notna().any():
            panels.append(partial(_surface, name, knots))
        elif knots["value"].duplicated().any():
            panels.append(partial(_curve_for_each_level, name, knots))
        else:
            own = partial(_curve, name, knots) if len(knots) else partial(_levels, name, _shown(rows))
            panels += [partial(own, False), *([partial(own, True)] if "actual" in table else [])]
    if is_number.any():
        panels.append(partial(_numbers, table[is_number][:_MOST_LEVELS]))
    left_out = f": the leading {_MOST_COLUMNS} of {len(groups)} columns" if len(groups) > _MOST_COLUMNS else ""
    return plots.draw(title + left_out, panels, None, path, across=4 if "actual" in table else 3)


def _shares(rows: pd.DataFrame) -> Array:
    exposures = rows["exposure"].abs().fillna(1).to_numpy() + 1e-300
    return exposures / exposures.sum()


def _spread(rows: pd.DataFrame) -> float:
    effects, shares = rows["effect"].to_numpy(), _shares(rows)
    return float(shares @ (effects - shares @ effects) ** 2)


def _shown(rows: pd.DataFrame) -> pd.DataFrame:
    """Among many levels, those that matter most, in the order of their effects."""
    if len(rows) <= _MOST_LEVELS:
        return rows
    effects, shares = rows["effect"].to_numpy(), _shares(rows)
    leading = np.argsort(-shares * (effects - shares @ effects) ** 2)[:_MOST_LEVELS]
    return rows.iloc[leading].sort_values("effect")


def _measure(rows: pd.DataFrame) -> tuple[str, Array, Array, Array]:
    """Relativities where there are any, and otherwise effects, with their intervals."""
    names = ["relativity", "relativityLower", "relativityUpper"]
    names = names if rows["relativity"].notna().any() else ["effect", "lower", "upper"]
    middle, lower, upper = rows[names].to_numpy().T
    return names[0], middle, lower, upper


def _framed(axes: Any, title: str, measure: str) -> None:
    axes.axhline(1 if measure == "relativity" else 0, **plots.GUIDE)
    axes.set(title=title, ylabel=measure)
    low, high = axes.get_ylim()
    if measure == "relativity" and high > 20:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")
    elif measure == "relativity":
        axes.set_ylim(max(low, 0), high)


def _exposure(axes: Any, edges: Array, heights: Array) -> None:
    """Grey bars along the bottom."""
    heights = 0.2 * heights / heights.max()
    style = {"color": "grey", "alpha": 0.3, "linewidth": 0, "align": "edge"}
    axes.bar(edges[:-1], heights, np.diff(edges), transform=axes.get_xaxis_transform(), **style)


def _rates(axes: Any, title: str, places: Array, actual: Array, expected: Array, line: str) -> None:
    axes.plot(places, expected, marker="_" if line == "none" else "", markersize=12, linestyle=line, label="expected")
    axes.plot(places, actual, "o", markersize=4, color="C1", label="actual")
    axes.legend()
    axes.set(title=f"{title}: actual and expected", ylabel="rate")


def _places(values: Array, shares: Array) -> Array:
    """Where knots stand on an axis. Those of a skewed column are spaced evenly."""
    low, high = np.interp([0.05, 0.95], np.cumsum(shares), values)
    return values if high - low >= _EVEN_ENOUGH * np.ptp(values) else np.arange(len(values), dtype=float)


def _label_places(axis: Any, places: Array, values: Array) -> None:
    if places is not values:
        at = np.unique(np.linspace(0, len(values) - 1, _TICKS).round().astype(int))
        axis.set_ticks(places[at], [f"{each:,.0f}" if abs(each) >= 1000 else f"{each:.3g}" for each in values[at]])
        axis.set_label_text(f"{axis.get_label_text()} (knots spaced evenly)".strip())


def _curve(name: str, knots: pd.DataFrame, shows_rates: bool, axes: Any) -> None:
    values, shares = knots["value"].to_numpy(), _shares(knots)
    places = _places(values, shares)
    if shows_rates:
        sums = [shares * each for each in (places, *np.nan_to_num(knots[["actual", "expected"]].to_numpy().T))]
        middles, actual, expected = plots.binned(shares, *sums, bins=_RATE_BINS)
        _rates(axes, name, middles, actual, expected, "-")
    else:
        measure, middle, lower, upper = _measure(knots)
        axes.plot(places, middle)
        axes.fill_between(places, lower, upper, alpha=0.2, linewidth=0)
        _framed(axes, name, measure)
        if len(places) > 1:
            edges = np.linspace(places[0], places[-1], _RATE_BINS + 1)
            reaches = np.concatenate([places[:1], (places[1:] + places[:-1]) / 2, places[-1:]])
            _exposure(axes, edges, np.diff(np.interp(edges, reaches, np.append(0, np.cumsum(shares)))))
    _label_places(axes.xaxis, places, values)


def _levels(name: str, rows: pd.DataFrame, shows_rates: bool, axes: Any) -> None:
    places = np.arange(len(rows))
    if shows_rates:
        _rates(axes, name, places, rows["actual"].to_numpy(), rows["expected"].to_numpy(), "none")
    else:
        measure, middle, lower, upper = _measure(rows)
        axes.vlines(places, lower, upper)
        axes.plot(places, middle, "o", markersize=4)
        _framed(axes, name, measure)
        _exposure(axes, np.arange(len(rows) + 1) - 0.5, _shares(rows))
    labels = [shortened(each, 18) for each in rows["level"]]
    is_crowded = len(labels) * max(map(len, labels)) > 45
    axes.set_xticks(places, labels, **{"rotation": 60, "ha": "right", "fontsize": 8} if is_crowded else {})


def _numbers(rows: pd.DataFrame, axes: Any) -> None:
    measure, middle, lower, upper = _measure(rows)
    places = np.arange(len(rows))
    axes.hlines(places, lower, upper)
    axes.plot(middle, places, "o", markersize=4)
    axes.axvline(1 if measure == "relativity" else 0, **plots.GUIDE)
    axes.set_yticks(places, [shortened(each, 24) for each in rows["column"]])
    axes.set(title="Numbers", xlabel=f"{measure} of one more unit", ylim=(len(rows) - 0.5, -0.5))


def _commonest_levels(knots: pd.DataFrame) -> list[pd.DataFrame]:
    groups = [rows for _, rows in knots.groupby("level", sort=False)]
    return sorted(groups, key=lambda rows: -rows["exposure"].sum())


def _curve_for_each_level(name: str, knots: pd.DataFrame, axes: Any) -> None:
    for rows in _commonest_levels(knots)[:_MOST_LINES]:
        measure, middle, _, _ = _measure(rows)
        values = rows["value"].to_numpy()
        places = _places(values, _shares(knots.groupby("value")[["exposure"]].sum()))
        axes.plot(places, middle, label=" " + shortened(rows["level"].iloc[0].partition("=")[2], 24))
    _framed(axes, name, measure)
    _label_places(axes.xaxis, places, values)
    axes.legend(fontsize=8)


def _surface(name: str, knots: pd.DataFrame, axes: Any) -> None:
    rows = _commonest_levels(knots)[0]
    known = rows.assign(effect=rows["effect"].mask(rows["exposure"] == 0))  # It is blank where no row lies.
    grid = known.pivot(index="secondValue", columns="value", values="effect")
    sides = []
    for axis, side, values in (axes.xaxis, "value", grid.columns), (axes.yaxis, "secondValue", grid.index):
        values = values.to_numpy()
        sides.append(places := _places(values, _shares(rows.groupby(side)[["exposure"]].sum())))
        _label_places(axis, places, values)
    largest = np.nan_to_num(np.abs(grid.to_numpy())).max() or 1
    mesh = axes.pcolormesh(*sides, grid, shading="nearest", cmap="RdBu_r", vmin=-largest, vmax=largest)
    axes.set_facecolor("0.85")
    axes.grid(False)
    axes.figure.colorbar(mesh, ax=axes, label="effect")
    axes.set_title(f"{name}\n{shortened(rows['level'].iloc[0], 40)}".strip())
