"""The paper's three figures, from the history of a simulation or of a real run."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nodesel.errors import SettingError
from nodesel.history import Run, by_round, round_delay


def figure() -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SettingError("Drawing needs matplotlib. Install it with: pip install matplotlib") from None
    return Figure(figsize=(12, 4), layout="constrained")  # Not pyplot's, so the user's backend is left alone.


def draw(histories: Mapping[str, Sequence[Run]], title: str, path: str | os.PathLike[str] | None) -> Any:
    """A line for each history. Energy and delay are running means, since single rounds are too noisy to compare."""
    kinds = {run.measured for runs in histories.values() for run in runs}
    if not kinds:
        raise SettingError("No round has run, so there is nothing to draw.")
    source = "partly measured" if len(kinds) == 2 else "measured" if True in kinds else "modelled"
    drawing = figure()
    queue, energy, delay = drawing.subplots(1, 3)
    for colour, (name, runs) in enumerate(histories.items()):
        rounds = by_round(runs)
        counts, style = np.arange(1, len(rounds) + 1), {"color": f"C{colour}", "marker": "." * (len(rounds) < 30)}
        if name != "cs-ucb-q" or len(histories) == 1:  # Its queue is not in joules.
            queue.plot(list(rounds), [each[0].meanQueue for each in rounds.values()], **style)
        energy.plot(
            list(rounds), np.cumsum([sum(r.energy for r in each) for each in rounds.values()]) / counts, **style
        )
        delay.plot(list(rounds), np.cumsum(list(map(round_delay, rounds.values()))) / counts, label=name, **style)
    fairness = list(histories) == ["cs-ucb-q"]
    queue.set(
        title=f"{'Fairness' if fairness else 'Deficit'} queue, mean of the nodes",
        ylabel="turns" if fairness else f"joules ({source})",
    )
    energy.set(title="Energy of a round, mean so far", ylabel=f"joules ({source})")
    delay.set(title="Delay of a round, mean so far", ylabel="seconds")
    for axes in queue, energy, delay:
        axes.set_xlabel("round")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
        if (
            highs := [np.max(line.get_ydata()[len(line.get_ydata()) // 20 :], initial=0) for line in axes.lines]
        ) and max(highs):
            axes.set_ylim(0, 1.1 * max(highs))  # The first round, which runs every node, may go off the top.
    drawing.suptitle(title)
    drawing.legend(loc="outside lower center", ncols=len(histories), frameon=False)
    if path is not None:
        drawing.savefig(path, dpi=100)
    return drawing
