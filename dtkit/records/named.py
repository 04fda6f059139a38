"""An array whose parts can also be taken by name."""

from collections.abc import ItemsView, KeysView, Mapping
from typing import Any, Self

import numpy as np


class NamedArray(np.ndarray):
    """It serves where either an array or a dict is expected."""

    parts: Mapping[str, Any]

    @classmethod
    def of(cls, values: np.ndarray, parts: Mapping[str, Any]) -> Self:
        named = values.copy().view(cls)
        named.parts = parts
        return named

    def __getitem__(self, index: Any) -> Any:
        return self.parts[index] if isinstance(index, str) else np.asarray(self)[index]

    def __contains__(self, name: Any) -> bool:
        return name in self.parts if isinstance(name, str) else name in np.asarray(self)

    def keys(self) -> KeysView[str]:
        return self.parts.keys()

    def items(self) -> ItemsView[str, Any]:
        return self.parts.items()
