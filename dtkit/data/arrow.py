"""Arrow's tables, as LeRobot and Minari store them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dtkit.support.errors import require


def parquet(path: Path, columns: Sequence[str] | None = None) -> Any:
    with require("pyarrow.parquet", "arrow").ParquetFile(path) as file:
        return file.read(columns)


def to_numpy(column: Any) -> Any:
    """A column of numbers or of equal lists, one row a step. A struct becomes a dict of those."""
    arrow = require("pyarrow", "arrow")
    values = column.combine_chunks() if isinstance(column, arrow.ChunkedArray) else column
    if isinstance(values, arrow.StructArray):
        return {field.name: to_numpy(part) for field, part in zip(values.type, values.flatten(), strict=True)}
    if not hasattr(values, "value_lengths"):
        return values.to_numpy(zero_copy_only=False)
    if values.null_count or np.ptp(values.value_lengths().to_numpy()):
        raise ValueError("the rows of a column differ in length")
    return to_numpy(values.flatten()).reshape(len(values), -1)
