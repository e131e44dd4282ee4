"""A policy on a simulated population. It is told only the budgets, the peak powers and what its own nodes did."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nodesel.errors import ShortageError
from nodesel.history import DONE, LATE, Run
from nodesel.planner import Planner
from nodesel.policies import Policy
from nodesel.population import Population


@dataclass(frozen=True)
class Job:
    rounds: int = 200
    models: int = 2
    group_size: int = 3
    deadline: float = 12.0


@dataclass(frozen=True)
class Outcome:
    history: list[Run]
    delay: float
    """The mean over rounds and models of a group's slowest node. A short group counts as the deadline."""
    energy: float
    breaches: int
    """Nodes that spent more than their budget."""
    short_rounds: int


def simulate(population: Population, policy: Policy, job: Job, seed: int, guard: bool) -> Outcome:
    """The same seed gives every policy the same luck."""
    nodes, rng = population.nodes, np.random.default_rng([seed, 1])
    budgets = dict(zip(nodes, population.budget.tolist(), strict=True))
    planner = Planner(policy, budgets, job.rounds, job.models, job.group_size, job.deadline)
    planner.check_size(len(nodes))
    place, reserves = {node: at for at, node in enumerate(nodes)}, population.power * job.deadline
    slowest, sizes = np.zeros((2, job.rounds, job.models))
    for turn in range(job.rounds):
        seconds, runs = population.draw(rng, job.deadline), []
        try:
            chosen = planner.choose(nodes, reserves, guard=guard)
        except ShortageError:  # No node can pay for this round, nor for any later one.
            break
        for node, model in chosen.items():
            delay, power = seconds.item(place[node]), population.power.item(place[node])
            runs.append(Run(turn + 1, model, node, delay, power * delay, status=DONE if delay < job.deadline else LATE))
            slowest[turn, model] = max(slowest[turn, model], delay)
            sizes[turn, model] += 1
        planner.finish(runs)
    short, accounts = sizes < job.group_size, planner.ledger.accounts().values()
    return Outcome(
        planner.history,
        float(np.where(short, job.deadline, slowest).mean()),
        sum(account.spent for account in accounts),
        sum(account.spent > account.budget for account in accounts),
        int(short.any(axis=1).sum()),
    )
