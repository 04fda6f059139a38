"""YAML as people type it."""

import re
from pathlib import Path
from typing import Any

import yaml

from dtkit.support.errors import DtkitError

MAX_BYTES = 2**20
TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Keys stay as typed, where YAML would read `no` as False. Of two equal ones it would drop the first."""
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag == f"{TAG}merge":
                continue
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value!r} appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
            key.tag = f"{TAG}str"
        return super().construct_mapping(node, deep)

    def construct_exponent(self, node: yaml.ScalarNode) -> float:
        number = float(node.value)
        return int(number) if number.is_integer() else number


# YAML 1.1 reads 1e-3 and 1e4 as text.
_Loader.add_implicit_resolver("!exponent", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), "-+.0123456789")
_Loader.add_constructor("!exponent", _Loader.construct_exponent)


class _TextLoader(_Loader):
    pass


for _tag in (f"{TAG}bool", f"{TAG}int", f"{TAG}float", f"{TAG}timestamp", "!exponent"):
    _TextLoader.add_constructor(_tag, yaml.SafeLoader.construct_yaml_str)


def read_yaml(path: Path, *, as_text: bool = False) -> Any:
    """`as_text` leaves every value as typed, for a caller that knows which ones are numbers."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise DtkitError(f"{path} is larger than {MAX_BYTES // 2**20} MiB, the limit for a YAML file.")
        with path.open("rb") as file:
            return yaml.load(file, _TextLoader if as_text else _Loader)
    except (OSError, yaml.YAMLError) as error:
        raise DtkitError(
            f"{path} cannot be read as YAML: {error}\nSave it as UTF-8, with no tabs or non-breaking spaces."
        ) from error
