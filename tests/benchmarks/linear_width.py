"""Quality by the number of models that are averaged. In a full run only. It redraws `docs/partitions.png`."""

from pathlib import Path

from fregata_py.classification import LogisticRegression
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, at_least, cached, measure, session

COUNTS = 1, 4, 16, 64, 256
LEAST = {"a9a": 0.9, "Lookalike": 0.869, "MNIST": 92.5, "news20": 85.3}
"""The score of a default fit, at any number of partitions."""


def draw(curves):
    from matplotlib.figure import Figure

    figure = Figure((10, 2.6), layout="constrained")
    for axes, (name, (finished, plain)) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        axes.plot(COUNTS, finished, "o-", label="default")
        axes.plot(COUNTS, plain, "o--", label="maxIter=1")
        axes.set_xscale("log")
        axes.set_xticks(COUNTS, map(str, COUNTS))
        axes.minorticks_off()
        axes.set(title=f"{name}, {'AUC' if LEAST[name] < 1 else 'accuracy'}", xlabel="numPartitions")
    axes.legend()
    figure.savefig(Path(__file__).parents[2] / "docs" / "partitions.png", dpi=90)


def run(data, full):
    if not full:
        return
    table, curves = Table("By numPartitions", "data", *COUNTS, "the least by default"), {}
    with session() as spark:
        for name in available(data, *LEAST):
            split = load(data, name)
            with cached(spark, split.x, split.y) as train:

                def score(count, passes=None, split=split):
                    return measure(LogisticRegression(numPartitions=count, maxIter=passes).fit(train), split)[0]

                curves[name] = [[score(count, passes) for count in COUNTS] for passes in (None, 1)]
            least = at_least(min(curves[name][0]), LEAST[name], 4)
            table.row(name, *(f"{a:.4g} ({b:.4g})" for a, b in zip(*curves[name], strict=True)), least)
    if len(curves) == len(LEAST):  # The published picture has every set.
        draw(curves)
