"""The synthetic workloads. A seed fixes each one, so a change to the order of draws changes the published figures."""

from itertools import combinations

import numpy as np
from scipy import optimize, sparse

from nodesel.simulation.population import Population

FIELDS, FILE_ROWS = 32, 500_000
_SCATTER = 2_654_435_761  # Odd, so multiplying by it permutes the numbers below a power of two.

KINDS = "alike", "same-power", "independent", "fast-but-hungry", "two-classes"
LOADS = 0.4, 0.7, 0.9
NODES = 20
MODELS, GROUP_SIZE, ROUNDS, DEADLINE = 2, 3, 200, 12.0
"""The job that the populations are sized for: each round trains 2 models, on 3 nodes each, within 12 seconds."""


def lookalike(rows=2_400_000, seed=0, width=1 << 24, draw=0):
    """Sparse rows like an advertiser's, and their labels, of which about 1.2% are 1.

    The columns form 32 equal fields, and a row has a single 1 in each. The fields use from 20 of their columns to all
    of them, and a column's chance falls as 1 / its rank. Labels come from a logistic model on 30% of the columns.
    Each `draw` gives other rows of the same model.
    """
    rng, field_width = np.random.default_rng(seed), width // FIELDS
    effects = rng.standard_normal(width)
    effects[rng.random(width) >= 0.3] = 0
    effects = (0.8 * effects).astype(np.float32)
    rng = np.random.default_rng([seed, draw]) if draw else rng

    columns, chances = np.empty((rows, FIELDS), np.int32), rng.random((rows, FIELDS))
    for field, levels in enumerate(np.geomspace(20, field_width, FIELDS).astype(int)):
        rank = (levels ** chances[:, field]).astype(np.int64) - 1
        columns[:, field] = field * field_width + rank * _SCATTER % field_width

    total = effects[columns].sum(axis=1)
    log_odds = 2 * ((total - total.mean()) / total.std()) - 6.2
    y = (rng.random(rows) < 1 / (1 + np.exp(-log_odds))) * 1.0
    return sparse.csr_matrix((np.ones(columns.size), columns.ravel(), FIELDS * np.arange(rows + 1)), (rows, width)), y


def wide(features, files, rows=FILE_ROWS):
    """Each file's rows and labels. A row has a 1 in each of 32 fields, whose columns are equally likely.

    So a partition meets as many features as it can, which is the worst case for a merge. Labels come from a logistic
    model on every column.
    """
    span = int(features) // FIELDS
    effects = np.random.default_rng(0).standard_normal(span * FIELDS, np.float32) / 2
    for file in files:
        rng = np.random.default_rng([1, file])
        ids = rng.integers(0, span, (rows, FIELDS), np.int32) + span * np.arange(FIELDS, dtype=np.int32)
        x = sparse.csr_matrix((np.ones(ids.size), ids.ravel(), FIELDS * np.arange(rows + 1)), (rows, span * FIELDS))
        yield x, (effects[ids].sum(axis=1) - 2 > rng.logistic(size=rows)) * 1.0


def dense(rows=120_000, seed=0):
    """Shaped like the epsilon set: 2,000 correlated columns, rows of length 1, and two even classes."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, 2_000), np.float32)
    x += rng.standard_normal((rows, 50), np.float32) @ (rng.standard_normal((50, 2_000), np.float32) / 7)
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    margins = x @ rng.standard_normal(2_000, np.float32)
    return x, (5 * margins / margins.std() > rng.logistic(size=rows)) * 1.0


def noisy_table(rows, width=20):
    """Normal columns, and noisy labels that depend on ten of them, not all linearly."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, width), np.float32)
    return x, x[:, 0] * x[:, 1] + np.sin(2 * x[:, 2]) + x[:, 3:10].sum(axis=1) / 3 > rng.logistic(size=rows) / 4


def _hardware(kind, rng):
    """Each node's seconds and watts, relative to a typical node's."""
    first, second = rng.standard_normal(NODES), rng.standard_normal(NODES)
    match kind:
        case "alike":
            return np.exp(0.05 * first), np.exp(0.05 * second)
        case "same-power":
            return np.exp(0.4 * first), np.ones(NODES)
        case "independent":
            return np.exp(0.4 * first), np.exp(0.4 * second)
        case "fast-but-hungry":
            return np.exp(0.4 * first), np.exp(-0.8 * first)
        case "two-classes":
            return np.repeat([0.6, 1.5], NODES // 2) * np.exp(0.05 * first), np.repeat([3.0, 1.0], NODES // 2)
    raise ValueError(f"There is no population {kind!r}. Choose from {', '.join(KINDS)}.")


def _sample_seconds(delay, sigma, failure, rng, samples=5000):
    """A column of log-normal task times for each node, where a task that fails or is late takes the deadline."""
    seconds = (delay * np.exp(sigma * rng.standard_normal((samples, NODES)))).clip(max=DEADLINE)
    seconds[rng.random(seconds.shape) < failure] = DEADLINE
    return seconds


def population(kind, load, seed):
    """Twenty nodes, with their watts scaled so that the job takes `load` of the tasks that their budgets pay for."""
    rng = np.random.default_rng(seed)
    pace, watts = _hardware(kind, rng)
    timing = 4 * pace, np.full(NODES, 0.15), np.full(NODES, 0.01)
    budget = rng.uniform(1300, 1600, NODES)
    tasks = budget / (watts * _sample_seconds(*timing, rng).mean(axis=0))

    def spare_tasks(scale):  # However rich a node is, it runs one task a round.
        return (tasks / scale).clip(max=ROUNDS).sum() - MODELS * GROUP_SIZE * ROUNDS / load

    names = tuple(f"n{at}" for at in range(NODES))
    return Population(names, *timing, budget, watts * optimize.brentq(spare_tasks, 1e-3, 1e3))


def delay_bound(nodes):
    """The least mean delay that a policy could reach, where a group is as slow as its slowest node.

    A linear program chooses how often each possible group works, with no node working more than its budget pays for.
    """
    seconds = _sample_seconds(nodes.delay, nodes.sigma, nodes.failure, np.random.default_rng(0))
    groups = [list(group) for group in combinations(range(NODES), GROUP_SIZE)]
    delays, membership = np.empty(len(groups)), np.zeros((NODES, len(groups)))
    for at, group in enumerate(groups):
        delays[at], membership[group, at] = seconds[:, group].max(axis=1).mean(), 1
    most_often = (nodes.budget / (ROUNDS * nodes.power * seconds.mean(axis=0))).clip(max=1)
    plan = optimize.linprog(delays, A_ub=membership, b_ub=most_often, A_eq=np.ones((1, len(groups))), b_eq=[MODELS])
    return plan.fun / MODELS
