"""Finding a layer's blend: the members' weights that minimise the loss on rows that they did not train on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax

from deepforest_spark.trees.blend import Blend
from deepforest_spark.trees.targets import Targets
from fregata_py.core.rows import Array

_CARRIES = np.linspace(0, 1, 21)
_NEWTON_STEPS = 30
_SUM_RIDGE = 100  # Rows. With flagged judges, it draws the sum of a classifier's weights towards 1.


class Judges(NamedTuple):
    """Held-out rows."""

    kind: Targets
    targets: Array
    weights: Array
    are_flagged: bool = False
    """Whether the user chose them. They may then be of one season, and say little of how large other effects are."""

    @property
    def prior(self) -> Array:
        """The classes' shares, or the best constant target."""
        if self.kind.outputs == 1:
            return np.array([self.kind.loss.best_constant(self.targets, self.weights)])
        weights = self.weights / self.weights.mean()
        counts = np.bincount(self.targets.astype(np.int64), weights, self.kind.outputs) + 0.5
        return counts / counts.sum()


def chosen(
    means: Sequence[Array], has_margins: Sequence[bool], costs: Array, judges: Judges, needed: Array
) -> tuple[list[int], Blend]:
    """The members that earn their place, and their blend.

    One goes if the loss without it is higher by less than its cost, which is a share. Of those that are flagged as
    `needed`, one stays.
    """
    blank = Blend(np.zeros(0), np.zeros(0), judges.prior, judges.kind.loss.is_log)
    kind: type[_Pool] = _ClassPool
    if judges.kind.outputs == 1:
        kind = _MeanPool if judges.kind.loss.is_squared else _MarginPool
    pool = kind(list(map(blank.terms, means, has_margins)), judges, blank.prior)
    kept = list(range(len(means)))
    loss, found = pool.solved(kept, None)
    for member in np.argsort(found[:-1], kind="stable").tolist():
        others = [each for each in kept if each != member]
        if others and (needed[others].any() or not needed.any()):
            without, rest = pool.solved(others, np.delete(found, kept.index(member)))
            if without <= loss * (1 + costs[member]) + 1e-9:
                kept = others
                loss = without
                found = rest
    return kept, Blend(found[:-1], pool.bias(found), blank.prior, blank.is_log)


class _Pool:
    """The convex problem of the members' weights, none of which is negative. One more number gives the bias.

    A ridge as heavy as one row draws the weights towards equal shares, and keeps them finite where no row is wrong.
    """

    def __init__(self, terms: list[Array], judges: Judges, prior: Array) -> None:
        self._prior = prior
        self._are_flagged = judges.are_flagged
        self._weights = judges.weights / judges.weights.mean()

    def solved(self, members: list[int], start: Array | None) -> tuple[float, Array]:
        """The summed loss, and the weights."""
        raise NotImplementedError

    def bias(self, found: Array) -> Array:
        return np.zeros(1)


def _even(count: int) -> Array:
    return np.append(np.full(count, 1 / count), 0)


class _MeanPool(_Pool):
    """For squared error. The weights sum to 1: any other sum would shift the usual labels, to gain on a few large."""

    def __init__(self, terms: list[Array], judges: Judges, prior: Array) -> None:
        super().__init__(terms, judges, prior)
        misses = (np.hstack(terms) - judges.targets[:, None]) / (float(np.std(judges.targets)) or 1.0)
        self._gram = np.einsum("ra,rb->ab", misses * self._weights[:, None], misses)

    def solved(self, members: list[int], start: Array | None) -> tuple[float, Array]:
        gram = self._gram[np.ix_(members, members)]
        ridge = max(gram.mean() / len(self._weights), 1e-9)
        # Where the weights sum to 1, the ridge towards equal shares is one towards 0, and the optimum is this, scaled.
        found = _least(gram + ridge * np.eye(len(members)), np.ones(len(members)))
        found /= found.sum()
        return float(found @ gram @ found), np.append(found, 0)


