"""Each node's budget, what it has spent, and the guard that keeps the one under the other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nodesel.errors import SettingError, amount
from nodesel.table import Array, NodeTable


class Account(NamedTuple):
    """A node's energy, in joules."""

    budget: float
    """What it may spend in all."""
    spent: float
    """What it has been charged."""
    measured: float
    """The part of `spent` that a meter read. The rest is modelled."""
    tasks: int
    """How many tasks it has been given."""


class PerNode:
    """A setting that is one number for all nodes, or a number for each."""

    def __init__(self, name: str, value: Any, positive: bool = False) -> None:
        self._name = name
        self.value: float | dict[str, float]
        if isinstance(value, Mapping) and value:
            self.value = {str(node): amount(f"{name}[{node!r}]", each, positive) for node, each in value.items()}
        else:
            self.value = amount(name, value, positive)

    def has(self, node: str) -> bool:
        return not isinstance(self.value, dict) or node in self.value

    def of(self, nodes: Sequence[str]) -> Array:
        if not isinstance(self.value, dict):
            return np.full(len(nodes), self.value)
        try:
            return np.array([self.value[node] for node in nodes])
        except KeyError as error:
            raise SettingError(
                f"{self._name} has no value for node {error}. Add one, or give one number for all."
            ) from None


class Ledger:
    """A round's worst cost is charged before it starts, so a driver that dies in it has lost track of nothing."""

    def __init__(self, budgets: Any) -> None:
        self.budgets = PerNode("budgets", budgets)
        self.table = NodeTable("spent", "measured", "tasks", "peak")
        self._held: dict[str, float] = {}
        self._last: tuple[Sequence[str], Array] = (), np.zeros(0)

    def balances(self, nodes: tuple[str, ...]) -> tuple[Array, Array]:
        """The budgets, and what is left of them."""
        if nodes != self._last[0]:
            self._last = nodes, self.budgets.of(nodes)
        rows = self.table.rows(nodes)
        return self._last[1], self._last[1] - self.table["spent"][rows]

    def peak(self, node: str, at_least: float = 0.0) -> float:
        """The most watts that a node has been found to draw, where that was more than expected."""
        (row,) = self.table.rows([node])
        self.table["peak"][row] = watts = max(self.table["peak"].item(row), at_least)
        return watts

    def hold(self, reserves: Mapping[str, float]) -> None:
        """Charge each node that is about to run. What an unfinished round held stays charged."""
        rows = self.table.rows(list(reserves))
        self._held = dict(zip(reserves, self.table["spent"][rows].tolist(), strict=True))
        self.table["spent"][rows] += list(reserves.values())
        self.table["tasks"][rows] += 1

    def release(self) -> None:
        """Undo `hold`."""
        rows = self.table.rows(list(self._held))
        self.table["spent"][rows] = list(self._held.values())
        self.table["tasks"][rows] -= 1

    def settle(self, node: str, energy: float, measured: bool) -> None:
        """Replace what was held by what the task cost."""
        (row,) = self.table.rows([node])
        self.table["spent"][row] = self._held.pop(node) + energy
        self.table["measured"][row] += energy * measured

    def accounts(self) -> dict[str, Account]:
        table, budgets = self.table, self.budgets
        figures = zip(table.nodes, *(table[name].tolist() for name in ("spent", "measured", "tasks")), strict=True)
        return {
            node: Account(budgets.of([node]).item() if budgets.has(node) else 0.0, spent, measured, int(tasks))
            for node, spent, measured, tasks in sorted(figures)
        }
