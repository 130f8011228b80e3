"""Export a detector as two ONNX graphs: the body, whose precision may be lowered, and a float32 tail that decodes."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import onnx
import onnxslim
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim

from detector.config.card import Postprocess
from detector.deploy.operators import TRANSLATIONS, nms_operator, strip_pools_as_means
from detector.errors import RunError
from detector.inference.onnx_engine import INPUT, OUTPUT, open_session
from detector.inference.onnx_reshaping import map_names
from detector.model.detector import Detector
from detector.model.memory import Stream
from detector.postprocess.candidates import candidate_count, votes
from detector.postprocess.tensors import after_voting, all_anchors, boxes_and_logits, select
from detector.runtime.console import quiet

OPSET = 18
# Tensors inside every file, which the check reads: [batch, 4, anchors] and [batch, classes, anchors].
BOXES, LOGITS = "boxes", "logits"
VOTING = ["kept", "voters"]  # and in a file with box voting, what that starts from: [batch, rows, 6] each


class _Tail(nn.Module):
    def __init__(self, levels: Sequence[int], postprocess: Postprocess, raw: bool, pad: bool) -> None:
        super().__init__()
        self.levels, self.postprocess, self.raw, self.pad = levels, postprocess, raw, pad

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, ...]:
        boxes, logits = boxes_and_logits(maps, self.levels)
        if self.raw:
            return all_anchors(boxes, logits), boxes, logits
        kept, voters = select(boxes, logits, self.postprocess, self.pad, nms_operator)
        if votes(self.postprocess):
            return after_voting(kept, voters, self.postprocess.iou), boxes, logits, kept, voters
        return kept, boxes, logits


def inner_names(postprocess: Postprocess, raw: bool) -> list[str]:
    return [BOXES, LOGITS, *(VOTING if votes(postprocess) and not raw else [])]


class _Body(nn.Module):
    def __init__(self, deployed: Detector) -> None:
        super().__init__()
        self.deployed = deployed

    def forward(self, images: Tensor, states: list[Tensor]) -> list[Tensor]:
        memory = Stream(states or None)
        return [*self.deployed(images, memory), *memory.next_states]


def trace(
    model: Detector, size: tuple[int, int], postprocess: Postprocess, dynamic: bool, raw: bool
) -> tuple[onnx.ModelProto, onnx.ModelProto]:
    """The body and the tail."""
    body, stride = model.deployed(postprocess.nms), model.stride
    images = _example(stride, size, dynamic)
    names = map_names(model.levels)
    outputs = _Body(body)(images, [])
    maps, states = outputs[: len(names)], [state.contiguous() for state in outputs[len(names) :]]
    state_names = [f"state{number}" for number in range(len(states))]
    anchors = sum(x[0, 0].numel() for x in maps) // 2
    tail = _Tail(model.levels, postprocess, raw, pad=dynamic or anchors < candidate_count(postprocess))
    rows, columns = Dim("rows"), Dim("columns")

    def free(step: int, first: int = 2) -> dict[int, Any] | None:
        return {0: Dim("batch"), first: step * rows, first + 1: step * columns} if dynamic else None

    try:
        free_shapes = [free(stride), [free(state.shape[3] // 7, 3) for state in states]]
        next_names = [f"next_{name}" for name in state_names]
        graph = _convert(_Body(body), (images, states), free_shapes, [INPUT, *state_names], names + next_names)
    except Exception as error:  # torch.export and the translation to ONNX raise many unrelated types
        culprit = find_culprit(model, size, dynamic) or "This model"
        reason = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise RunError(f"{culprit} cannot be exported{' with --dynamic' * dynamic}: {reason}") from None
    for value, example in zip(graph.graph.input, (images, *states), strict=True) if dynamic else ():
        axes, share = value.type.tensor_type.shape.dim, images.shape[-1] // example.shape[-1]
        for axis, name in {0: "batch", -2: f"height/{share}", -1: f"width/{share}"}.items():
            axes[axis].dim_param = name.removesuffix("/1")
    shapes = [[free(stride // level) for level in model.levels * 2]]
    return graph, _convert(tail, (maps,), shapes, names, [OUTPUT, *inner_names(postprocess, raw)])


def _convert(module: nn.Module, inputs: Any, shapes: Any, ins: list[str], outs: list[str]) -> onnx.ModelProto:
    options: dict[str, Any] = {"opset_version": OPSET, "custom_translation_table": TRANSLATIONS}
    with quiet():
        # Exported here, as torch.onnx would answer a failure by trying slower ways that may freeze a shape.
        program = torch.export.export(
            module, inputs, dynamic_shapes=shapes, prefer_deferred_runtime_asserts_over_guards=True
        )
        strip_pools_as_means(program.graph_module)
        result: Any = torch.onnx.export(program, input_names=ins, output_names=outs, verbose=False, **options)
    ClearMetadataAndDocStringPass()(result.model)  # stack traces, with this machine's paths
    return onnxslim.slim(result.model_proto)


def find_culprit(model: Detector, size: tuple[int, int], dynamic: bool) -> str | None:
    """Export each attention layer alone, as that is where a user's own code is."""
    body = model.deployed(nms=True)
    seen: dict[str, tuple[nn.Module, Any]] = {}
    with ExitStack() as hooks:
        for name, node in body.named_nodes.items():
            for slot in node.slots:
                where = f"The attention '{slot.kind}' on '{name}'"
                hooks.enter_context(
                    slot.layer.register_forward_pre_hook(lambda *call, at=where: seen.update({at: call}))
                )
        body(_example(model.stride, size, dynamic))
    for where, (layer, inputs) in seen.items():
        try:
            shapes = [dict.fromkeys((0, 2, 3), Dim.DYNAMIC)] * 2 if dynamic else None
            graph = _convert(layer, tuple(x.clone() for x in inputs[:2]), shapes, ["x", "source"], [])
            if dynamic:  # the translation to ONNX can freeze a size without a word
                _compare(graph, layer, *(torch.rand_like(x.repeat(1, 1, 2, 3)) for x in inputs[:2]))
        except Exception:
            return where
    return None


