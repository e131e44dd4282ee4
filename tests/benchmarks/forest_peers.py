"""The default deep forest beside CatBoost, a searched LightGBM, LightGBM's own objectives, and a local LightGBM."""

import tempfile
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss, mean_poisson_deviance

from deepforest_spark import DeepForestClassifier, DeepForestRegressor, local
from tests.benchmarks.curves import has_peer
from tests.benchmarks.datasets import TABLES, available, load
from tests.benchmarks.forest_lightgbm import for_lightgbm, loss, peer
from tests.benchmarks.harness import Table, at_most, interleaved, table_session
from tests.benchmarks.tables import as_it_is, in_a_folder

COMPARED = *TABLES, "Adult", "housing", "churn", "discounts"
SMALLEST = "housing", "Adult", "churn", "intrusions"
SEARCHED_SETTINGS = 30
EXPLAINED_ROWS = 2000


def catboost_loss(task, threads=2):
    import catboost

    def prepared(rows):
        return rows[task.features].assign(**{name: rows[name].map(str) for name in task.categories})

    kind = catboost.CatBoostClassifier if task.binary else catboost.CatBoostRegressor
    model = kind(cat_features=task.categories, thread_count=threads, verbose=False, allow_writing_files=False)
    return loss(model.fit(prepared(task.train), task.train["label"]), prepared(task.test), task)


def stopped_early(model, x, y, weights=None):
    """A tenth of the rows is held out, and stops it after 50 rounds with no gain."""
    held = np.random.default_rng(0).random(len(x)) < 0.1
    weights = np.ones(len(x)) if weights is None else np.asarray(weights)
    return model.fit(
        x[~held],
        y[~held],
        sample_weight=weights[~held],
        eval_set=[(x[held], y[held])],
        eval_sample_weight=[weights[held]],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )


def searched_lightgbm_loss(task, threads=2):
    """The test loss of the random setting that did best on the held-out tenth."""
    random = np.random.default_rng(0)
    x, test = for_lightgbm(task)
    kind = lightgbm.LGBMClassifier if task.binary else lightgbm.LGBMRegressor

    def between(low, high):
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    def fitted():
        model = kind(
            n_estimators=5000,
            learning_rate=between(0.02, 0.1),
            num_leaves=round(between(6, 200)),
            min_child_samples=round(between(3, 100)),
            colsample_bytree=random.uniform(0.4, 1),
            subsample=random.uniform(0.6, 1),
            subsample_freq=1,
            reg_lambda=between(0.01, 30),
            cat_smooth=between(3, 100),
            n_jobs=threads,
            verbose=-1,
        )
        return stopped_early(model, x, task.train["label"])

    models = (fitted() for _ in range(SEARCHED_SETTINGS))
    return loss(min(models, key=lambda model: min(model.best_score_["valid_0"].values())), test, task)


def run(data, full):
    """CatBoost takes minutes on a large table, so there it runs only with --full."""
    header = "table", "our loss", "over CatBoost's", "over the searched LightGBM's", "members kept"
    table = Table("Deep forest, beside CatBoost and a searched LightGBM", *header)
    has_catboost = has_peer("catboost", "catboost")
    over_catboost = []
    over_searched = []
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name in available(data, *(COMPARED if full else SMALLEST)):
            task = load(data, name)
            estimator = as_it_is(task, DeepForestClassifier if task.binary else DeepForestRegressor)
            model = estimator.fit(in_a_folder(spark, task.train, f"{folder}/{name}"))
            ours = loss(model.toLocal(), task.test, task)
            cells = ["", ""]
            if has_catboost:
                over_catboost.append(ours / catboost_loss(task))
                cells[0] = at_most(over_catboost[-1], 1.005, 3)
            if name in SMALLEST:
                over_searched.append(ours / searched_lightgbm_loss(task))
                cells[1] = f"{over_searched[-1]:.3f}"
            layers = model.summary.layers[: model.numLayers]
            table.row(name, f"{ours:.5g}", *cells, "; ".join(", ".join(dict(each.members)) for each in layers))
    if over_catboost:
        table.row("mean", "", at_most(np.mean(over_catboost), 0.985, 3), at_most(np.mean(over_searched), 1, 3))


def with_calendar(task):
    """For LightGBM, which takes no dates: the day's number, its weekday, its day of the month and its month."""

    def calendar(rows):
        for name in task.dates:
            dates = pd.to_datetime(rows.pop(name))
            rows[f"{name}_number"] = (dates - pd.Timestamp(0)).dt.days
            rows[f"{name}_weekday"] = dates.dt.weekday
            rows[f"{name}_day"] = dates.dt.day
            rows[f"{name}_month"] = dates.dt.month
        return rows

    return map(calendar, for_lightgbm(task))


