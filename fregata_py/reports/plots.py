"""Pictures of how well a model fits some rows, and of its leading features."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.metrics import (
    ClassMetrics,
    area_under,
    area_under_precision,
    by_threshold,
    gains_curve,
    kolmogorov_smirnov,
    roc_curve,
)
from fregata_py.core.rows import Array
from fregata_py.reports.display import Leading, shortened

Path = str | os.PathLike[str] | None
Panel = Callable[[Any], None]
_BINS, _MOST_CLASSES = 15, 20
GUIDE: dict[str, Any] = {"color": "grey", "linestyle": "--", "linewidth": 1}


def draw(title: str, panels: Sequence[Panel], leading: Leading | None, path: Path, across: int = 3) -> Any:
    if not isinstance(path, str | os.PathLike | None) and not hasattr(path, "write"):
        raise InputError(f"path must be that of the picture's file, not a {type(path).__name__}.")
    try:
        from matplotlib import rc_context
        from matplotlib.figure import Figure
    except ImportError:
        raise InputError("Drawing needs matplotlib. Install it with: pip install matplotlib") from None
    panels = [*panels, *([partial(_leading, leading)] if leading and leading.names else [])]
    if not panels:
        raise InputError("There is nothing to draw: no rows were measured, and no feature leads.")
    across = 2 if len(panels) == 4 else min(len(panels), across)
    down = -(-len(panels) // across)
    with rc_context({"text.parse_math": False, "text.usetex": False}):  # Names stay text.
        # Not pyplot's, so the user's backend is left alone.
        figure: Any = Figure(figsize=(5.2 * across, 4 * down), layout="constrained")
        for number, panel in enumerate(panels):
            axes = figure.add_subplot(down, across, 1 + number)
            axes.grid(alpha=0.3)
            axes.set_axisbelow(True)
            axes.locator_params(axis="x", nbins=5)
            panel(axes)
        figure.suptitle(title)
    figure._repr_png_ = partial(_png, figure)  # A notebook shows it even if pyplot was never imported.
    if path is not None:
        figure.savefig(path, dpi=100)
    return figure


def _png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return file.getvalue()


def _named(classes: Sequence[Any]) -> list[str]:
    return [shortened(each, 24) if isinstance(each, str) else f"{each:.16g}" for each in classes]


def of_classes(counts: ClassMetrics, classes: Sequence[Any]) -> list[Panel]:
    if len(classes) > 2 or not counts.actual.all():
        return [partial(_by_class, counts, _named(classes))]
    return [
        partial(panel, counts, _named(classes)[1]) for panel in (_roc, _precision_recall, _calibration, _gains, _lift)
    ]


def _roc(counts: ClassMetrics, positive: str, axes: Any) -> None:
    false, true = roc_curve(counts)
    axes.plot(false, true)
    axes.plot([0, 1], [0, 1], **GUIDE)
    axes.set(title=f"ROC: AUC {area_under(false, true):.3f}", xlabel="false positive rate", ylabel="true positive rate")


def _precision_recall(counts: ClassMetrics, positive: str, axes: Any) -> None:
    _, precision, recall = by_threshold(counts)
    axes.step(np.append(0, recall), np.append(precision[0], precision), where="pre")
    axes.axhline(counts.actual[1] / counts.weight, **GUIDE)
    title = f"Precision and recall of class {positive}: AUC {area_under_precision(counts):.3f}"
    axes.set(title=title, xlabel="recall", ylabel="precision", ylim=(0, 1.05))


def _gains(counts: ClassMetrics, positive: str, axes: Any) -> None:
    axes.plot(*gains_curve(counts))
    axes.plot([0, 1], [0, 1], **GUIDE)
    title = f"Gains: KS {kolmogorov_smirnov(counts):.3f}"
    axes.set(title=title, xlabel="share of the rows, highest scores first", ylabel=f"share of class {positive} found")


def _lift(counts: ClassMetrics, positive: str, axes: Any) -> None:
    shares = np.linspace(0.01, 1, 100)
    axes.plot(shares, np.interp(shares, *gains_curve(counts)) / shares)
    axes.axhline(1, **GUIDE)
    axes.set(title="Lift", xlabel="share of the rows, highest scores first", ylabel="times the usual rate", ylim=0)


def binned(weights: Array, *sums: Array, bins: int = _BINS) -> list[Array]:
    """The means of some weighted sums, in runs of about equal weight."""
    runs = ((np.cumsum(weights) - weights / 2) * bins / weights.sum()).astype(int)
    totals = np.bincount(runs, weights)
    return [np.bincount(runs, each)[totals > 0] / totals[totals > 0] for each in sums]


def _calibration(counts: ClassMetrics, positive: str, axes: Any) -> None:
    others, wanted, probabilities = counts.by_rank.T
    predicted, found = binned(others + wanted, probabilities, wanted)
    axes.plot(predicted, found, marker="o")
    axes.plot(*[[0, min(1.1 * max(predicted.max(), found.max()), 1)]] * 2, **GUIDE)
    axes.set(title="Calibration", xlabel="predicted probability", ylabel=f"share of class {positive}")


def _by_class(counts: ClassMetrics, names: list[str], axes: Any) -> None:
    shown = np.sort(np.argsort(-counts.actual, kind="stable")[:_MOST_CLASSES])
    for shift, name, totals in (-0.2, "precision", counts.predicted), (0.2, "recall", counts.actual):
        shares = counts.correct[shown] / np.maximum(totals[shown], 1e-300)
        axes.barh(np.arange(len(shown)) + shift, shares, 0.4, label=name)
    axes.set_yticks(range(len(shown)), [names[at] for at in shown])
    axes.invert_yaxis()
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=2, frameon=False)
    which = "By class" if len(shown) == len(names) else "The commonest classes"
    axes.set(title=f"{which}: accuracy {counts.correct.sum() / counts.weight:.3f}", xlim=(0, 1))


def of_residuals(found: Array, predicted: Array, weights: Array) -> list[Panel]:
    """From a sample of the rows."""
    order = np.argsort(predicted)
    residuals, predicted, weights = (found - predicted)[order], predicted[order], weights[order]

    def against_predictions(axes: Any) -> None:
        axes.scatter(predicted, residuals, s=6, alpha=0.3, linewidths=0)
        axes.plot(*binned(weights, weights * predicted, weights * residuals), color="C1", label="mean")
        axes.axhline(0, **GUIDE)
        axes.legend(loc="upper right")
        axes.set(title=f"Residuals of {len(found):,} rows", xlabel="prediction", ylabel="label less prediction")

    def spread(axes: Any) -> None:
        axes.hist(residuals, 50, weights=weights / weights.sum())
        axes.set(title="Their distribution", xlabel="label less prediction", ylabel="share of the rows")

    def actual_against_expected(axes: Any) -> None:
        expected, errors = binned(weights, weights * predicted, weights * residuals)
        axes.plot(expected, expected + errors, marker="o")
        axes.plot(expected[[0, -1]], expected[[0, -1]], **GUIDE)
        axes.set(title="Actual against expected", xlabel="mean prediction", ylabel="mean label")

    return [actual_against_expected, against_predictions, spread] if len(found) else []


def _leading(leading: Leading, axes: Any) -> None:
    axes.barh(range(len(leading.names)), leading.values, color=["C3" if each < 0 else "C0" for each in leading.values])
    axes.set_yticks(range(len(leading.names)), [shortened(name, 32) for name in leading.names])
    axes.invert_yaxis()
    axes.set(title="Leading features", xlabel=leading.measure)
