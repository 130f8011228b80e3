"""ONNX forms for the operators that torch translates poorly, or not at all."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnxscript
import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from detector.postprocess.nms import nms_scores
from detector.postprocess.tensors import NO_CANDIDATE
from detector.postprocess.voting import AREA_SCALE

op: Any = onnxscript.opset18

TOP_K_LIMIT = 3840  # the largest count that TensorRT's TopK takes


@torch.library.custom_op("detector::nms_scores", mutates_args=())
def nms_operator(candidates: Tensor, groups: Tensor, iou: float, max_det: int, group_count: int) -> Tensor:
    return nms_scores(candidates, groups, iou, max_det)


@nms_operator.register_fake
def _nms_shape(candidates: Tensor, groups: Tensor, iou: float, max_det: int, group_count: int) -> Tensor:
    return candidates.new_empty(groups.shape)


def _ints(*values: int) -> Any:
    return op.Constant(value_ints=list(values))


def _floats(*values: float) -> Any:
    return op.Constant(value_floats=[float(value) for value in values])


def _nms_scores(candidates: Any, groups: Any, iou: float, max_det: int, group_count: int) -> Any:
    """Each group gets a row of scores. Moving groups apart, as is usual, takes coordinates past float16's precision."""
    boxes = op.Mul(op.Slice(candidates, _ints(0), _ints(4), _ints(2)), _floats(AREA_SCALE))
    scores = op.Gather(candidates, op.Constant(value_int=4), axis=2)
    numbers = op.Unsqueeze(_floats(*range(group_count)), _ints(1))
    in_group = op.Cast(op.Equal(op.Unsqueeze(groups, _ints(1)), numbers), to=onnx.TensorProto.FLOAT)
    group_scores = op.Mul(in_group, op.Unsqueeze(scores, _ints(1)))  # [batch, groups, n]
    selected = op.NonMaxSuppression(boxes, group_scores, _ints(max_det), _floats(iou), _floats(0))
    places = op.Gather(selected, _ints(0, 2), axis=1)  # of the image, the group and the box
    return op.ScatterND(op.Mul(scores, _floats(0)), places, op.GatherND(scores, places))


def _top_k(values: Any, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Any, Any]:
    """The largest values, in rounds that TensorRT takes. Each round is struck out before the next."""
    top_values = []
    top_places: list[Any] = []
    for taken in range(0, k, TOP_K_LIMIT):
        if top_places:
            struck_out = op.Expand(_floats(2 * NO_CANDIDATE), op.Shape(top_places[-1]))
            values = op.ScatterElements(values, top_places[-1], struck_out, axis=dim)
        round_values, round_places = op.TopK(values, _ints(min(k - taken, TOP_K_LIMIT)), axis=dim, largest=1, sorted=1)
        top_values.append(round_values)
        top_places.append(round_places)
    return op.Concat(*top_values, axis=dim), op.Concat(*top_places, axis=dim)


def _divide_indices(indices: Any, divisor: Any) -> Any:
    """Indices are never negative, so integer division is enough. torch's own form has seven operators."""
    return op.Div(indices, divisor)


def _best_of_each_row(rows: Any, dim: Sequence[int], keepdim: bool = False) -> Any:
    """From [batch, n, columns] to [batch, n]. ONNX Runtime's pool is several times as fast as its ReduceMax."""
    return op.Squeeze(op.GlobalMaxPool(rows), _ints(2))


def _mean(x: Any, dim: Sequence[int], keepdim: bool = False, dtype: int = -1) -> Any:
    """Runtimes have blocked and integer kernels for a global pool, and none for the ReduceMean that torch writes."""
    if keepdim and len(x.shape) == 4 and {axis % 4 for axis in dim} == {2, 3}:
        return op.GlobalAveragePool(x)
    return op.ReduceMean(x, _ints(*dim), keepdims=keepdim)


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


BODY_TRANSLATIONS = {torch.ops.aten.mean.dim: _mean, torch.ops.aten.softplus.default: _softplus}
# These hold only for the way in which `postprocess.tensors` uses each operator.
POSTPROCESSING_TRANSLATIONS = {
    torch.ops.detector.nms_scores.default: _nms_scores,
    torch.ops.aten.amax.default: _best_of_each_row,
    torch.ops.aten.topk.default: _top_k,
    torch.ops.aten.floor_divide.default: _divide_indices,
}
