"""Read YAML within limits, by the rules of YAML 1.2.

PyYAML follows YAML 1.1, where `1e-3` is text, `off` is false and `010` is 8, and it keeps the last of two equal keys.
ruamel.yaml follows 1.2, but would turn classes named `007`, `1_2` or `2024-01-01` into numbers and dates.
"""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from detector.errors import UserError
from detector.runtime import limits
from detector.runtime.files import read_bounded
from detector.runtime.text import decode

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"the key '{key.value}' appears twice", key.start_mark)
                seen.add(key.value)
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either version of YAML would read as something else."""


for _tag, _pattern in _SCALARS.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"^(?:{_pattern})$"), None)


def read_yaml(path: Path) -> dict[Any, Any]:
    """Read a file that holds one mapping. An empty file is an empty mapping."""
    content = decode(read_bounded(path, limits.YAML_BYTES, "The YAML file"), path)
    try:
        _check_extent(content, path)
        value = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line} is not valid YAML: {error.problem}. Fix it there.") from None
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {str(error).splitlines()[0]}. Fix it there.") from None
    except (ValueError, LookupError, AttributeError) as error:  # what PyYAML raises for `!!int x` and the like
        raise UserError(f"{path} is not valid YAML: a value does not fit its type ({error}).") from None
    if not isinstance(value, dict | None):
        raise UserError(f"{path} must hold `key: value` lines, not a {type(value).__name__}.")
    return value or {}


def dump_yaml(value: object, one_line: bool = False) -> str:
    width = math.inf if one_line else None
    return yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=one_line, width=width
    )


def _check_extent(content: str, path: Path) -> None:
    """Measure the document from the parser's events, before anything is built or expanded."""
    total = 0
    anchors: dict[str | None, tuple[int, int]] = {}  # values and depth
    opened: list[tuple[str | None, int]] = []  # anchor, and the total when it opened
    deepest = [0]
    for event in yaml.parse(content, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            deepest.append(len(opened))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            depth = deepest.pop()
            anchors[anchor] = (total - start, depth - len(opened))
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise UserError(f"{path}: the alias *{event.anchor} is inside its own anchor. Remove it.")
            values, depth = anchors.get(event.anchor, (1, 0))
            total += values
            deepest[-1] = max(deepest[-1], len(opened) + depth)
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if deepest[-1] > limits.YAML_DEPTH:
            raise UserError(f"{path} is nested past the limit of {limits.YAML_DEPTH} levels. Flatten it.")
        if total > limits.YAML_VALUES:
            raise UserError(f"{path} expands past the limit of {limits.YAML_VALUES:,} values. Trim it.")
