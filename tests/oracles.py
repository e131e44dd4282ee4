"""Answers that were worked out elsewhere."""

import numpy as np
from statsmodels.datasets import longley as _longley


def longley():
    """Longley's (1967) rows from statsmodels, and the coefficients and intercept that NIST's StRD certifies."""
    data = _longley.load_pandas()
    certified = [15.0618722713733, -0.0358191792925910, -2.02022980381683, -1.03322686717359, -0.0511041056535807]
    return data.exog.to_numpy(), data.endog.to_numpy(), np.array([*certified, 1829.15146461355, -3482258.63459582])
