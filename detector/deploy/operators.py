"""ONNX forms for the operators that torch translates poorly."""

from collections.abc import Callable, Sequence
from typing import Any

import onnxscript
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

op: Any = onnxscript.opset18


def _mean(x: Any, dim: Sequence[int], keepdim: bool = False, dtype: int = -1) -> Any:
    """Runtimes have blocked and integer kernels for a global pool, and none for the ReduceMean that torch writes."""
    if _is_global_pool(x, dim, keepdim):
        return op.GlobalAveragePool(x)
    return op.ReduceMean(x, op.Constant(value_ints=list(dim)), keepdims=keepdim)


def _amax(x: Any, dim: Sequence[int] = (), keepdim: bool = False) -> Any:
    """As `_mean`. pnnx cannot convert this ReduceMax at all."""
    if _is_global_pool(x, dim, keepdim):
        return op.GlobalMaxPool(x)
    return op.ReduceMax(x, op.Constant(value_ints=list(dim)) if dim else None, keepdims=keepdim)


def _is_global_pool(x: Any, dim: Sequence[int], keepdim: bool) -> bool:
    return keepdim and len(x.shape) == 4 and {axis % 4 for axis in dim} == {2, 3}


def _softplus(x: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """Runtimes guard against overflow themselves, so torch's threshold would only add two operators."""
    if beta == 1:
        return op.Softplus(x)
    factor = op.Constant(value_float=float(beta))
    return op.Div(op.Softplus(op.Mul(x, factor)), factor)


def strip_pools_as_means(module: torch.fx.GraphModule) -> None:
    """torch translates a pool to rows or columns, as in coordinate attention, with its kernel's size frozen."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.adaptive_avg_pool2d.default):
        before = node.args[0].meta["val"].shape
        after = node.meta["val"].shape
        axes = [axis for axis in (-2, -1) if not statically_known_true(before[axis] == after[axis])]
        if axes and all(statically_known_true(after[axis] == 1) for axis in axes):
            node.target = torch.ops.aten.mean.dim
            node.args = (node.args[0], axes, True)
    module.recompile()


TRANSLATIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    torch.ops.aten.amax.default: _amax,
    torch.ops.aten.mean.dim: _mean,
    torch.ops.aten.softplus.default: _softplus,
}
