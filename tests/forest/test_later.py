"""Trees on times after their training rows."""

import numpy as np
import pandas as pd
import pytest

from deepforest_spark import DeepForestRegressor
from deepforest_spark.local import ForestRegressor

START = pd.Timestamp("2024-01-01")
LATER = pd.DataFrame({"day": START + pd.to_timedelta([200, 210, 900], "D"), "idle": 0.5})


def days(levels):
    """Sixty rows for each day's level."""
    numbers = np.repeat(np.arange(len(levels)), 60)
    noise, idle = np.random.default_rng(0).normal(size=(2, len(numbers)))
    dates = START + pd.to_timedelta(numbers, "D")
    return pd.DataFrame({"day": dates, "idle": idle, "label": levels[numbers] + 0.3 * noise})


def odd_days():
    """Days differ, and the last week is far above the rest."""
    return np.random.default_rng(1).normal(size=200) + 3 * (np.arange(200) >= 193)


def fitted(table, **given):
    return ForestRegressor(features_cols=["day", "idle"]).fit(table, table["label"], **given)


def test_odd_last_days_are_learnt_but_do_not_set_the_future():
    levels = odd_days()
    table = days(levels)
    model = fitted(table, groups=np.arange(len(table)))  # Or else the days would be inferred as groups.
    assert np.abs(model.predict(LATER)).max() < 1.2
    assert model.predict(table[::60])[20:] == pytest.approx(levels[20:], abs=0.8)


@pytest.mark.parametrize("levels", [np.linspace(0, 10, 200), 10.0 * (np.arange(200) > 130)])
def test_a_level_that_has_moved_is_kept(levels):
    assert fitted(days(levels)).predict(LATER) == pytest.approx(10, abs=0.8)


def test_flagged_last_rows_are_judged_as_later_ones():
    table = days(np.r_[odd_days(), np.zeros(20)])
    model = fitted(table, validation=np.arange(len(table)) >= 200 * 60)
    assert np.abs(model.predict(table[-1200:])).max() < 1.2


@pytest.mark.slow
def test_so_it_is_on_spark_in_any_partitions(spark):
    data = spark.createDataFrame(days(odd_days()))
    estimator = DeepForestRegressor(featuresCols=["day", "idle"], numBlocks=2)
    one, other = (estimator.fit(data.repartition(count)).toLocal() for count in (1, 3))
    assert np.abs(one.predict(LATER)).max() < 1.5
    assert np.array_equal(one.predict(LATER), other.predict(LATER))
