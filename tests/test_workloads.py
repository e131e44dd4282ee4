"""The benchmarks' workloads and their messages, with no Spark and no public data."""

from dataclasses import astuple

import numpy as np
import pytest

from nodesel.simulation.simulator import Workload
from tests.benchmarks import convert, datasets, sources, workloads


def test_lookalike_has_one_feature_in_each_field_and_the_rows_of_the_published_figures():
    x, y = workloads.lookalike(20_000)
    assert x.shape == (20_000, 1 << 24) and (x.data == 1).all()
    assert (x.indices.reshape(-1, 32) >> 19 == np.arange(32)).all()
    assert (x.indices.sum(dtype=np.int64), y.sum()) == (5_370_162_538_178, 234)


def test_the_dense_rows_have_length_one_and_even_classes():
    x, y = workloads.dense(500)
    assert x.shape == (500, 2_000) and np.allclose(np.linalg.norm(x, axis=1), 1)
    assert 0.4 < y.mean() < 0.6


@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: workloads.lookalike(500, seed, width=1 << 12)[0].indices,
        lambda seed: workloads.lookalike(500, seed, width=1 << 12)[1],
        lambda seed: workloads.dense(20, seed)[0],
        *(lambda seed, kind=kind: astuple(workloads.population(kind, 0.7, seed))[1:] for kind in workloads.KINDS),
    ],
)
def test_a_seed_fixes_a_workload(draw):
    assert np.array_equal(draw(1), draw(1)) and not np.array_equal(draw(1), draw(2))


def test_a_population_is_sized_for_the_simulators_job_and_keeps_its_bound():
    assert Workload() == Workload(workloads.ROUNDS, workloads.MODELS, workloads.GROUP_SIZE, workloads.DEADLINE)
    nodes = workloads.population("independent", 0.7, 0)
    assert len(nodes.nodes) == 20
    assert workloads.delay_bound(nodes) == pytest.approx(3.680518)


@pytest.mark.parametrize("name", ["a9a", "w8a", "MNIST", "LETTER", *datasets.TABLES])
def test_a_missing_set_is_skipped_and_says_where_to_get_it(name, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets, "skipped", set())
    assert datasets.available(tmp_path, name, "Lookalike") == ["Lookalike"]
    (folder,) = datasets.skipped
    with pytest.raises(sources.MissingData) as raised:
        datasets.load(tmp_path, name)
    source = sources.SOURCES[folder]
    for part in source.credit, source.url, *(str(tmp_path / folder / file) for file in source.files):
        assert part in str(raised.value)


def test_following_the_message_gives_files_that_load(tmp_path, monkeypatch):
    assert {name for name, source in sources.SOURCES.items() if source.converted} == set(convert.CONVERTERS)
    message, download = sources.instructions(tmp_path, "w8a"), tmp_path / "w8a" / "w8a"
    assert f"Save it as {download}." in message and "-m tests.benchmarks.convert w8a --data" in message
    download.parent.mkdir()
    download.write_text("".join(f"{(-1) ** row} {row + 1}:1\n" for row in range(20)))
    monkeypatch.setattr("sys.argv", ["convert", "w8a", "--data", str(tmp_path)])
    convert.main()
    split = datasets.load(tmp_path, "w8a")
    assert (split.x.shape, split.test_x.shape) == ((14, 20), (6, 20))
