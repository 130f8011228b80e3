"""Complete a traced body: the outputs of each layout, in float32, and the form of the input."""

import copy
from typing import Any

import onnx
from onnx import TensorProto, helper

from detector.config.card import Postprocess
from detector.config.export_settings import Layout
from detector.deploy.blocked_layout import pool_gated_maps
from detector.deploy.decoding import BOXES, LOGITS, Maps, add_decoding
from detector.deploy.graph_builder import GraphBuilder
from detector.deploy.opsets import OPSET
from detector.deploy.selection import add_selection
from detector.inference.onnx_engine import INPUT
from detector.inference.onnx_layouts import OUTPUT, SPLIT_BOXES, SPLIT_SCORES

Shapes = dict[str, list[Any]]  # of each output, after its batch


def with_outputs(body: onnx.ModelProto, maps: Maps, postprocess: Postprocess, layout: Layout) -> onnx.ModelProto:
    """A copy that ends in the layout's outputs, and then any next states."""
    op = GraphBuilder("decode/")
    add_decoding(op, maps, clip=layout == "split")
    shapes = _LAYOUTS[layout](op, maps, postprocess)

    model = copy.deepcopy(body)
    graph = model.graph
    if layout == "detections":  # the others are for other runtimes
        pool_gated_maps(graph)
    graph.node.extend(op.nodes)
    graph.initializer.extend(op.constants)
    del graph.output[:]
    batch = 1 if maps.size else "batch"
    for name, shape in shapes.items():
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [batch, *shape]))
    for state in graph.input:
        if state.name.startswith("state"):
            graph.output.add(name=f"next_{state.name}").type.CopyFrom(state.type)

    del graph.value_info[:]
    del model.opset_import[:]  # the quantiser lists domains that it does not use
    model.opset_import.add(domain="", version=OPSET)
    return model


def _detections(op: GraphBuilder, maps: Maps, postprocess: Postprocess) -> Shapes:
    add_selection(op, maps, postprocess, name=OUTPUT)
    return {OUTPUT: [postprocess.max_det, 6]}


def _raw(op: GraphBuilder, maps: Maps, _: Postprocess) -> Shapes:
    op.Transpose(op.Concat(BOXES, op.Sigmoid(LOGITS), axis=1), perm=[0, 2, 1], name=OUTPUT)
    return {OUTPUT: [_anchors(maps), 4 + maps.classes]}


def _yolov8(op: GraphBuilder, maps: Maps, _: Postprocess) -> Shapes:
    top_left, bottom_right = op.Split(BOXES, [2, 2], axis=1, outputs=2)
    centres = op.Mul(op.Add(top_left, bottom_right), 0.5)
    op.Concat(centres, op.Sub(bottom_right, top_left), op.Sigmoid(LOGITS), axis=1, name=OUTPUT)
    return {OUTPUT: [4 + maps.classes, _anchors(maps)]}


def _split(op: GraphBuilder, maps: Maps, _: Postprocess) -> Shapes:
    op.Identity(BOXES, name=SPLIT_BOXES)
    op.Sigmoid(LOGITS, name=SPLIT_SCORES)
    return {SPLIT_BOXES: [4, _anchors(maps)], SPLIT_SCORES: [maps.classes, _anchors(maps)]}


def _anchors(maps: Maps) -> int | str:
    return maps.anchor_count or "anchors"


_LAYOUTS = {"detections": _detections, "raw": _raw, "yolov8": _yolov8, "split": _split}


def take_uint8(model: onnx.ModelProto) -> None:
    """Make the input uint8 [batch, height, width, 3], as decoders give it: a quarter of the bytes."""
    op = GraphBuilder("input/")
    scaled = op.Div(op.Transpose(op.as_float(INPUT), perm=[0, 3, 1, 2]), 255.0)  # TensorRT can only cast uint8
    graph = model.graph
    for node in graph.node:
        node.input[:] = [scaled if name == INPUT else name for name in node.input]
    graph.initializer.extend(op.constants)
    for position, node in enumerate(op.nodes):
        graph.node.insert(position, node)

    image_type = graph.input[0].type.tensor_type
    image_type.elem_type = TensorProto.UINT8
    del image_type.shape.dim[1]
    image_type.shape.dim.add(dim_value=3)
