"""The short table that a notebook shows of a model or a summary. It runs no Spark job."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

SHOWN = 12
_LONGEST = 80


class Leading(NamedTuple):
    """The features that matter most, the greatest first."""

    measure: str
    names: list[str]
    values: list[float]


def shortened(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _cell(value: Any) -> str:
    text = f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)
    # A notebook would set what is between two dollar signs as mathematics.
    return escape(shortened(text)).replace("$", "<span>$</span>")


def _table(header: tuple[str, str], rows: Iterable[tuple[Any, Any]]) -> str:
    head = "".join(f"<th style='text-align: left'>{_cell(each)}</th>" for each in header)
    body = "".join(f"<tr><td style='text-align: left'>{_cell(a)}</td><td>{_cell(b)}</td></tr>" for a, b in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def html(title: str, facts: Mapping[str, Any], leading: Leading | None) -> str:
    tables = [_table((title, ""), ((name, value) for name, value in facts.items() if value is not None))]
    if leading and leading.names:
        tables.append(_table(("leading features", leading.measure), zip(leading.names, leading.values, strict=True)))
    return f"<div style='display: flex; flex-wrap: wrap; align-items: start; gap: 2em'>{''.join(tables)}</div>"
