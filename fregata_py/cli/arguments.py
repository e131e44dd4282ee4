"""What one command adds to the others, and the flags that they all share."""

from __future__ import annotations

import codecs
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from fregata_py import __version__
from fregata_py.core.errors import InputError

SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "pipe": "|", "space": " "}
DECIMALS = {"point": ".", "comma": ","}
HEADERS = {"yes": True, "no": False}
FITTING = "train", "lookalike"


@dataclass(frozen=True)
class Program:
    """A model needs to be a `Stage` with `transform` and `evaluate`. One with `classes` is a classifier.

    Import estimators inside the callables, so that a mistake in the arguments is reported at once.
    """

    name: str
    description: str
    add_training_flags: Callable[[ArgumentParser, str], None]  # To the parser of the action that is named.
    estimator: Callable[[Namespace, bool], Any]  # A regressor if told so.
    quantity_flags: tuple[str, ...]  # Its own flags that only a regressor takes, and so imply --regression.
    model_classes: Callable[[], list[type]]
    facts: Callable[[Any], dict[str, object]]  # What to print about a fit, from its model.
    lookalike: Callable[[Namespace], Any] | None = None  # The estimator of that action, where there is one.


class _Parser(ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options, allow_abbrev=False)  # An abbreviation would break when a flag is added.

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def bounded(kind: Callable[[str], float], low: float, high: float = 2**31 - 1) -> Callable[[str], float]:
    """An argparse type for an int or a float in a range."""

    def convert(text: str) -> float:
        try:
            if low <= kind(text) <= high:
                return kind(text)
        except ValueError:
            pass
        raise ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number from {low} to {high}")

    return convert


def value_of(args: Namespace, flag: str) -> Any:
    """None if the flag was not passed, or the action has no such flag."""
    return getattr(args, flag.removeprefix("--").replace("-", "_"), None)


def _encoding(name: str) -> str | None:
    """None for UTF-8, which Spark reads itself."""
    try:
        "a".encode(name)
    except LookupError:
        raise ArgumentTypeError(f"{name!r} is not an encoding that Python knows") from None
    return None if codecs.lookup(name).name.startswith("utf-8") else name


def build_parser(program: Program) -> ArgumentParser:
    parser = _Parser(prog=program.name, description=program.description)
    parser.add_argument("--version", action="version", version=f"{program.name} {__version__}")
    parser.set_defaults(file=None, test=None, seeds=None, output=None, overwrite=False)
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")

    def action(name: str, text: str) -> ArgumentParser:
        added = actions.add_parser(name, help=text, description=text)
        added.add_argument(
            "file", metavar="FILE", help="CSV, JSON Lines, Parquet or LIBSVM: a file or a folder of parts"
        )
        if name in FITTING:
            added.add_argument("--model", metavar="DIR", help="save the model here")
        else:
            added.add_argument("--model", metavar="DIR", required=True, help="a saved model")
        return added

    train = action("train", "Fit a model and print its metrics.")
    train.add_argument("--test", metavar="FILE", help="measure on this file, not on the training file")
    train.add_argument("--overwrite", action="store_true", help="replace a saved model")
    columns = _add_column_flags(train)
    columns.add_argument("--label", metavar="COLUMN", help="what to predict")
    columns.add_argument("--weight", metavar="COLUMN", help="the rows' weights (weightCol)")
    columns.add_argument("--offset", metavar="COLUMN", help="what is added to a regression's margin (offsetCol)")
    columns.add_argument("--group", metavar="COLUMN", help="ids whose rows are held out together (groupCol)")
    columns.add_argument("--regression", action="store_true", help="the label is a quantity, not a class")
    columns.add_argument("--zero-based", action="store_true", help="LIBSVM indices start at 0")
    program.add_training_flags(train, "train")

    _add_output_flags(action("predict", "Write a CSV row of predictions for each row of a file."))
    action("evaluate", "Print a saved model's metrics on a file.")

    if program.lookalike:
        lookalike = action("lookalike", "Write the people in FILE who are most like the seeds, as CSV.")
        lookalike.add_argument("--seeds", metavar="FILE", required=True, help="the ids of the people to look like")
        lookalike.add_argument("--size", type=bounded(int, 1), metavar="N", required=True, help="how many to find")
        _add_output_flags(lookalike)
        columns = _add_column_flags(lookalike)
        columns.add_argument("--id", metavar="COLUMN", default="id", help="the ids in FILE (default: id)")
        columns.add_argument(
            "--seed-id", metavar="COLUMN", help="the ids in --seeds (default: its only column, or --id)"
        )
        program.add_training_flags(lookalike, "lookalike")

    for each in actions.choices.values():
        _add_layout_flags(each)
    _add_export(actions)
    for each in actions.choices.values():
        _add_spark_flags(each)
    return parser


def _add_export(actions: Any) -> None:
    text = "Write a saved model as a SQL expression or as ONNX."
    export = actions.add_parser("export", help=text, description=text)
    export.add_argument("--model", metavar="DIR", required=True, help="a saved model")
    export.add_argument("--format", type=str.lower, choices=["sql", "onnx"], required=True, help="sql: linear models")
    export.add_argument(
        "--dialect",
        type=str.lower,
        choices=["spark", "duckdb", "postgres", "postgresql"],
        help="of SQL (default: spark)",
    )
    export.add_argument("--probability-of", metavar="CLASS", help="in SQL, give this class's probability")
    export.add_argument("--output", metavar="FILE", help="on this machine (default for SQL: standard output)")
    export.add_argument("--overwrite", action="store_true", help="replace what is there")


def _add_output_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--output", metavar="PATH", help="a file, or a folder of parts if it ends with / or is a URL")
    parser.add_argument("--overwrite", action="store_true", help="replace what is there")


def _add_column_flags(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group("columns", "COLUMN is a name, or a number from 1. COLUMNS is a list with commas.")
    lists = {
        "--ignore": "leave these out",
        "--categorical": "read these as categories",
        "--numeric": "read these as numbers, though they look like ids or dates",
        "--text": "learn from the words of these (textCols)",
        "--rising": "the prediction never falls as one of these rises (monotone)",
        "--falling": "the prediction never rises as one of these does (monotone)",
    }
    for flag, text in lists.items():
        group.add_argument(flag, metavar="COLUMNS", action="append", help=text)
    return group


def _add_layout_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group(
        "layout of delimited text", "Found from the first lines, unless they are unclear."
    )
    group.add_argument("--separator", choices=SEPARATORS, help="what is between cells")
    group.add_argument("--header", choices=HEADERS, help="whether the first row of FILE names the columns")
    group.add_argument("--decimal", choices=DECIMALS, help="the decimal mark")
    group.add_argument("--dates", choices=["day-first", "month-first", "year-first"], help="how to read 01/02/03")
    group.add_argument("--encoding", type=_encoding, metavar="NAME", help="such as cp1252 or utf-16 (default: UTF-8)")


def _add_spark_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("Spark")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--master", metavar="URL", help="a Spark master (default: every core of this machine)")
    where.add_argument("--remote", metavar="URL", help="a Spark Connect server, as sc://HOST:PORT")
    group.add_argument("--verbose", action="store_true", help="show Spark's log, and the trace of a failure")
