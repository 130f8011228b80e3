"""Write a small ONNX graph operator by operator."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

Value = str  # a tensor's name


class GraphBuilder:
    """`op.Add(x, 1.0)` adds a node and gives its output. Numbers and arrays become float32 or int64 constants."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def __getattr__(self, kind: str) -> Callable[..., Any]:
        return partial(self._add_node, kind)

    def _add_node(self, kind: str, *inputs: Any, outputs: int = 1, name: str | None = None, **attributes: Any) -> Any:
        """`name` is for an output that something else looks for."""
        node_name = f"{self.prefix}{kind}_{len(self.nodes)}"
        output_names = [name] if name else [f"{node_name}:{number}" for number in range(outputs)]
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self.nodes.append(helper.make_node(kind, input_names, output_names, node_name, **attributes))
        return output_names[0] if outputs == 1 else output_names

    def _add_constant(self, values: float | Sequence[Any] | np.ndarray) -> Value:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        name = f"{self.prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def as_float(self, value: Value) -> Value:
        return self.Cast(value, to=onnx.TensorProto.FLOAT)

    def first(self, value: Value, count: int, axis: int) -> Value:
        return self.Slice(value, [0], [count], [axis])

    def size_of(self, value: Value, axis: int) -> Value:
        """As a list of one."""
        return self.Gather(self.Shape(value), [axis])
