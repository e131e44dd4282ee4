"""What the models of both kinds of forest share."""

from __future__ import annotations

import os
from typing import Any, NoReturn

from deepforest_spark.trees.stack import Stack
from fregata_py._csr import Array, Arrays
from fregata_py._errors import InputError
from fregata_py.engine.classifier import ClassifierModel, checked_classes
from fregata_py.engine.model import FittedModel
from fregata_py.engine.summary import Summary


class ForestModel(FittedModel):
    _takes_missing = True
    _classes: Array
    _summary_class: type[Summary]

    def toLocal(self) -> Any:
        """A fitted scikit-learn estimator of `deepforest_spark.local` that predicts the same, with no Spark."""
        from deepforest_spark import local

        fitted: dict[str, Any] = {"_names": self._feature_names}
        if not isinstance(self, ClassifierModel):
            return local.ForestRegressor()._adopt(self._scorer, self._width, **fitted)
        fitted |= {"classes_": self._classes.copy(), "_thresholds": self._cuts(self.numClasses)}
        return local.ForestClassifier()._adopt(self._scorer, self._width, **fitted)

    def toMLlib(self, path: str | os.PathLike[str] | None = None) -> NoReturn:
        """Always refused: only linear models have a twin in MLlib."""
        raise InputError(
            "MLlib's trees have no rule for missing values and no layers, so they cannot hold this model. "
            "Use transform, or toLocal()."
        )

    def _stored(self) -> tuple[dict[str, Any], Arrays]:
        facts, arrays = self._scorer.stored()
        return facts | {"classes": getattr(self, "classes", None), "summary": self._summary._to_json()}, arrays

    def _restore(self, facts: dict[str, Any], arrays: Arrays) -> None:
        stack, outputs = Stack.checked(facts, arrays), 1
        if isinstance(self, ClassifierModel):
            self._classes = checked_classes(facts["classes"])
            outputs = len(self._classes)
        if not stack.layers or stack.targets.outputs != outputs:
            raise ValueError("the layers do not match the classes")
        self._maybe_scorer, self._width = stack, stack.bins.width
        self._summary = self._summary_class._from_json(facts["summary"])
