"""Trace a detector into two ONNX graphs: the body, whose precision may be lowered, and a float32 tail that decodes.

Tracing takes a few seconds, and asks nothing special of a user's own layer. Its weakness, a shape frozen into the
trace, is what the check at other shapes is there to catch.
"""

import copy
import io
import warnings
from collections.abc import Sequence

import onnx
import onnxslim
import torch
from torch import Tensor, nn

from detector.errors import RunError
from detector.inference.onnx_engine import INPUT, OUTPUT
from detector.model.deployed import Deployed
from detector.model.detector import Detector
from detector.model.layers import Fork
from detector.ops.boxes import MAX_DETECTIONS

OPSET = 18
# Tensors inside every file, which the check reads: [batch, 4, cells] and [batch, classes, cells].
BOXES, LOGITS = "boxes", "logits"


class _Halves(nn.Module):
    """A folded `Fork` as two convolutions. A Split would copy, and would end the runtime's blocked layout."""

    def __init__(self, fork: Fork) -> None:
        super().__init__()
        assert fork.conv.bias is not None
        self.halves = nn.ModuleList()
        for weight, bias in zip(fork.conv.weight.chunk(2), fork.conv.bias.chunk(2), strict=True):
            half = copy.deepcopy(fork.conv)
            half.weight, half.bias = nn.Parameter(weight.clone()), nn.Parameter(bias.clone())
            self.halves.append(half)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(nn.functional.silu(half(x)) for half in self.halves)


class _Body(nn.Module):
    def __init__(self, model: Detector) -> None:
        super().__init__()
        self.network = Deployed(model).network
        for name, layer in list(self.network.named_modules()):
            if isinstance(layer, Fork):
                self.network.set_submodule(name, _Halves(layer))

    def forward(self, images: Tensor) -> list[Tensor]:
        distances, logits = self.network.one.maps(self.network.features(images))
        return [*distances, *logits]


class _Tail(nn.Module):
    """Keeps cells on the last axis, as the convolutions leave them, so that only 300 of them are ever transposed."""

    def __init__(self, strides: Sequence[int], classes: int, raw: bool, pad: bool) -> None:
        super().__init__()
        self.strides, self.classes, self.raw, self.pad = strides, classes, raw, pad

    def forward(self, *maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        levels = len(self.strides)
        parts = []
        for distances, stride in zip(maps[:levels], self.strides, strict=True):
            rows, columns = ((torch.arange(side).float() + 0.5) * stride for side in distances.shape[2:])
            x, y = columns[None] + 0 * rows[:, None], rows[:, None] + 0 * columns[None]
            reach = torch.tensor([-1.0, -1.0, 1.0, 1.0]).view(1, 4, 1, 1) * stride
            parts.append((distances * reach + torch.stack([x, y, x, y])[None]).flatten(2))
        boxes, logits = torch.cat(parts, dim=2), torch.cat([x.flatten(2) for x in maps[levels:]], dim=2)
        if self.raw:
            return torch.cat([boxes, logits.sigmoid()], dim=1).transpose(1, 2), boxes, logits
        return self._best(boxes, logits), boxes, logits

    def _best(self, boxes: Tensor, logits: Tensor) -> Tensor:
        tops = logits.amax(1)
        if self.pad:  # a small input has fewer cells than rows; the spare rows get the score 0
            tops = torch.cat([tops, torch.full((tops.shape[0], MAX_DETECTIONS), -1e30)], dim=1)
        cells = tops.topk(MAX_DETECTIONS).indices[:, None]
        real = cells < logits.shape[2]
        cells = cells * real.long() if self.pad else cells
        scores = logits.gather(2, cells.expand(-1, self.classes, -1)).sigmoid()
        scores, pairs = (scores * real.float() if self.pad else scores).flatten(1).topk(MAX_DETECTIONS)
        labels = torch.div(pairs, MAX_DETECTIONS, rounding_mode="trunc")
        chosen = cells.gather(2, (pairs - labels * MAX_DETECTIONS)[:, None])
        rows = [boxes.gather(2, chosen.expand(-1, 4, -1)), scores[:, None], labels[:, None].float()]
        return torch.cat(rows, dim=1).transpose(1, 2)


def trace(model: Detector, size: tuple[int, int], dynamic: bool, raw: bool) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The body and the tail."""
    body, images = _Body(model).eval(), torch.zeros(1, 3, *size)
    with torch.no_grad():
        maps = body(images)
    names = [f"{kind}{stride}" for kind in ("distances", "logits") for stride in model.levels]
    axes = {
        name: {0: "batch", 2: f"rows{s}", 3: f"columns{s}"} for name, s in zip(names, model.levels * 2, strict=True)
    }
    axes[INPUT] = {0: "batch", 2: "height", 3: "width"}
    axes |= {OUTPUT: {0: "batch"} | ({1: "cells"} if raw else {})}
    axes |= {name: {0: "batch", 2: "cells"} for name in (BOXES, LOGITS)}
    cells, classes = sum(x.shape[2] * x.shape[3] for x in maps) // 2, maps[-1].shape[1]
    tail = _Tail(model.levels, classes, raw, pad=dynamic or cells < MAX_DETECTIONS)

    def convert(module: nn.Module, inputs: Sequence[Tensor], ins: list[str], outs: list[str]) -> onnx.ModelProto:
        buffer = io.BytesIO()
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            try:
                torch.onnx.export(
                    module, tuple(inputs), buffer, input_names=ins, output_names=outs, opset_version=OPSET,  # type: ignore[arg-type]
                    dynamic_axes={name: axes[name] for name in ins + outs} if dynamic else None, dynamo=False,
                )  # fmt: skip
            except torch.onnx.OnnxExporterError as error:
                raise RunError(f"This model cannot be exported: {str(error).splitlines()[0]}") from None
        return onnxslim.slim(onnx.load_from_string(buffer.getvalue()))

    return convert(body, [images], [INPUT], names), convert(tail, maps, names, [OUTPUT, BOXES, LOGITS])


def join(body: onnx.ModelProto, tail: onnx.ModelProto, classes: int, raw: bool) -> onnx.ModelProto:
    """One graph with one output."""
    public = {OUTPUT, BOXES, LOGITS, "", *(value.name for value in tail.graph.input)}
    joined = copy.deepcopy(body)
    for node in tail.graph.node:
        own = joined.graph.node.add()
        own.CopyFrom(node)
        own.name = f"decode/{node.name}"
        for names in (own.input, own.output):
            names[:] = [name if name in public else f"decode/{name}" for name in names]
    for tensor in tail.graph.initializer:
        joined.graph.initializer.append(tensor)
        joined.graph.initializer[-1].name = f"decode/{tensor.name}"
    batch, cells = (dim.dim_param or dim.dim_value for dim in tail.graph.output[1].type.tensor_type.shape.dim[::2])
    shape = [batch, cells, 4 + classes] if raw else [batch, MAX_DETECTIONS, 6]
    del joined.graph.output[:]
    joined.graph.output.append(onnx.helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, shape))
    del joined.graph.value_info[:]
    used = {node.domain for node in joined.graph.node}
    imports = [entry for entry in joined.opset_import if entry.domain in used]
    del joined.opset_import[:]
    joined.opset_import.extend(imports)
    return joined
