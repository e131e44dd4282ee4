"""Building an ONNX graph with Python's operators. Every operator that it uses is in the ONNX standard."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np

from fregata_py import __version__
from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array

try:
    import onnx
    from onnx import helper, numpy_helper
except ImportError as error:
    raise ImportError("Exporting to ONNX needs the onnx package. Install it with: pip install onnx") from error

_ML = "ai.onnx.ml"
_OPSETS = {"": 18, _ML: 4}  # onnxruntime runs these from version 1.17.
_IR_VERSION = 9
_MOST_BYTES = 2_000_000_000  # An ONNX file is one protocol buffer, which must be under 2 GiB.
_BATCH_ROWS = 256


class Tensor:
    """A named value in a graph. A number or an array on the other side of an operator takes this one's type."""

    __array_ufunc__ = None  # So that `array + tensor` comes to `__radd__`.

    def __init__(self, graph: Graph, name: str, dtype: Any) -> None:
        self.graph = graph
        self.name = name
        self.dtype = np.dtype(dtype)

    def _apply(self, operator: str, left: Any, right: Any, result: Any = None) -> Tensor:
        operands = (self.graph.tensor(each, self.dtype) for each in (left, right))
        return self.graph.node(operator, *operands, dtype=result or self.dtype)

    def __add__(self, other: Any) -> Tensor:
        return self._apply("Add", self, other)

    def __radd__(self, other: Any) -> Tensor:
        return self._apply("Add", other, self)

    def __sub__(self, other: Any) -> Tensor:
        return self._apply("Sub", self, other)

    def __rsub__(self, other: Any) -> Tensor:
        return self._apply("Sub", other, self)

    def __mul__(self, other: Any) -> Tensor:
        return self._apply("Mul", self, other)

    def __rmul__(self, other: Any) -> Tensor:
        return self._apply("Mul", other, self)

    def __truediv__(self, other: Any) -> Tensor:
        return self._apply("Div", self, other)

    def __rtruediv__(self, other: Any) -> Tensor:
        return self._apply("Div", other, self)

    def __floordiv__(self, other: Any) -> Tensor:
        """Of integers. ONNX's own division rounds towards zero."""
        return (self - self._apply("Mod", self, other)) / other

    def __matmul__(self, other: Any) -> Tensor:
        return self._apply("MatMul", self, other)

    def __lt__(self, other: Any) -> Tensor:
        return self._apply("Less", self, other, bool)

    def __gt__(self, other: Any) -> Tensor:
        return self._apply("Greater", self, other, bool)

    def __ge__(self, other: Any) -> Tensor:
        return self._apply("GreaterOrEqual", self, other, bool)

    def equals(self, other: Any) -> Tensor:
        return self._apply("Equal", self, other, bool)

    def at_least(self, other: Any) -> Tensor:
        return self._apply("Max", self, other)

    def at_most(self, other: Any) -> Tensor:
        return self._apply("Min", self, other)

    def clip(self, low: Any, high: Any) -> Tensor:
        return self.at_least(low).at_most(high)

    def apply(self, operator: str, **attributes: Any) -> Tensor:
        """One that takes only this, and keeps its type."""
        return self.graph.node(operator, self, dtype=self.dtype, **attributes)

    def is_nan(self) -> Tensor:
        return self.graph.node("IsNaN", self, dtype=bool)

    def astype(self, dtype: Any) -> Tensor:
        return self if self.dtype == dtype else self.graph.node("Cast", self, dtype=dtype, to=_element_type(dtype))

    def _along(self, operator: str, numbers: Sequence[int], **attributes: Any) -> Tensor:
        return self.graph.node(operator, self, self.graph.tensor(numbers, np.int64), dtype=self.dtype, **attributes)

    def sum(self, axis: int, keepdims: bool = True) -> Tensor:
        return self._along("ReduceSum", [axis], keepdims=int(keepdims))

    def reshape(self, *shape: int) -> Tensor:
        """0 keeps the length of that axis."""
        return self._along("Reshape", shape)

    def with_axis(self, axis: int) -> Tensor:
        return self._along("Unsqueeze", [axis])

    def columns(self, places: Any) -> Tensor:
        return self.graph.node("Gather", self, self.graph.tensor(places, np.int64), dtype=self.dtype, axis=1)

    def shifted_right(self) -> Tensor:
        """Each column moves one place up, and the first is 0."""
        start, stop, axis = (self.graph.tensor([each], np.int64) for each in (0, -1, 1))
        return self.graph.node("Slice", self._along("Pad", [0, 1, 0, 0]), start, stop, axis, dtype=self.dtype)

    def take_along_rows(self, places: Tensor) -> Tensor:
        """`result[r, j] = self[r, places[r, j]]`."""
        return self.graph.node("GatherElements", self, places, dtype=self.dtype, axis=1)

    def add_along_rows(self, places: Tensor, amounts: Tensor) -> Tensor:
        """A copy, in which `amounts[r, j]` is added at `[r, places[r, j]]`."""
        return self.graph.node("ScatterElements", self, places, amounts, dtype=self.dtype, axis=1, reduction="add")

    def row_count(self) -> Tensor:
        return self.graph.node("Shape", self, dtype=np.int64, end=1)

    def for_each_row(self, row: Array) -> Tensor:
        """A matrix that has `row` for each of this one's rows."""
        shape = self.graph.concat([self.row_count(), self.graph.tensor([len(row)], np.int64)], axis=0)
        return self.graph.node("Expand", self.graph.tensor(row, row.dtype), shape, dtype=row.dtype)