def _compare(graph: onnx.ModelProto, layer: nn.Module, x: Tensor, source: Tensor) -> None:
    session, feed = open_session(graph.SerializeToString()), {"x": x.numpy(), "source": source.numpy()}
    (found,) = session.run(None, {own.name: feed[own.name] for own in session.get_inputs()})
    torch.testing.assert_close(torch.from_numpy(found), layer(x, source), atol=1e-3, rtol=1e-3)


def _example(stride: int, size: tuple[int, int], dynamic: bool) -> Tensor:
    """torch.export takes a size of 1 for a constant, and two equal sizes for one."""
    return torch.zeros(2, 3, 7 * stride, 11 * stride) if dynamic else torch.zeros(1, 3, *size)


def join(body: onnx.ModelProto, tail: onnx.ModelProto, classes: int, raw: bool, max_det: int) -> onnx.ModelProto:
    """One graph, whose first output is the detections."""
    # Nodes and inner tensors of both graphs are numbered from 0, so the tail's need a prefix.
    del tail.graph.value_info[:]  # `add_prefix` would rename the inputs and outputs that it lists
    tail = onnx.compose.add_prefix(tail, "decode/", rename_inputs=False, rename_outputs=False)
    joined = onnx.compose.merge_models(body, tail, [(value.name, value.name) for value in tail.graph.input])
    batch, anchors = (dim.dim_value for dim in tail.graph.output[1].type.tensor_type.shape.dim[::2])
    batch, anchors = batch or "batch", anchors or "cells"  # the axes' released names
    shape = [batch, anchors, 4 + classes] if raw else [batch, max_det, 6]
    del joined.graph.output[:]
    joined.graph.output.append(onnx.helper.make_tensor_value_info(OUTPUT, onnx.TensorProto.FLOAT, shape))
    for state in body.graph.input[1:]:
        joined.graph.output.add(name=f"next_{state.name}").type.CopyFrom(state.type)
    del joined.graph.value_info[:]
    del joined.opset_import[:]  # the quantiser lists domains that it does not use
    joined.opset_import.add(domain="", version=OPSET)
    return joined


def take_uint8(model: onnx.ModelProto) -> None:
    """Make the input uint8 [batch, height, width, 3], as decoders give it: a quarter of the bytes."""
    graph, image = model.graph, model.graph.input[0].type.tensor_type
    for node in graph.node:
        node.input[:] = ["input/scaled" if name == INPUT else name for name in node.input]
    graph.initializer.append(onnx.helper.make_tensor("input/255", onnx.TensorProto.FLOAT, [], [255]))
    steps = [
        onnx.helper.make_node("Transpose", [INPUT], ["input/planes"], perm=[0, 3, 1, 2]),
        onnx.helper.make_node("Cast", ["input/planes"], ["input/floats"], to=onnx.TensorProto.FLOAT),
        onnx.helper.make_node("Div", ["input/floats", "input/255"], ["input/scaled"]),
    ]
    for position, node in enumerate(steps):
        graph.node.insert(position, node)
    image.elem_type = onnx.TensorProto.UINT8
    del image.shape.dim[1]
    image.shape.dim.add(dim_value=3)
