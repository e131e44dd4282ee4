"""Placement and swarm training on a standalone master with four workers. In a full run only."""

import tempfile
from collections import Counter

import numpy as np

from fregata_py import swarm
from fregata_py.classification import SoftmaxRegression
from nodesel import Scheduler
from tests import cluster
from tests.benchmarks.datasets import available, load
from tests.benchmarks.harness import Table, at_least, at_most, cached, measure, session, timed


def placement(spark, rounds=500):
    def label(task):
        import os

        return os.environ["NODESEL_NODE"]

    scheduler = Scheduler(spark, 1e9, rounds=rounds, policy="random")
    times, results = zip(*(timed(lambda: scheduler.run(label)) for _ in range(rounds)), strict=True)
    results = [result for some in results for result in some]
    right = sum(result.value == result.run.node for result in results)
    declined = sum(result.run.status == "declined" for result in results)
    header = "tasks", "% where placed", "declined", "otherwise", "median round of 2 empty tasks, ms"
    shares = at_least(100 * right / len(results), 99.9, 1), declined, len(results) - right - declined
    Table("Placement on 4 executors", *header).row(len(results), *shares, at_most(1000 * np.median(times), 250, 0))


def swarms(spark, nodes, split, rounds=15):
    with cached(spark, split.x, split.y) as train:
        least = round(measure(SoftmaxRegression().fit(train), split)[0] - 1, 2)
        swarm.fit(Scheduler(spark, 1e9, groupSize=4), [(SoftmaxRegression(), train)], numRounds=2)  # Warms every node.
        header = "policy", "accuracy", "rounds, s", "whole fit, s", "tasks", "most of a budget spent, %"
        table = Table(f"Swarm on MNIST, {rounds} rounds, with a and b slowed; energy is modelled", *header)
        for policy in "paced", "random":
            scheduler = Scheduler(spark, 750, rounds=rounds, deadline=30, policy=policy)
            with nodes.slowed("a"), nodes.slowed("b"):
                (model,) = swarm.fit(scheduler, [(SoftmaxRegression(), train)])
            summary, spent = model.summary, max(each.spent / each.budget for each in scheduler.accounts.values())
            tasks = ", ".join(
                f"{node} {count}" for node, count in sorted(Counter(r.node for r in summary.runs).items())
            )
            times = f"{summary.steps[-1].seconds:.1f}", f"{summary.seconds:.1f}"
            table.row(policy, at_least(measure(model, split)[0], least, 2), *times, tasks, at_most(100 * spent, 100, 0))


def run(data, full):
    if not full:
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        cluster.standalone(folder, "abcd") as nodes,
        session(nodes.url, **cluster.EXECUTORS | {"spark.executor.memory": "1g"}) as spark,
    ):
        cluster.wait_until(lambda: len(Scheduler(spark, 1).nodes()) == 4)
        placement(spark)
        if available(data, "MNIST"):
            swarms(spark, nodes, load(data, "MNIST"))
