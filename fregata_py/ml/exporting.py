"""The exports that every model which predicts has. They are those of its `toLocal()` twin."""

from __future__ import annotations

from typing import Any

from fregata_py.ml.model import FittedModel


class ExportableModel(FittedModel):
    def toLocal(self) -> Any:
        raise NotImplementedError

    def toSQL(self, dialect: str = "spark", probabilityOf: Any = None) -> str:
        """One expression over the raw columns, for 'spark', 'duckdb' or 'postgresql'. Only linear models have one.

        It gives the second class's probability where there are two, and otherwise the prediction.
        `probabilityOf` asks for the probability of that class instead.
        """
        return str(self.toLocal().to_sql(dialect, probabilityOf))

    def toONNX(self, missing: str = "") -> Any:
        """An `onnx.ModelProto`, with an input of shape (n, 1) for each raw column. It needs the onnx package.

        Its output is `probability`, with a column for each of `classes`, or else `prediction`.
        `missing` is the string that stands for a gap in a column of text.
        """
        return self.toLocal().to_onnx(missing, self.getFeaturesCol())
