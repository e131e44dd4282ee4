"""What is read from a session's settings, including those of cluster managers that the tests cannot start."""

from types import SimpleNamespace

import pytest

from deepforest_spark.spark.jobs import count_tasks
from fregata_py.spark import jvm, session

DYNAMIC = {"dynamicAllocation.enabled": "true"}
STANDALONE = "spark://127.0.0.1:7077"


def session_with(settings, master="yarn"):
    """Two cores have registered."""
    context = SimpleNamespace(master=master, defaultParallelism=2)
    return SimpleNamespace(conf={f"spark.{key}": value for key, value in settings.items()}, sparkContext=context)


@pytest.mark.parametrize(
    ("master", "settings", "expected"),
    [
        ("local[2]", DYNAMIC | {"executor.instances": "9"}, 2),
        ("yarn", {}, 2),
        ("yarn", {"executor.instances": "5", "executor.cores": "4"}, 20),
        ("yarn", {"executor.instances": "5", "executor.cores": "4", "task.cpus": "2"}, 10),
        ("yarn", DYNAMIC | {"executor.instances": "2", "executor.cores": "4"}, 256),
        ("yarn", DYNAMIC | {"dynamicAllocation.maxExecutors": "10000", "executor.cores": "4"}, 256),
        ("yarn", DYNAMIC | {"dynamicAllocation.maxExecutors": "100", "executor.cores": "4"}, 400),
        (STANDALONE, {"cores.max": "12"}, 12),
        (STANDALONE, DYNAMIC | {"cores.max": "12"}, 12),
        (STANDALONE, DYNAMIC | {"cores.max": "12", "dynamicAllocation.maxExecutors": "3", "executor.cores": "2"}, 6),
    ],
)
def test_the_slots_are_those_that_the_cluster_may_grow_to(master, settings, expected):
    assert session.slots(session_with(settings, master)) == expected


@pytest.mark.parametrize(("rows", "expected"), [(500, 2), (40_000, 20), (10_000_000, 256)])
def test_a_forest_asks_for_more_slots_only_as_its_rows_justify(monkeypatch, rows, expected):
    monkeypatch.setattr(jvm, "live_slots", lambda _: 2)
    data = SimpleNamespace(spark=session_with(DYNAMIC), scheduled=None, label_counts=SimpleNamespace(rows=rows))
    assert count_tasks(data) == expected


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("driver.memory", "512", 512 << 20),
        ("driver.memory", "2G", 2 << 30),
        ("driver.memory", "4096b", 4096),
        ("driver.memory", "", 1 << 30),
        ("driver.maxResultSize", "512", 512),
        ("driver.maxResultSize", " 16mb", 16 << 20),
    ],
)
def test_sizes_are_read_as_spark_reads_them(key, text, expected):
    assert session.size_setting(session_with({key: text}), f"spark.{key}", "1g") == expected
