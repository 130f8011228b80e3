"""ONNX forms for the operators that torch translates poorly, or not at all."""

from collections.abc import Sequence
from typing import Any

import onnx
import onnxscript
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from detector.postprocess.nms import nms_scores

op: Any = onnxscript.opset18


@torch.library.custom_op("detector::nms_scores", mutates_args=())
def nms_operator(boxes: torch.Tensor, scores: torch.Tensor, iou: float, max_det: int) -> torch.Tensor:
    return nms_scores(boxes, scores, iou, max_det)


nms_operator.register_fake(lambda boxes, scores, iou, max_det: torch.empty_like(scores))


def _nms_scores(boxes: Any, scores: Any, iou: float, max_det: int) -> Any:
    limit, threshold = op.Constant(value_ints=[max_det]), op.Constant(value_floats=[iou])
    one_class = op.Unsqueeze(scores, op.Constant(value_ints=[1]))
    selected = op.NonMaxSuppression(boxes, one_class, limit, threshold)  # rows of image, class and box
    places = op.Gather(selected, op.Constant(value_ints=[0, 2]), axis=1)
    zeros = op.ConstantOfShape(op.Shape(scores), value=onnx.helper.make_tensor("", onnx.TensorProto.FLOAT, [1], [0]))
    return op.ScatterND(zeros, places, op.GatherND(scores, places))


def _mean(x: Any, dim: Sequence[int], keepdim: bool = False, dtype: int = -1) -> Any:
    """Runtimes have blocked and integer kernels for a global pool, and none for the ReduceMean that torch writes."""
    if keepdim and len(x.shape) == 4 and {axis % 4 for axis in dim} == {2, 3}:
        return op.GlobalAveragePool(x)
    return op.ReduceMean(x, op.Constant(value_ints=dim), keepdims=keepdim)


def strip_pools_as_means(module: torch.fx.GraphModule) -> None:
    """torch translates a pool to rows or columns, as in coordinate attention, with its kernel's size frozen."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.adaptive_avg_pool2d.default):
        before, after = node.args[0].meta["val"].shape, node.meta["val"].shape
        axes = [axis for axis in (-2, -1) if not statically_known_true(before[axis] == after[axis])]
        if axes and all(statically_known_true(after[axis] == 1) for axis in axes):
            node.target, node.args = torch.ops.aten.mean.dim, (node.args[0], axes, True)
    module.recompile()


TRANSLATIONS = {torch.ops.detector.nms_scores.default: _nms_scores, torch.ops.aten.mean.dim: _mean}
