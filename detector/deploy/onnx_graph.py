"""Trace a detector's body, which runs from the images to the head's maps, as an ONNX graph."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import onnx
import onnxscript.optimizer
import onnxslim
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.export import Dim

from detector.deploy.decoding import Maps
from detector.deploy.operators import TRANSLATIONS, strip_pools_as_means
from detector.deploy.opsets import OPSET
from detector.errors import RunError, first_line
from detector.inference.onnx_engine import INPUT, open_session
from detector.inference.onnx_network import map_names
from detector.model.detector import Detector
from detector.model.memory import Stream
from detector.runtime.console import quiet
from detector.runtime.garbage import collector_paused

# What a dynamic file is traced at. torch.export takes a size of 1 for a constant, and two equal sizes for one.
_EXAMPLE_BATCH = 2
_EXAMPLE_ROWS = 7  # at the last stride
_EXAMPLE_COLUMNS = 11


class Body(nn.Module):
    """From the images and any states of a frame memory to the maps and the next states."""

    def __init__(self, deployed: Detector) -> None:
        super().__init__()
        self.deployed = deployed

    def forward(self, images: Tensor, states: list[Tensor]) -> list[Tensor]:
        memory = Stream(states or None)
        return [*self.deployed(images, memory), *memory.next_states]


def trace_body(model: Detector, size: tuple[int, int], nms: bool, dynamic: bool) -> tuple[onnx.ModelProto, Maps]:
    body = Body(model.deployed(nms))
    images = _example(model.stride, size, dynamic)
    names = map_names(model.levels)
    outputs = body(images, [])
    maps = Maps(
        levels=model.levels,
        classes=outputs[len(model.levels)].shape[1],
        bins=outputs[0].shape[1] // 4,
        size=None if dynamic else size,
    )
    states = [state.contiguous() for state in outputs[len(names) :]]
    state_names = [f"state{number}" for number in range(len(states))]
    try:
        translated = translate(
            body,
            (images, states),
            free_shapes=[*_free_shapes([images]), _free_shapes(states)] if dynamic else None,
            input_names=[INPUT, *state_names],
            output_names=names + [f"next_{name}" for name in state_names],
        )
        graph = slimmed(translated)
    except Exception as error:  # torch.export and the translation to ONNX raise many unrelated types
        culprit = find_culprit(model, size, dynamic) or "This model"
        reason = first_line(error.__cause__ or error)
        raise RunError(f"{culprit} cannot be exported{' with --dynamic' if dynamic else ''}: {reason}") from None
    if dynamic:
        _name_free_axes(graph, [images, *states])
    return graph, maps


def _example(stride: int, size: tuple[int, int], dynamic: bool) -> Tensor:
    if dynamic:
        return torch.zeros(_EXAMPLE_BATCH, 3, _EXAMPLE_ROWS * stride, _EXAMPLE_COLUMNS * stride)
    return torch.zeros(1, 3, *size)


def _free_shapes(examples: Sequence[Tensor]) -> list[dict[int, Any]]:
    """Each tensor's batch is free, and its last two axes are fixed multiples of the free rows and columns."""
    shapes = []
    for example in examples:
        multiple = example.shape[-2] // _EXAMPLE_ROWS
        height_axis = example.ndim - 2
        shapes.append(
            {0: Dim("batch"), height_axis: multiple * Dim("rows"), height_axis + 1: multiple * Dim("columns")}
        )
    return shapes


def _name_free_axes(graph: onnx.ModelProto, examples: Sequence[Tensor]) -> None:
    """A client makes a frame memory's first state from names such as `height/32`. The images come first."""
    for value, example in zip(graph.graph.input, examples, strict=True):
        stride = examples[0].shape[-1] // example.shape[-1]
        divided = f"/{stride}" if stride > 1 else ""
        axes = value.type.tensor_type.shape.dim
        axes[0].dim_param = "batch"
        axes[-2].dim_param = f"height{divided}"
        axes[-1].dim_param = f"width{divided}"


def translate(module: nn.Module, inputs: Any, free_shapes: Any, input_names: list[str], output_names: list[str]) -> Any:
    """The `torch.onnx.ONNXProgram`, whose nodes still say which module each came from."""
    with quiet(), collector_paused():
        # Exported here, as torch.onnx would answer a failure by trying slower ways that may freeze a shape.
        program = torch.export.export(
            module, inputs, dynamic_shapes=free_shapes, prefer_deferred_runtime_asserts_over_guards=True
        )
        strip_pools_as_means(program.graph_module)
        return torch.onnx.export(
            program,
            input_names=input_names,
            output_names=output_names,
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,  # `slimmed` does as well in less time
            verbose=False,
        )


def slimmed(translated: Any) -> onnx.ModelProto:
    onnxscript.optimizer.fold_constants(translated.model, onnx_shape_inference=True)  # onnxslim leaves sequences
    ClearMetadataAndDocStringPass()(translated.model)  # stack traces, with this machine's paths
    return onnxslim.slim(translated.model_proto)


def find_culprit(model: Detector, size: tuple[int, int], dynamic: bool) -> str | None:
    """Export each attention layer alone, as that is where a user's own code is."""
    for description, (layer, x, source) in _attention_calls(model, size, dynamic).items():
        free_shapes = [dict.fromkeys((0, 2, 3), Dim.DYNAMIC)] * 2 if dynamic else None
        try:
            graph = slimmed(translate(layer, (x.clone(), source.clone()), free_shapes, ["x", "source"], []))
            if dynamic:  # the translation to ONNX can freeze a size without a word
                _compare_at_another_size(graph, layer, x, source)
        except Exception:
            return description
    return None


def _attention_calls(model: Detector, size: tuple[int, int], dynamic: bool) -> dict[str, tuple[Any, ...]]:
    """Each attention layer with its two inputs, by a description for the user."""
    calls = {}

    def record(description: str, layer: nn.Module, inputs: tuple[Any, ...]) -> None:
        calls[description] = (layer, *inputs[:2])

    body = model.deployed(nms=True)
    with ExitStack() as hooks:
        for name, node in body.named_nodes.items():
            for slot in node.slots:
                hook = partial(record, f"The attention '{slot.kind}' on '{name}'")
                hooks.enter_context(slot.layer.register_forward_pre_hook(hook))
        body(_example(model.stride, size, dynamic))
    return calls


def _compare_at_another_size(graph: onnx.ModelProto, layer: nn.Module, x: Tensor, source: Tensor) -> None:
    inputs = {"x": torch.rand_like(x.repeat(1, 1, 2, 3)), "source": torch.rand_like(source.repeat(1, 1, 2, 3))}
    session = open_session(graph.SerializeToString())
    feed = {value.name: inputs[value.name].numpy() for value in session.get_inputs()}  # `source` may be unused
    (output,) = session.run(None, feed)
    torch.testing.assert_close(torch.from_numpy(output), layer(*inputs.values()), atol=1e-3, rtol=1e-3)
