"""Params declared as data: each has its text, type, default and range in one place."""

from __future__ import annotations

import difflib
import inspect
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark import keyword_only
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasWeightCol

from fregata_py.arrow.labels import ColumnNames
from fregata_py.columns import declared
from fregata_py.core.errors import InputError

Rule = tuple[Callable[[Any], bool], str]
Self = TypeVar("Self", bound="Configurable")

_CONVERTERS: dict[Any, Callable[[Any], Any]] = {
    int: TypeConverters.toInt,
    float: TypeConverters.toFloat,
    str: TypeConverters.toString,
    bool: TypeConverters.toBoolean,
    list: TypeConverters.toListFloat,
    object: TypeConverters.identity,
}


def between(low: float, high: float = math.inf) -> Rule:
    text = f"at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
    return lambda value: low <= value <= high and math.isfinite(value), text


def one_of(*choices: str) -> Rule:
    return lambda value: value.lower() in choices, "one of " + ", ".join(map(repr, choices))


def lists_of_names(value: Any) -> list[list[str]]:
    return [TypeConverters.toListString(each) for each in TypeConverters.toList(value)]


CROSSES: Rule = (lambda crosses: all(len(each) > 1 for each in crosses), "a list of lists of two or more columns")

TABLE_PARAMS = "featuresCols", "curveCols", "textCols"
"""Each names some of a table's own columns to learn from."""


class Option(Param):
    """A param, named after the class attribute that holds it. A default of None leaves it unset."""

    def __init__(self, kind: Any, default: Any, doc: str, rule: Rule | None = None) -> None:
        super().__init__(Params._dummy(), "", doc, _CONVERTERS.get(kind, kind))
        self.default, self.rule = default, rule

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name


def _accessors(name: str) -> dict[str, Callable[..., Any]]:
    def getter(self: Configurable) -> Any:
        return self._value(name)

    def setter(self: Self, value: Any) -> Self:
        return self._set(**{name: value})

    getter.__doc__, setter.__doc__ = f"The value of `{name}`.", f"Set `{name}`."
    return {verb + name[0].upper() + name[1:]: function for verb, function in (("get", getter), ("set", setter))}


def _with_parameters(doc: str, options: list[Option]) -> str:
    """The section goes before the examples. Only a class that users construct has any."""
    entries = "".join(f"{option.name} : default {option.default!r}\n    {option.doc}\n" for option in options)
    return doc.replace("Examples\n---", f"Parameters\n----------\n{entries}\nExamples\n---")


class Configurable(Params):
    """Gives every `Option` a constructor keyword, a getter, a setter and an entry in the class's docstring."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for option in cls._options():
            for name, function in _accessors(option.name).items():
                if not hasattr(cls, name):
                    setattr(cls, name, function)
        keywords = [
            inspect.Parameter(o.name, inspect.Parameter.KEYWORD_ONLY, default=o.default) for o in cls._options()
        ]
        cls.__signature__ = inspect.Signature(keywords)
        cls.__doc__ = cls.__doc__ and _with_parameters(inspect.cleandoc(cls.__doc__), cls._options())

    __signature__: inspect.Signature

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{option.name: option.default for option in self._options() if option.default is not None})
        self.setParams(**params)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def _options(cls) -> list[Option]:
        return [value for name in dir(cls) if isinstance(value := getattr(cls, name, None), Option)]

    @keyword_only
    def setParams(self: Self, **params: Any) -> Self:
        """Set params by keyword. None returns a param to its default."""
        names = [option.name for option in self._options()]
        for name in params.keys() - names:
            close = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else "explainParams() lists them."
            raise TypeError(f"{type(self).__name__} has no param {name!r}. {hint}")
        return self._set(**params)

    def _set(self: Self, **params: Any) -> Self:
        for name in [name for name, value in params.items() if value is None]:
            self.clear(self.getParam(name))
            del params[name]
        return super()._set(**params)

    def _value(self, name: str) -> Any:
        return self.getOrDefault(name) if self.isDefined(name) else None

    def _check_params(self) -> None:
        for option in self._options():
            value = self._value(option.name)
            if option.rule and value is not None and not option.rule[0](value):
                raise InputError(f"{option.name} is {value!r}, but must be {option.rule[1]}.")


class LearnerParams(Configurable, HasWeightCol):
    featuresCol = Option(
        str, "features", "The column of features: vectors, arrays of numbers, or for linear models ids or tokens."
    )
    featuresCols = Option(
        TypeConverters.toListString,
        None,
        "A table's own columns to learn from, in place of featuresCol.",
        (bool, "one or more names"),
    )
    categoricalCols = Option(TypeConverters.toListString, None, "Those of featuresCols whose numbers are codes.")
    textCols = Option(
        TypeConverters.toListString, None, "Columns of sentences, read as words and word pairs. They join featuresCols."
    )
    labelCol = Option(str, "label", "The column of labels.")
    weightCol = Option(str, None, "The column of row weights. Unset, every row weighs 1.")
    seed = Option(int, 0, "The seed of every random choice.")
    _for_tables: tuple[str, ...] = "categoricalCols", "crosses", "monotone", "contributionsCol"

    def _listed(self, name: str) -> list[Any]:
        """A param that is a list, and that not every stage has."""
        return (self._value(name) if self.hasParam(name) else None) or []

    def _table_columns(self) -> list[str]:
        return list(dict.fromkeys(name for param in TABLE_PARAMS for name in self._listed(param)))

    def _as_learnt(self, names: ColumnNames) -> ColumnNames:
        """The names of the columns that the model takes, if it makes them from the user's."""
        return names

    def _has_curves_on_all(self) -> bool:
        """Whether every number of featuresCols gets a curve, with no need to name it."""
        return False

    def _check_params(self) -> None:
        super()._check_params()
        if given := [param for param in TABLE_PARAMS if self._listed(param)]:
            if self._value("featuresCol") != "features":
                raise InputError(f"featuresCol and {given[0]} are both set. List that column in featuresCols.")
            return
        for name in self._for_tables:
            if self.hasParam(name) and self._value(name):
                raise InputError(f"{name} is set, but it is for a table's own columns. List them in featuresCols.")

    def getWeightCol(self) -> str:
        """The value of `weightCol`."""
        return self._value("weightCol")


class PredictorParams(LearnerParams):
    predictionCol = Option(str, "prediction", "The output column of predictions. Empty leaves it out.")


def _directions(value: Any) -> dict[str, int]:
    if not declared.are_directions(value):
        raise TypeError(f"It must be {declared.DIRECTIONS}")
    return {name: int(sign) for name, sign in value.items()}


class MonotoneParams(PredictorParams):
    monotone = Option(
        _directions,
        None,
        "For some of featuresCols: 1 if the prediction may only rise with it, and -1 if it may only fall.",
    )
