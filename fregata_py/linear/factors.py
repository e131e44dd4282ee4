"""What the factorization machines share: MLlib's params, and the model's vectors."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pyspark.ml.linalg import DenseMatrix, Matrix, Vector

from fregata_py.core.errors import InputError
from fregata_py.factorization.training import MOST_FACTORS, FactorOptions
from fregata_py.linear.model import LinearModel
from fregata_py.linear.params import FitParams
from fregata_py.linear.summary import LinearSummary
from fregata_py.ml.params import Option, between, one_of
from fregata_py.ml.summary import Summary
from fregata_py.optim.goal import Goal

_UNUSED = "For MLlib code. It is not used, since the fit chooses its own"
_MOST_DENSE_FACTORS = 1 << 27


class FactorParams(FitParams):
    factorSize = Option(int, 8, "The length of each feature's vector.", between(1, MOST_FACTORS))
    fitLinear = Option(bool, True, "Whether each feature has a weight of its own, beside its vector.")
    maxIter = Option(
        int, 100, "The most passes of the factors. They stop sooner, when held-out rows gain no more.", between(0)
    )
    groupCol = Option(str, None, "The column of ids, such as a customer's, whose rows are held out together.")
    validationIndicatorCol = Option(str, None, "The boolean column that is true for the rows to hold out.")
    regParam = Option(float, 0.0, f"{_UNUSED} penalty for each column.", between(0))
    stepSize = Option(float, 1.0, f"{_UNUSED} steps.", between(0))
    solver = Option(str, "adamW", f"{_UNUSED} steps.", one_of("adamw", "gd"))
    miniBatchFraction = Option(float, 1.0, f"{_UNUSED} steps.", between(0, 1))
    initStd = Option(float, 0.01, f"{_UNUSED} start.", between(0))
    tol = Option(float, 1e-6, f"{_UNUSED} stop.", between(0))

    def _has_curves_on_all(self) -> bool:
        return self.getCurveCols() is None

    def _goal(self) -> Goal:
        return replace(super()._goal(), strength=None, tolerance=None)

    def _most_steps(self) -> int | None:
        return None if self.getFitLinear() else 0

    def _factor_options(self) -> FactorOptions | None:
        by_flags = bool(self.getValidationIndicatorCol())
        return FactorOptions(self.getFactorSize(), self.getSeed(), self.getMaxIter(), self.getFitLinear(), by_flags)


@dataclass
class FactorSummary(LinearSummary):
    """What a factorization machine's fit did. `objectiveHistory` is the additive fit's, and `heldOutLosses` go on."""

    def _evaluation_class(self) -> type:
        return Summary._evaluation_class(self)


class FactorModel(LinearModel, FactorParams):
    _summary_class = _fit_summary_class = FactorSummary
    _in_jvm = False

    @property
    def linear(self) -> Vector:
        """Each feature's own weight, as `coefficients`."""
        return self.coefficients

    @property
    def factors(self) -> Matrix:
        """A row for each feature. It is 0 for one that has no vector, and for all if held-out rows gained nothing."""
        self._check_positions()
        own = self.featureFactors
        size = own.shape[1]
        if self._width * size > _MOST_DENSE_FACTORS:
            raise InputError(f"The matrix would have over {_MOST_DENSE_FACTORS:,} numbers. Use featureFactors.")
        matrix = np.zeros((self._width, size))
        matrix[self._state.ids[1:]] = own
        return DenseMatrix(self._width, size, matrix.ravel(), isTransposed=True)

    @property
    def featureFactors(self) -> Any:
        """A NumPy array with a row for each of `featureIds`."""
        return self._state.factors(self.getFactorSize())[1:]

    def _local_params(self) -> dict[str, Any]:
        own = {"factor_size": self.getFactorSize(), "fit_linear": self.getFitLinear(), "max_iter": self.getMaxIter()}
        return self._table_params() | own | {"fit_intercept": self.getFitIntercept()}