def lightgbm_predictions(task, objective, monotone, threads=2):
    """From its defaults, and from a run at rate 0.05 that stops early. A rate is weighed by its exposure."""
    x, test = with_calendar(task)
    exposures, test_exposures = (rows.get("Exposure", np.ones(len(rows))) for rows in (task.train, task.test))
    rates = task.train["label"] / exposures
    settings = objective | {"n_jobs": threads, "verbose": -1}
    if monotone:
        settings["monotone_constraints"] = [monotone.get(name, 0) for name in x]
    plain = lightgbm.LGBMRegressor(**settings).fit(x, rates, sample_weight=exposures)
    slow = lightgbm.LGBMRegressor(**settings, learning_rate=0.05, n_estimators=5000)
    return [each.predict(test) * test_exposures for each in (plain, stopped_early(slow, x, rates, exposures))]


OBJECTIVES = {
    "poisson": ({"loss": "poisson"}, {"objective": "poisson"}, mean_poisson_deviance),
    "quantile": (
        {"loss": "quantile", "quantile": 0.9},
        {"objective": "quantile", "alpha": 0.9},
        partial(mean_pinball_loss, alpha=0.9),
    ),
}
"""Our params, LightGBM's, and the test loss."""
CASES = ("claim counts", "poisson"), ("demand", "poisson"), ("demand", "quantile")
MONOTONE = {"claim counts": {"BonusMalus": 1}, "demand": {"log_level": 1, "week_ago": 1}}


def losses(data, full):
    """LightGBM refuses monotone columns with its quantile objective, so there it has none."""
    table = Table("Other losses", "table", "loss", "monotone", "ours", "LightGBM's", "over it", "members kept")
    with table_session() as spark, tempfile.TemporaryDirectory() as folder:
        for name, objective in CASES:
            if not available(data, name):
                continue
            task = load(data, name)
            params, theirs, measure = OBJECTIVES[objective]
            train, test = task.train, task.test
            if "Exposure" in train:
                train, test = (rows.assign(offset=np.log(rows["Exposure"])) for rows in (train, test))
                params = params | {"offsetCol": "offset"}
            train = in_a_folder(spark, train, f"{folder}/{name}, {objective}")
            for monotone in None, MONOTONE[name]:
                model = as_it_is(task, DeepForestRegressor).setParams(**params, monotone=monotone).fit(train)
                ours = measure(test["label"], model.toLocal().predict(test))
                guesses = lightgbm_predictions(task, theirs, monotone if objective != "quantile" else None)
                best = min(measure(test["label"], each) for each in guesses)
                members = ", ".join(dict(model.summary.layers[0].members))
                cells = f"{ours:.5f}", f"{best:.5f}", at_most(ours / best, 1, 3), members
                table.row(name, objective, ", ".join(monotone or ()), *cells)


def local_forest(task, **params):
    kind = local.ForestClassifier if task.binary else local.ForestRegressor
    return kind(features_cols=task.features, categorical_cols=task.categories, n_jobs=2, **params)


def without_spark(data, full):
    table = Table("A local fit, with two threads", "table", "s", "early-stopped LightGBM's", "over it", "loss")
    for name in available(data, "Adult", "housing", "late flights"):
        task = load(data, name)
        x, _ = for_lightgbm(task)
        model = local_forest(task)
        fits = {"ours": partial(model.fit, task.train, task.train["label"]), "theirs": partial(peer, task, x, True)}
        ours, theirs = interleaved(fits, 3).values()
        slower = at_most(ours / theirs, 2) if name == "Adult" else f"{ours / theirs:.2f}"
        table.row(name, f"{ours:.2f}", f"{theirs:.2f}", slower, f"{loss(model, task.test, task):.5g}")


def explanations(data, full):
    """What `exact_contributions` costs in loss, and its rows a second beside LightGBM's TreeSHAP, on one thread."""
    header = "table", "loss, over the default's", "rows a second", "early-stopped LightGBM's", "times as fast"
    table = Table("Shapley values", *header)
    for name in available(data, "Adult", "housing", "churn", "late flights"):
        task = load(data, name)
        x, test = for_lightgbm(task)
        default, exact = (
            local_forest(task, exact_contributions=flag).fit(task.train, task.train["label"]) for flag in (False, True)
        )
        theirs = peer(task, x, True)
        calls = {
            "ours": partial(exact.contributions, task.test[:EXPLAINED_ROWS]),
            "theirs": partial(theirs.predict, test[:EXPLAINED_ROWS], pred_contrib=True, num_threads=1),
        }
        rate, peer_rate = (EXPLAINED_ROWS / seconds for seconds in interleaved(calls, 3).values())
        cost = loss(exact, task.test, task) / loss(default, task.test, task)
        table.row(name, f"{cost:.3f}", f"{rate:,.0f}", f"{peer_rate:,.0f}", f"{rate / peer_rate:.1f}")
