"""What one command adds to the shared train, predict and evaluate."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


def class_metrics(model: Any, result: Any) -> dict[str, float]:
    auc = {"AUC": result.areaUnderROC} if len(model.classes) == 2 else {}
    return auc | {"accuracy": result.accuracy, "log-loss": result.logLoss}


@dataclass(frozen=True)
class Program:
    """A model needs `transform`, `evaluate`, `write` and `_attachments`. One with `classes` is a classifier.

    Import estimators inside the callables, so that a mistake in the arguments is reported at once.
    """

    name: str
    description: str
    add_training_flags: Callable[[ArgumentParser], None]
    estimator: Callable[[Namespace], Any]  # Reads the columns `label` and `features`.
    model_classes: Callable[[], list[type]]
    facts: Callable[[Any], dict[str, object]]  # What to print about a fit, from its model.
    metrics: Callable[[Any, Any], dict[str, float]] = class_metrics  # From a model and the result of its `evaluate`.
    numeric_target: Callable[[Namespace], bool] = lambda args: False
    keep_gaps: bool = False  # Leave a missing number NaN, rather than fill in the column's mean.