class Graph:
    def __init__(self, prefix: str) -> None:
        """`prefix` starts the names that it makes up."""
        self._names = (f"{prefix}{number}" for number in count())
        self._inputs: list[Any] = []
        self._constants: dict[tuple[Any, ...], Tensor] = {}
        self._initializers: list[Any] = []
        self._bytes = 0
        self._nodes: list[Any] = []
        self._known: dict[tuple[Any, ...], Tensor] = {}
        """The results of the nodes that are in scope, so that none is worked out twice."""

    def input(self, name: str, dtype: Any, width: int, meaning: str) -> Tensor:
        self._inputs.append(helper.make_tensor_value_info(name, _element_type(dtype), ["n", width], meaning))
        return Tensor(self, name, dtype)

    def tensor(self, value: Any, dtype: Any) -> Tensor:
        """A number or an array as a constant. A tensor stays as it is."""
        if isinstance(value, Tensor):
            return value
        array = np.asarray(value, dtype)
        identity = array.dtype, array.shape, array.tobytes()
        if identity not in self._constants:
            self._count_bytes(array.nbytes)
            self._constants[identity] = Tensor(self, next(self._names), dtype)
            self._initializers.append(numpy_helper.from_array(array, self._constants[identity].name))
        return self._constants[identity]

    def _count_bytes(self, more: int) -> None:
        self._bytes += more
        if self._bytes > _MOST_BYTES:
            raise InputError("The model would pass ONNX's limit of 2 GB. Fit a smaller one, or use toLocal().")

    def node(self, operator: str, *operands: Tensor, dtype: Any, **attributes: Any) -> Tensor:
        names = [each.name for each in operands]
        identity = operator, *names, *attributes.items()
        if identity not in self._known:
            self._known[identity] = Tensor(self, next(self._names), dtype)
            self._nodes.append(helper.make_node(operator, names, [self._known[identity].name], **attributes))
        return self._known[identity]

    def take(self, table: Array, places: Tensor) -> Tensor:
        """`table[places]`, where the places are a matrix."""
        if table.ndim > 1:
            return self.node("Gather", self.tensor(table, table.dtype), places, dtype=table.dtype)
        # onnxruntime copies single numbers several times as fast by this operator as by Gather.
        flat = self.node("GatherElements", self.tensor(table, table.dtype), places.reshape(-1), dtype=table.dtype)
        return self.node("Reshape", flat, self.node("Shape", places, dtype=np.int64), dtype=table.dtype)

    def where(self, condition: Tensor, if_true: Any, if_false: Any) -> Tensor:
        dtype = next((each.dtype for each in (if_true, if_false) if isinstance(each, Tensor)), np.float64)
        return self.node("Where", condition, self.tensor(if_true, dtype), self.tensor(if_false, dtype), dtype=dtype)

    def concat(self, parts: Sequence[Tensor], axis: int = 1) -> Tensor:
        return self.node("Concat", *parts, dtype=parts[0].dtype, axis=axis)

    def look_up(self, key: Tensor, levels: Sequence[Any], values: Array, otherwise: Any) -> Tensor:
        """`values[i]` where the key is `levels[i]`. Text is of the dtype object."""
        arrays = {
            "keys_tensor": np.asarray(levels, key.dtype),
            "values_tensor": values,
            "default_tensor": np.array([otherwise], values.dtype),
        }
        tables = {name: numpy_helper.from_array(array) for name, array in arrays.items()}
        result = Tensor(self, next(self._names), values.dtype)
        self._nodes.append(helper.make_node("LabelEncoder", [key.name], [result.name], domain=_ML, **tables))
        self._count_bytes(self._nodes[-1].ByteSize())
        return result

    def repeat(self, times: int, step: Callable[[Tensor, Tensor], Tensor], state: Tensor) -> Tensor:
        """`state = step(i, state)` for each i below `times`. The state is a matrix."""
        turn = Tensor(self, next(self._names), np.int64)
        goes_on = Tensor(self, next(self._names), bool)
        before = Tensor(self, next(self._names), state.dtype)
        body = self._subgraph({turn: 0, goes_on: 0, before: 2}, lambda: {goes_on: 0, step(turn, before): 2})
        result = Tensor(self, next(self._names), state.dtype)
        operands = [self.tensor(times, np.int64).name, self.tensor(True, bool).name, state.name]
        self._nodes.append(helper.make_node("Loop", operands, [result.name], body=body))
        return result

    def in_batches(self, compute: Callable[..., Tensor], matrices: Sequence[Tensor], width: int) -> Tensor:
        """`compute(*matrices)`, which gives `width` doubles for each row, a few rows at a time to bound its memory."""
        rows = matrices[0].row_count()
        size = rows.clip(1, _BATCH_ROWS)
        batches = ((rows + size - 1) / size).at_least(1)
        padding = self.concat([self.tensor([0, 0], np.int64), batches * size - rows, rows * 0], axis=0)
        shape = self.concat([batches, size, self.tensor([-1], np.int64)], axis=0)
        padded = [self.node("Pad", each, padding, dtype=each.dtype) for each in matrices]
        stacks = [self.node("Reshape", each, shape, dtype=each.dtype).name for each in padded]
        batch = [Tensor(self, next(self._names), each.dtype) for each in matrices]
        body = self._subgraph(dict.fromkeys(batch, 2), lambda: {compute(*batch): 2})
        results = Tensor(self, next(self._names), np.float64)
        self._nodes.append(helper.make_node("Scan", stacks, [results.name], body=body, num_scan_inputs=len(stacks)))
        return self.node("Slice", results.reshape(-1, width), rows * 0, rows, dtype=np.float64)

    def _subgraph(self, inputs: Mapping[Tensor, int], build: Callable[[], Mapping[Tensor, int]]) -> Any:
        """The inputs, and the outputs that `build` gives, each come with their number of axes."""
        outer_nodes, outer_known = self._nodes, self._known
        self._nodes, self._known = [], dict(outer_known)
        outputs = {tensor.apply("Identity"): axes for tensor, axes in build().items()}
        body = helper.make_graph(self._nodes, next(self._names), _described(inputs), _described(outputs))
        self._nodes, self._known = outer_nodes, outer_known
        return body

    def model(self, result: Tensor, name: str, width: int, facts: Mapping[str, str]) -> onnx.ModelProto:
        """Its one output is `result`, under `name`."""
        self._nodes.append(helper.make_node("Identity", [result.name], [name]))
        output = helper.make_tensor_value_info(name, _element_type(result.dtype), ["n", width])
        model = helper.make_model(
            helper.make_graph(self._nodes, "model", self._inputs, [output], self._initializers),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="fregata-py",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(facts))
        return model


def _element_type(dtype: Any) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _described(tensors: Mapping[Tensor, int]) -> list[Any]:
    return [
        helper.make_tensor_value_info(each.name, _element_type(each.dtype), [None] * axes)
        for each, axes in tensors.items()
    ]
