"""What a cascade records of each step, for its summary and for a backup. A default is what older backups meant."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple

from deepforest_spark.blocks.survey import SurveyResult


class Layer(NamedTuple):
    """One layer's members that were kept, measured on validation rows by the trees that did not train on them."""

    loss: float
    """The loss as a share of the best constant prediction's. For classes, the loss is the Brier score."""
    score: float
    """Accuracy, RMSE, or the mean deviance or pinball loss."""
    trees: int
    """How many trees it has."""
    bytes: int
    """The size of its members."""
    voteBytes: int
    """The size of the class vectors that its tasks sent."""
    seconds: float
    """How long it took to grow."""
    members: tuple[tuple[str, float], ...] = ()
    """Each one's kind and weight."""

    @staticmethod
    def of(values: list[Any]) -> Layer:
        """From JSON, which has no tuples."""
        layer = Layer(*values)
        return layer._replace(members=tuple((kind, weight) for kind, weight in layer.members))


def _known(kind: type, facts: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    return defaults | {each.name: facts[each.name] for each in fields(kind) if each.name in facts}


@dataclass(frozen=True)
class BlocksRecord:
    noise: float
    rows: int
    stored: float = 0.0
    """These three are the survey's."""
    hashed: bool = False
    """Whether the blocks hold their rows' hashes."""
    inferred: list[int] = field(default_factory=list)
    """The features by which groups were inferred."""
    groups: int = 0
    """As in `LayerSpec`."""

    @staticmethod
    def of(surveyed: SurveyResult) -> BlocksRecord:
        grid = surveyed.folding.grid
        inferred = surveyed.bins.owners[grid.columns].tolist() if grid else []
        groups = 0 if surveyed.folding.few is None else len(surveyed.folding.few)
        return BlocksRecord(surveyed.noise, surveyed.rows, surveyed.stored, True, inferred, groups)

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_facts(facts: dict[str, Any], rows: int) -> BlocksRecord:
        return BlocksRecord(**_known(BlocksRecord, facts, rows=rows))


@dataclass(frozen=True)
class LayerRecord:
    layer: Layer
    kept: list[int]
    """The members' numbers."""
    blend: dict[str, Any] = field(default_factory=dict)
    """Its arrays as lists, or nothing where the members weigh the same."""
    carry: float = 0.0
    copies: bool = False
    """Whether most of a class repeats."""
    has_held_out: bool = False
    """Whether the step's arrays have the validation rows."""

    def facts(self) -> dict[str, Any]:
        return self.layer._asdict() | {name: value for name, value in vars(self).items() if name != "layer"}

    @staticmethod
    def from_facts(facts: dict[str, Any], members: list[int]) -> LayerRecord:
        layer = Layer.of([facts[name] for name in Layer._fields if name in facts])
        return LayerRecord(layer, **_known(LayerRecord, facts, kept=members))
