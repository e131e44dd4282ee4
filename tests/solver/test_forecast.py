"""Rows from after the training period are scored no worse than without their time, and a real trend goes on."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from tests.solver.tables import fit_table

START = pd.Timestamp("2023-01-01")
FITS = {"default": {}, "no penalty": {"penalty": 0.0}, "one pass": {"most": 1}}
every_fit = pytest.mark.parametrize("params", FITS.values(), ids=FITS)


def errors(effect, trained, tested, seed=0, count=10_000, is_binary=False, **params):
    """The RMSE of the margins on other days, and that of the training rows' mean."""
    rng = np.random.default_rng(seed)
    days = [rng.choice(np.arange(*span, 1 / 96), size) for span, size in ((trained, count), (tested, 2000))]
    (train, test), (known, truth) = (
        (pd.DataFrame({"at": START + pd.to_timedelta(each, "D")}) for each in days),
        map(effect, days),
    )
    model = fit_table(train, rng.random(count) < expit(known) if is_binary else rng.normal(known), **params)
    return np.mean((model.margins(test) - truth) ** 2) ** 0.5, np.mean((known.mean() - truth) ** 2) ** 0.5


SHOCKS = np.random.default_rng(0).normal(0, 0.5, 2000)
LEVEL = {
    "nothing": (lambda days: 0 * days, (0, 180), (180, 720)),
    "month ends": (lambda days: 1.0 * (days % 30.4 > 24), (0, 365), (365, 455)),
    "each day's own level": (lambda days: SHOCKS[days.astype(int)], (0, 120), (120, 240)),
    "an odd last week": (lambda days: 2.0 * (abs(days - 177) < 3), (0, 180), (181, 270)),
    "a season": (lambda days: np.sin(days * np.pi / 182.5), (0, 365), (365, 730)),
    "the hours of one day": (lambda days: 2 * (days % 1), (0, 1), (1, 4)),
    "the hours of one morning": (lambda days: np.sin(days * 2 * np.pi), (0, 0.25), (0.25, 2)),
    "earlier days": (lambda days: SHOCKS[days.astype(int)], (200, 300), (0, 200)),
}


@every_fit
@pytest.mark.parametrize("kind", LEVEL)
def test_no_trend_is_made_of_anything_else(kind, params):
    ours, plain = errors(*LEVEL[kind], **params)
    assert ours**2 < plain**2 + (0.05 if params else 0.04)  # The noise has the variance 1.


@every_fit
@pytest.mark.parametrize("is_binary", [False, True])
@pytest.mark.parametrize("days", [10, 100, 1000])
def test_a_real_trend_goes_on_beside_the_calendar(days, is_binary, params):
    def effect(at):
        return 2 * at / days - 1 + 0.5 * (at % 7 > 5) + 0.3 * (at % 1 > 0.5)

    ours, plain = errors(effect, (0, days), (days, 1.3 * days), is_binary=is_binary, **params)
    assert ours < plain / (2 if "most" in params else 4)


def test_a_trend_is_found_in_few_rows():
    ours, plain = errors(lambda days: days / 10, (0, 100), (100, 130), count=30)
    assert ours < plain / 4


def test_a_lasting_step_is_mostly_kept():
    ours, plain = errors(lambda days: 3.0 * (days > 100), (0, 200), (200, 260))
    assert ours < 0.7 * plain


@pytest.mark.parametrize("params", [{}, {"penalty": 0.0}])
def test_a_season_that_has_repeated_is_forecast(params):
    ours, plain = errors(lambda days: np.sin(days * np.pi / 182.5), (0, 800), (800, 1100), **params)
    assert ours < plain / 3


@pytest.mark.parametrize(("cycle", "days"), [(365, 730), (365, 500), (7, 15), (1, 3)])
def test_the_periods_leave_a_smooth_cycle_to_the_calendar(cycle, days):
    ours, plain = errors(lambda at: 3 * np.sin(2 * np.pi * at / cycle), (0, days), (days, days + cycle), count=40_000)
    assert ours < 0.4 * plain


COMPANIONS = {
    "an order's number": lambda days, rng: np.argsort(np.argsort(days)) * 1.0,
    "a coarser clock": lambda days, rng: days // 6,
    "the same in seconds": lambda days, rng: days * 86_400,
    "a later time": lambda days, rng: START + pd.to_timedelta(days + rng.integers(0, 3, len(days)), "D"),
}


@pytest.mark.parametrize("params", [{}, {"penalty": 0.0}])
@pytest.mark.parametrize("slope", [0, 0.05])
@pytest.mark.parametrize("companion", COMPANIONS)
def test_a_column_that_grows_with_the_time_does_not_unbalance_it(companion, slope, params):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        days = rng.uniform(0, 270, 6000)
        rows = pd.DataFrame({"day": START + pd.to_timedelta(days // 1, "D"), "other": COMPANIONS[companion](days, rng)})
        model = fit_table(rows[days < 180], rng.normal(slope * days[days < 180]), **params)
        assert model.margins(rows[days >= 180]).mean() == pytest.approx(slope * 225, abs=0.4)


def test_three_snapshots_on_a_line_give_a_fourth():
    years = np.arange(4000) % 4
    rows = pd.DataFrame({"at": START + pd.to_timedelta(365 * years, "D")})
    model = fit_table(rows[years < 3], np.random.default_rng(0).normal(years[years < 3]))
    assert model.margins(rows[3:4]) == pytest.approx(3, abs=0.2)


def test_wandering_is_followed_within_the_training_range():
    ours, plain = errors(lambda days: np.sin(days / 15), (0, 300), (0, 300))
    assert ours < plain / 3


def test_a_column_that_names_the_month_does_not_make_a_trend():
    rng = np.random.default_rng(0)
    days = rng.integers(0, 270, 20_000)
    rows = pd.DataFrame({"at": START + pd.to_timedelta(days, "D"), "month": (days // 30).astype(str)})
    truth, is_known = np.array([0, 1, 0, 1, 1, 2, 0, 1, 0.0])[days // 30], days < 180
    model = fit_table(rows[is_known], rng.normal(truth[is_known]))
    assert model.margins(rows[~is_known]).mean() == pytest.approx(truth[is_known].mean(), abs=0.25)


def test_the_gap_between_two_times_is_learnt_and_holds_later():
    rng = np.random.default_rng(0)
    days, wait = rng.uniform(0, 400, 10_000), rng.uniform(0, 10, 10_000)
    rows = pd.DataFrame(
        {"placed": START + pd.to_timedelta(days, "D"), "sent": START + pd.to_timedelta(days + wait, "D")}
    )
    model = fit_table(rows[days < 300], rng.normal(wait[days < 300]))
    assert np.mean((model.margins(rows[days >= 300]) - wait[days >= 300]) ** 2) < 0.05