class _MarginPool(_Pool):
    """For a deviance or a quantile. The margin is a shift plus the weighted terms, each counted from the prior's.

    With flagged judges the weights sum to 1.
    """

    def __init__(self, terms: list[Array], judges: Judges, prior: Array) -> None:
        super().__init__(terms, judges, prior)
        self._loss = loss = judges.kind.loss
        if loss.is_log:
            self._origin = float(np.log(prior[0]))
            self._unit = 1.0
            self._labels = judges.targets / prior[0]
        else:
            self._origin = float(prior[0])
            self._unit = float(np.abs(judges.targets - prior[0]).mean()) or 1.0
            self._labels = (judges.targets - self._origin) / self._unit
        self._table = np.vstack([(np.hstack(terms).T - self._origin) / self._unit, np.ones(len(self._labels))])

    def _loss_and_gradient(self, found: Array, table: Array) -> tuple[float, Array]:
        margins = np.einsum("m,mr->r", found, table)
        if self._loss.is_log:
            losses, gradients, *_ = self._loss.family.derivatives(margins[:, None].clip(-100, 100), self._labels)
        else:
            losses = self._loss.of(self._labels, margins)
            gradients = -self._loss.residuals(self._labels, margins)
        return float((losses * self._weights).sum()), np.einsum("mr,r->m", table, gradients.ravel() * self._weights)

    def solved(self, members: list[int], start: Array | None) -> tuple[float, Array]:
        table = self._table[[*members, -1]]
        even = _even(len(members))
        first_loss = self._loss_and_gradient(even, table)[0] or 1.0

        def total_of(given: Array) -> float:
            return max(given[:-1].sum(), 1e-9) if self._are_flagged else 1.0

        def scaled(given: Array) -> Array:
            return np.append(given[:-1] / total_of(given), given[-1])

        def objective(given: Array) -> tuple[float, Array]:
            loss, gradient = self._loss_and_gradient(found := scaled(given), table)
            if self._are_flagged:  # The chain rule, through `scaled`.
                gradient[:-1] = (gradient[:-1] - gradient[:-1] @ found[:-1]) / total_of(given)
            pull = (given - even) / len(self._labels)
            return loss / first_loss + pull @ (given - even) / 2, gradient / first_loss + pull

        bounds = [*[(0, None)] * len(members), (None, None)]
        options = {"ftol": 1e-7, "maxfun": 60}
        found = scaled(minimize(objective, even, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
        return self._loss_and_gradient(found, table)[0], found

    def bias(self, found: Array) -> Array:
        return np.array([self._origin * (1 - found[:-1].sum()) + self._unit * found[-1]])


class _ClassPool(_Pool):
    """For log-loss, by Newton's method. The last weight is that of the prior's logarithm."""

    def __init__(self, terms: list[Array], judges: Judges, prior: Array) -> None:
        super().__init__(terms, judges, prior)
        terms = [*terms, np.broadcast_to(np.log(prior), terms[0].shape)]
        table = np.array([each.T for each in terms], order="C")
        own_class = table[:, judges.targets.astype(np.int64), np.arange(len(judges.targets))]
        self._table = table - own_class[:, None]
        """By member, class and row."""

    def _ridge(self, count: int) -> Array:
        """The penalty's Hessian, for so many members and the prior."""
        ridge = np.eye(count + 1)
        ridge[:-1, :-1] += _SUM_RIDGE * self._are_flagged
        return ridge

    def _penalty(self, found: Array) -> float:
        away = found - _even(len(found) - 1)
        return float(away @ self._ridge(len(found) - 1) @ away) / 2

    def _loss(self, table: Array, found: Array) -> tuple[float, Array]:
        margins = np.einsum("m,mkr->kr", found, table)
        logs = log_softmax(margins, axis=0)
        return float(((margins[0] - logs[0]) * self._weights).sum()) + self._penalty(found), np.exp(logs)

    def solved(self, members: list[int], start: Array | None) -> tuple[float, Array]:
        table = self._table[[*members, -1]]
        even = _even(len(members))
        found = even if start is None else start
        ridge = self._ridge(len(members))
        loss, chances = self._loss(table, found)
        for _ in range(_NEWTON_STEPS):
            expected = np.einsum("mkr,kr->mr", table, chances)
            weighted = (table * (chances * self._weights)).reshape(len(table), -1)
            hessian = np.einsum("ax,bx->ab", weighted, table.reshape(len(table), -1)) + ridge
            hessian -= np.einsum("ar,br->ab", expected * self._weights, expected)
            gradient = weighted.sum(axis=1) + ridge @ (found - even)
            step = _least(hessian, hessian @ found - gradient) - found
            if -gradient @ step < 1e-5 * loss:
                break
            while (tried := self._loss(table, found + step))[0] > loss and np.abs(step).max() > 1e-9:
                step /= 2
            loss, chances = tried
            found = found + step
        return loss - self._penalty(found), np.maximum(found, 0)

    def bias(self, found: Array) -> Array:
        return found[-1] * np.log(self._prior)


def _least(hessian: Array, moments: Array) -> Array:
    """The x >= 0 that minimises x'Hx / 2 - moments'x."""
    lower = np.linalg.cholesky(hessian)
    return np.asarray(nnls(lower.T, np.linalg.solve(lower, moments), maxiter=100 * len(moments))[0])


def carry_of(own: Array, before: Array, judges: Judges) -> float:
    """The share of an earlier prediction, in a mix with this one, that has the least loss."""
    mixes = (own + carry * (before - own) for carry in _CARRIES)
    losses = [judges.kind.mean_loss(mix, judges.targets, judges.weights) for mix in mixes]
    return float(_CARRIES[np.argmin(losses)])


def promise(first: Array, second: Array, trees: float, current: Array, judges: Judges) -> float:
    """About the share of a prediction's loss that blending in a forest would remove, told from two small samples.

    Each is one tree's votes on each row, and a forest has `trees` such. The two are independent, so their product is
    free of the variance that many trees average away. The share is the squared correlation of the residuals with the
    way from the prediction to the forest's.
    """
    kind, targets, weights, _ = judges
    if kind.outputs > 1:
        misses = (targets[:, None] == np.arange(kind.outputs)) - current
    else:
        misses = kind.loss.residuals(targets[:, None], current)
        weights = weights / (current[:, 0] / current.mean()) ** kind.loss.power if kind.loss.is_log else weights
    first = first - current
    second = second - current

    def product(a: Array, b: Array) -> float:
        return float((np.einsum("rk,rk->r", a, b) * weights).sum())

    moment = product(misses, first + second) / 2
    shared = max(product(first, second), 0)
    spread = shared + max((product(first, first) + product(second, second)) / 2 - shared, 0) / trees
    return max(moment, 0) ** 2 / max(spread * product(misses, misses), 1e-300)
