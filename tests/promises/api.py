"""The public names, from the code. `python -m tests.promises.api` rewrites docs/api.md, and pins what is new."""

import ast
import dataclasses
import importlib
import inspect
import re
from itertools import pairwise
from pathlib import Path

from deepforest_spark.cascade.trainer import Layer
from deepforest_spark.cli import DEEP_FOREST
from deepforest_spark.estimators import CascadeSummary
from deepforest_spark.random_trees import RandomTreesSummary
from fregata_py.audience.report import LookalikeSummary, TopFeature
from fregata_py.cli.arguments import build_parser
from fregata_py.cli.main import FREGATA
from fregata_py.linear.factors import FactorSummary
from fregata_py.linear.generalized import GlmEvaluation
from fregata_py.linear.summary import LinearEvaluation, LinearSummary
from fregata_py.ml.evaluation import Evaluation, RegressionEvaluation
from fregata_py.ml.summary import Spending
from fregata_py.regression import GlmSummary
from fregata_py.spark.progress import Step
from nodesel import cli

PINNED = Path(__file__).with_name("api.txt")
PAGE = Path(__file__).parents[2] / "docs/api.md"
OURS = "fregata_py", "deepforest_spark", "nodesel"
MODULES = [
    *(
        f"fregata_py.{name}"
        for name in ("classification", "regression", "lookalike", "feature", "io", "rdd", "swarm", "local", "mlflow")
    ),
    *("deepforest_spark", "deepforest_spark.local", "nodesel", "nodesel.policies"),
]
RESULTS = LinearSummary, LookalikeSummary, CascadeSummary, RandomTreesSummary, Evaluation, RegressionEvaluation
RESULTS += LinearEvaluation, FactorSummary, GlmSummary, GlmEvaluation, Step, Spending, Layer, TopFeature
"""What calls give back. Their members are public, but not the modules that they are in."""


def exported():
    for name in MODULES:
        module = importlib.import_module(name)
        yield name, {each: getattr(module, each) for each in module.__all__ if not each.startswith("OneVsRest")}
    yield "Results", {kind.__name__: kind for kind in RESULTS}


def options(kind):
    return kind._options() if hasattr(kind, "_options") else []


def members(kind):
    """Those that this project defines, without the params and their getters and setters."""
    params = {verb + o.name[0].upper() + o.name[1:] for o in options(kind) for verb in ("get", "set")}
    owners = [base for base in reversed(kind.__mro__) if base.__module__.startswith(OURS)]
    found = {name: value for base in owners for name, value in vars(base).items()}
    found |= {each.name: None for each in (dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ())}
    hidden = params | {o.name for o in options(kind)}
    if hasattr(kind, "get_params"):  # scikit-learn's params are in the class's signature.
        hidden |= set(inspect.signature(kind).parameters)
    return {
        name: value
        for name, value in sorted(found.items())
        if name[0] != "_" and name not in hidden and not name.endswith("_request")
    }


def arguments(value):
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    if not (inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, Exception))):
        return None
    found = inspect.signature(value).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name not in ("self", "cls")]


def promises():
    """A line for each name, argument and flag. A new optional argument adds a line and changes none."""

    def of(path, value):
        yield path
        found = arguments(value) or []
        for at, each in enumerate(found):
            yield f"{path}({at if each.kind == each.POSITIONAL_OR_KEYWORD else 'keyword'}: {each})"
        if found:
            yield f"{path} needs {[each.name for each in found if str(each) == each.name]}"

    for module, names in exported():
        for name, value in names.items():
            yield from of(f"{module}.{name}", value if module != "Results" else None)
            for member, each in members(value).items() if inspect.isclass(value) else ():
                yield from of(f"{module}.{name}.{member}", each)
    for parser in build_parser(FREGATA), build_parser(DEEP_FOREST), cli._parser():
        for action in next(each.choices for each in parser._actions if each.choices).values():
            yield from (f"{action.prog} {flag}" for each in action._actions for flag in each.option_strings)


def _text(value):
    """A docstring as Markdown. NumPy's sections become lists."""
    if isinstance(value, classmethod | staticmethod):
        value = value.__func__
    text = (
        inspect.cleandoc(value.__doc__ or "")
        if callable(value) or isinstance(value, property) or inspect.ismodule(value)
        else ""
    )
    if re.match(r"\w+\(|Alias for field", text):
        return ""
    text, _, example = text.partition("\n\nExamples\n--------\n")
    if options(value):  # They are in its table.
        text = text.partition("\n\nParameters\n")[0]
    text = re.sub(r"(?m)^(\w[\w, ]*)\n    ", r"- `\1`: ", re.sub(r"(?m)^\w+\n-+\n", "", text)).replace("\n    ", "\n  ")
    return text + f"\n\n```pycon\n{example}\n```" * bool(example)


def _field_texts(kind):
    """The strings that follow the annotated attributes of a class and its bases."""
    return {
        field.target.id: text.value.value
        for base in reversed(kind.__mro__)
        if base.__module__.startswith(OURS)
        for field, text in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def entries(kind):
    """What the reference says of each member of a class."""
    fields = _field_texts(kind)

    def text(name):
        """A method that overrides another may leave the docstring to it."""
        found = (_text(vars(base)[name]) for base in kind.__mro__ if name in vars(base))
        return " ".join(next(filter(None, found), fields.get(name, "")).split())

    return {name: text(name) for name in members(kind)}


def _call(name, value):
    found = arguments(value)
    return f"`{name}`" if found is None else f"`{name}{inspect.Signature(found)}`"


def _rows(kind):
    """A table's rows for a class's params, and for its members."""
    params = [f"| `{o.name}` | {'' if o.default is None else f'`{o.default!r}`'} | {o.doc} |" for o in options(kind)]
    texts = entries(kind)
    return params, [f"| {_call(name, each)} | | {texts[name]} |" for name, each in members(kind).items()]


def _place(pair):
    """An abstract base comes first and models last, so that each entry can refer to an earlier one."""
    name, value = pair
    return name.endswith("Model"), not inspect.isabstract(value), name


def page():
    lines = [
        "# API reference",
        "",
        "Made from the docstrings. Every param also has a getter and a setter. In the examples, `spark` is a session.",
    ]
    shown = {}
    for module, names in exported():
        lines += ["", f"## {module}"]
        for name, value in sorted(names.items(), key=_place):
            lines += ["", f"### {name}", ""]
            if module != "Results" and not options(value) and arguments(value):
                lines += [_call(name, value), ""]
            lines.append(_text(value))
            if inspect.isclass(value):
                params, others = _rows(value)
                rows = others if name.endswith("Model") and params else params + others
                like = max(shown, key=lambda each: len(shown[each]) * (shown[each] <= set(rows)), default=None)
                shared = shown[like] if like and shown[like] <= set(rows) and len(shown[like]) > 2 else set()
                lines += ["", f"It has everything of `{like}`."] * bool(shared)
                if own := [row for row in rows if row not in shared]:
                    lines += ["", "| name | default | |", "| --- | --- | --- |", *own]
                shown[f"{module}.{name}".removeprefix("Results.")] = set(rows)
    return "\n".join(lines).replace("\n\n\n", "\n\n") + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
    PINNED.write_text("\n".join(sorted({*PINNED.read_text().splitlines(), *promises()})) + "\n")
