"""YAML as people type it."""

import re
from pathlib import Path
from typing import Any

import yaml

from dtkit.errors import DtkitError

MAX_BYTES = 2**20


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML keeps the last of two equal keys, which would drop a method without a word."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-3 as text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?\d*\.?\d+[eE][-+]?\d+$"), "-+.0123456789")


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DtkitError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for a YAML file.")
        with path.open("rb") as file:
            return yaml.load(file, _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise DtkitError(
            f"{path} cannot be read as YAML: {error}\nSave it as UTF-8, with no tabs or non-breaking spaces."
        ) from error
