import numpy as np
import pytest

from fregata_py.solver.reservoir import Reservoir
from tests.solver.helpers import examples


def sample(odds, entries, seed, windows=20):
    """Of rows of one value, whose targets are their positions."""
    reservoir, whole = Reservoir(entries, 4, [seed]), examples(np.ones((len(odds), 1)), np.arange(len(odds)))
    for at in np.array_split(np.arange(len(odds)), windows):
        reservoir.add(whole.take(at), odds[at])
    return reservoir.sample()


def test_rows_that_fit_are_all_kept_with_their_weights():
    found = sample(np.linspace(1, 9, 100), 500, 0)
    assert sorted(found.targets) == list(range(100)) != list(found.targets)
    assert (found.weights == 1).all()
    assert Reservoir(500, 4, [0]).sample() is None


@pytest.mark.parametrize("odds", [np.ones(1000), np.linspace(1, 9, 1000)])
def test_a_sample_has_its_size_and_weighs_each_stretch_fairly(odds):
    samples = [sample(odds, 500, seed) for seed in range(100)]
    assert {len(each) for each in samples} == {100}
    weights = np.mean([np.bincount(each.targets // 250, each.weights, 4) for each in samples], axis=0)
    np.testing.assert_allclose(weights, 250, rtol=0.08)


def test_a_row_with_long_odds_is_kept_and_stands_for_itself():
    found = sample(np.where(np.arange(1000) == 990, 1e6, 1), 50, 0)
    assert found.weights[found.targets == 990].tolist() == [1]
