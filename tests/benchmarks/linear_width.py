"""Quality by the number of models that are averaged. In a full run only. It redraws `docs/partitions.png`."""

from pathlib import Path

from fregata_py.classification import LogisticRegression
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, at_least, cached, measure, session

COUNTS = 1, 4, 16, 64, 256
ALLOWED = {"a9a": 0.003, "Lookalike": 0.003, "MNIST": 1, "news20": 1}
"""The most that 64 models may lose, with one extra pass."""


def draw(curves):
    from matplotlib.figure import Figure

    figure = Figure((10, 2.6), layout="constrained")
    for axes, (name, (refined, plain)) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        axes.plot(COUNTS, refined, "o-", label="default")
        axes.plot(COUNTS, plain, "o--", label="maxIter=1")
        axes.set_xscale("log")
        axes.set_xticks(COUNTS, map(str, COUNTS))
        axes.minorticks_off()
        axes.set(title=f"{name}, {'AUC' if ALLOWED[name] < 1 else 'accuracy'}", xlabel="numPartitions")
    axes.legend()
    figure.savefig(Path(__file__).parents[2] / "docs" / "partitions.png", dpi=90)


def run(data, full):
    if not full:
        return
    table, curves = Table("By numPartitions", "data", *COUNTS, "64 with maxIter=2, less 1"), {}
    with session() as spark:
        for name in available(data, *ALLOWED):
            split, allowed = load(data, name), ALLOWED[name]
            with cached(spark, split.x, split.y) as train:

                def score(count, passes=None, split=split):
                    return measure(LogisticRegression(numPartitions=count, maxIter=passes).fit(train), split)[0]

                curves[name] = [[score(count, passes) for count in COUNTS] for passes in (None, 1)]
                gap = at_least(score(64, 2) - curves[name][0][0], -allowed, 4)
            table.row(name, *(f"{a:.4g} ({b:.4g})" for a, b in zip(*curves[name], strict=True)), gap)
    if len(curves) == len(ALLOWED):  # The published picture has every set.
        draw(curves)
