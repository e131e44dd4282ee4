"""Three workers that share no folder and no network device: the bytes between them, a slow link, and a lost worker.

In a full run only, and as root.
"""

import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

from deepforest_spark import DeepForestClassifier
from fregata_py.classification import LogisticRegression
from fregata_py.spark.progress import Progress
from nodesel import Scheduler
from tests import cluster
from tests.benchmarks import namespaces, workloads
from tests.benchmarks.harness import Table, session, timed
from tests.benchmarks.wide import in_files, weights_met
from tests.frames import frame

LABELS, MEGABITS, MEMORY = "abc", 100, "3g"


@contextmanager
def at_step(words, action):
    """Do something once, just before a fit's step."""
    step, waiting = Progress.step, [action]

    def stepping(self, purpose, *args, **options):
        if purpose.startswith(words) and waiting:
            waiting.pop()()
        return step(self, purpose, *args, **options)

    with mock.patch.object(Progress, "step", stepping):
        yield
    assert not waiting, f"The fit had no step {words!r}."


@contextmanager
def after(seconds, action):
    timer = threading.Timer(seconds, action)
    timer.start()
    yield
    assert timer.finished.is_set(), "The work ended too soon."


def jobs(spark):
    """For each name: what gives its result as an array, and what makes something happen in the middle of that."""
    x, y = workloads.lookalike(1_500_000)
    people, few = frame(spark, x, y, 3), x[:10_000]
    x, y = workloads.noisy_table(30_000)
    rows, forest = frame(spark, x, y, 3), DeepForestClassifier(numBlocks=3, maxLayers=2)

    def work(item):
        time.sleep(0.1)
        return np.random.default_rng(item).random(12_500)

    return {
        "linear fit": (
            lambda: LogisticRegression(numPartitions=3).fit(people).toLocal().predict_proba(few),
            lambda action: at_step("finish, scan 2", action),
        ),
        "cascade": (
            lambda: forest.fit(rows).toLocal().predict_proba(x[:10_000]),
            lambda action: at_step("layer 1", action),
        ),
        "map": (lambda: np.array(Scheduler(spark).map(work, range(300))), lambda action: after(5, action)),
    }


def counted(action):
    before = namespaces.traffic()
    seconds, result = timed(action)
    return seconds, *np.subtract(namespaces.traffic(), before), result


def bytes_a_weight(spark):
    size = 1.5, 4e6, 3
    rows = in_files(spark, *size[:2])
    _, everywhere, driver, _ = counted(lambda: LogisticRegression(numPartitions=3, maxIter=1).fit(rows))
    met, merged = weights_met(*size)
    header = "between workers, for a weight of a partition's model", "to the driver, for a merged weight"
    # A third of a partition's weights are merged on its own worker.
    Table("Bytes of a wide merge", *header).row(
        f"{(everywhere - driver) / (met * 2 / 3):.1f}", f"{driver / merged:.1f}"
    )


def compare(spark, lose, restore, slow):
    header = "job", "cluster", "s", "MB on the network", "of which the driver's", "largest change in the result"
    table, work, results = Table("Workers in network namespaces", *header), jobs(spark), {}
    for action, _ in work.values():
        action()
    bytes_a_weight(spark)
    for state in "sound", f"one link at {MEGABITS} Mbit/s", "that, and another worker lost":
        for name, (action, midway) in work.items():
            with midway(lose) if "lost" in state else nullcontext():
                seconds, *sizes, result = counted(action)
            change = np.abs(result - results.setdefault(name, result)).max()
            table.row(name, state, f"{seconds:.0f}", *(f"{each / 1e6:.0f}" for each in sizes), f"{change:.0e}")
            if "lost" in state:
                restore()
        slow()


def main():
    with ExitStack() as stack:
        hosts = dict(zip(LABELS, stack.enter_context(namespaces.hosts(len(LABELS))), strict=True))
        running = cluster.Standalone(Path(stack.enter_context(tempfile.TemporaryDirectory())), namespaces.DRIVER)
        stack.callback(running.stop)
        running.start_master()
        settings = {"spark.driver.host": namespaces.DRIVER, "spark.driver.bindAddress": namespaces.DRIVER}
        memory = {"spark.driver.memory": MEMORY, "spark.executor.memory": MEMORY}
        spark = stack.enter_context(session(running.url, **cluster.EXECUTORS | settings | memory))

        def add(labels):
            for label in labels:
                running.add(label, hosts[label].address, MEMORY, hosts[label].prefix)
            cluster.wait_until(lambda: spark.sparkContext.defaultParallelism == len(LABELS))

        add(LABELS)
        compare(spark, lambda: running.remove("c"), lambda: add("c"), lambda: hosts["a"].slow(MEGABITS))


def run(data, full):
    if not full:
        return
    if not all(map(shutil.which, ("ip", "tc", "unshare"))) or subprocess.run(["unshare", "--net", "true"]).returncode:
        print("\nThe benchmark `network` needs root, iproute2 and util-linux.")
        return
    subprocess.run(["unshare", "--net", sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    main()
