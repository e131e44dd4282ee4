"""Four executors on this machine, one of them slow and one short of energy. The scheduler finds out which."""

import os
import sys
import time

from pyspark.sql import SparkSession

from nodesel import Scheduler

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
spark = (
    SparkSession.builder.master("local-cluster[4,1,1024]")
    .config("spark.executorEnv.NODESEL_NODE", "node-{executor}")
    .config("spark.cores.max", 4)  # With the next two, Spark waits for all four, however busy the machine is.
    .config("spark.scheduler.minRegisteredResourcesRatio", 1)
    .config("spark.scheduler.maxRegisteredResourcesWaitingTime", "5min")
    .config("spark.ui.showConsoleProgress", "false")
    .getOrCreate()
)
spark.sparkContext.setLogLevel("ERROR")


def work(task):
    time.sleep({"node-0": 1.5, "node-1": 0.5}.get(task.node, 0.2))


budgets = {"node-0": 300, "node-1": 300, "node-2": 300, "node-3": 210}  # Of which the guard holds back 195 J.
scheduler = Scheduler(spark, budgets, rounds=30, groupSize=2, deadline=10)
for _ in range(30):
    scheduler.run(work)

for node, account in scheduler.accounts.items():
    print(
        f"{node}: {account.tasks} tasks, {account.spent:.0f} of {account.budget:.0f} J, {account.measured:.0f} measured"
    )
scheduler.plot("executors.png")
spark.stop()
