"""Making a tree's leaves obey the monotone columns exactly.

The splits were chosen under the same constraints, but on a sample, and the leaves' steps come from all the rows.
"""

from __future__ import annotations

import numpy as np

from deepforest_spark.trees.flat import Forest
from fregata_py.core.rows import Array


def constrain(tree: Forest, directions: Array, steps: Array, weights: Array) -> None:
    """Under each split on a monotone column, clip the steps so that none on its low side is over any on its high side.

    The tree's leaves vote their own numbers. `steps` and `weights` have an item for each leaf. It works from the leaves
    up, since clipping keeps the order of whatever it clips.
    """
    below: dict[int, list[int]] = {}
    for node, (test, child) in reversed(list(enumerate(tree.nodes.tolist()))):
        if child < 0:
            below[node] = [~child]
            continue
        below[node] = below[child] + below[child + 1]
        direction = directions[test >> 9] if test >= 0 else 0
        if direction:
            low, high = [below[child], below[child + 1]][::direction]
            if steps[low].max() > steps[high].min():
                middle = _nearest_middle(steps[low], weights[low], steps[high], weights[high])
                steps[low] = np.minimum(steps[low], middle)
                steps[high] = np.maximum(steps[high], middle)


def _nearest_middle(low: Array, low_weights: Array, high: Array, high_weights: Array) -> float:
    """The m that minimises Σ w max(low - m, 0)² + Σ w max(m - high, 0)². Its slope is linear between the steps."""
    places = np.unique(np.append(low, high))
    pulls_up = (np.maximum(low - places[:, None], 0) * low_weights).sum(axis=1)
    pulls_down = (np.maximum(places[:, None] - high, 0) * high_weights).sum(axis=1)
    return float(np.interp(0, pulls_down - pulls_up, places))
