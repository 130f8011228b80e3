"""Write a file in an older opset, and with no attribute that it can do without.

ONNX's own converter has no way down from opset 18 for Split or Resize, and torch's exporter no way below 18 but that.
"""

import copy

import numpy as np
import onnx
from onnx import NodeProto, defs, helper, numpy_helper

from detector.deploy.graph_builder import GraphBuilder
from detector.errors import UserError

OPSET = 18  # of every graph until it is written
LOWEST_OPSET = 11  # Resize and Clip meant something else before this
# For the layouts that go to other converters. Above it, pnnx misreads a sum over one axis, and old OpenCVs a Split.
PORTABLE_OPSET = 12
_SOFTMAX_ON_ONE_AXIS = 13  # before, it took in all the later axes too
_RESIZE_WITH_OPTIONAL_INPUTS = 13


class _TooOldError(Exception):
    """An opset lacks the operator that this names, or the way in which the file uses it."""


def check_opset(opset: int | None) -> None:
    if opset is not None and not LOWEST_OPSET <= opset <= OPSET:
        raise UserError(f"--opset must be from {LOWEST_OPSET} to {OPSET}, not {opset}.")


def in_opset(model: onnx.ModelProto, opset: int, or_later: bool = False) -> onnx.ModelProto:
    """A copy. If it needs a later opset, then `or_later` takes the lowest that will do, or else the error names it."""
    obstacle = None
    for tried in range(opset, OPSET + 1):
        try:
            lowered = _lowered(model, tried)
        except _TooOldError as error:
            obstacle = error
            continue
        if obstacle and not or_later:
            raise UserError(f"--opset {opset} is too old for this file's {obstacle}. The lowest for it is {tried}.")
        return lowered
    raise AssertionError(f"Opset {OPSET} lacks {obstacle}.")


def _lowered(original: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model = copy.deepcopy(original)
    graph = model.graph
    for node in graph.node:
        _drop_needless_attributes(node)
    model.opset_import[0].version = opset
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)  # old readers refuse a newer one
    if opset == OPSET:
        return model

    constants = {tensor.name: tensor for tensor in graph.initializer}
    inferred = onnx.shape_inference.infer_shapes(original).graph
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in inferred.value_info}
    known_nodes = [part for node in graph.node for part in _in_older_operators(node, opset, constants)]
    nodes = []
    for node in known_nodes:
        _inputs_to_attributes(node, opset, constants)
        nodes += _in_older_form(node, opset, constants, ranks)
        old_attributes = defs.get_schema(node.op_type, opset).attributes
        if any(attribute.name not in old_attributes for attribute in node.attribute):
            raise _TooOldError(node.op_type)
    used = {name for node in nodes for name in node.input}
    initializers = [tensor for name, tensor in constants.items() if name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))
    try:
        onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        raise _TooOldError("types") from None
    return model


def _drop_needless_attributes(node: NodeProto) -> None:
    """The newer attributes, where they only state their defaults. TensorRT 10 refuses even `reduction="none"`."""
    schema = defs.get_schema(node.op_type, OPSET)
    old_names = defs.get_schema(node.op_type, LOWEST_OPSET).attributes if defs.has(node.op_type, LOWEST_OPSET) else None
    for attribute in list(node.attribute):
        default = schema.attributes[attribute.name].default_value
        is_default = bool(default.name) and helper.get_attribute_value(attribute) == helper.get_attribute_value(default)
        is_newer = old_names is not None and attribute.name not in old_names
        # `allowzero` matters only for an empty tensor. A per-channel scale needs its `axis`, whatever that is.
        if attribute.name == "allowzero" or (is_newer and is_default and attribute.name != "axis"):
            node.attribute.remove(attribute)


def _in_older_operators(node: NodeProto, opset: int, constants: dict[str, onnx.TensorProto]) -> list[NodeProto]:
    if defs.has(node.op_type, opset):
        return [node]
    op = GraphBuilder(f"{node.output[0]}/")
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    name = node.output[0]
    match node.op_type, *node.input:
        case "HardSwish", x:
            op.Mul(x, op.HardSigmoid(x, alpha=1 / 6), name=name)
        case "Mish", x:
            op.Mul(x, op.Tanh(op.Softplus(x)), name=name)
        case "GreaterOrEqual", x, y:
            op.Not(op.Less(x, y), name=name)
        case "LessOrEqual", x, y:
            op.Not(op.Greater(x, y), name=name)
        # In float16 its squares could overflow.
        case "LayerNormalization", x, scale, bias if (
            _is_float32(constants.get(scale)) and attributes.get("axis", -1) < 0
        ):
            axes = list(range(attributes.get("axis", -1), 0))
            centred = op.Sub(x, op.ReduceMean(x, axes))
            variance = op.ReduceMean(op.Mul(centred, centred), axes)
            deviation = op.Sqrt(op.Add(variance, attributes.get("epsilon", 1e-5)))
            op.Add(op.Mul(op.Div(centred, deviation), scale), bias, name=name)
        case _:
            raise _TooOldError(node.op_type)
    constants |= {tensor.name: tensor for tensor in op.constants}
    return op.nodes


def _is_float32(tensor: onnx.TensorProto | None) -> bool:
    return tensor is not None and tensor.data_type == onnx.TensorProto.FLOAT


def _inputs_to_attributes(node: NodeProto, opset: int, constants: dict[str, onnx.TensorProto]) -> None:
    """Such as `axes` and `split`."""
    formal_inputs = defs.get_schema(node.op_type, OPSET).inputs
    old_attributes = defs.get_schema(node.op_type, opset).attributes
    if len(node.input) == len(formal_inputs) == 2 and formal_inputs[1].name in old_attributes:
        if node.input[1] not in constants:
            raise _TooOldError(node.op_type)
        values = numpy_helper.to_array(constants[node.input.pop()])
        node.attribute.append(helper.make_attribute(formal_inputs[1].name, values.reshape(-1).tolist()))


def _in_older_form(
    node: NodeProto, opset: int, constants: dict[str, onnx.TensorProto], ranks: dict[str, int]
) -> list[NodeProto]:
    """The node, edited, and any that must follow it."""

    def constant(name: str, values: np.ndarray) -> str:
        constants[name] = numpy_helper.from_array(values, name)
        return name

    attributes = {attribute.name: attribute for attribute in node.attribute}
    if node.op_type == "Split" and "num_outputs" in attributes:  # equal parts are the default
        node.attribute.remove(attributes["num_outputs"])
    elif node.op_type == "Resize" and opset < _RESIZE_WITH_OPTIONAL_INPUTS:
        node.input[:] = [name or constant("empty", np.zeros(0, np.float32)) for name in node.input]
    elif node.op_type == "Softmax" and opset < _SOFTMAX_ON_ONE_AXIS:
        rank = ranks.get(node.output[0], 0)
        axis = attributes["axis"].i if "axis" in attributes else -1
        if axis not in (-1, rank - 1):
            raise _TooOldError(node.op_type)
        del node.attribute[:]
        node.attribute.append(helper.make_attribute("axis", rank - 1))
    elif node.op_type == "Shape" and attributes and "start" not in defs.get_schema("Shape", opset).attributes:
        limits = {"start": 0, "end": np.iinfo(np.int64).max} | {name: given.i for name, given in attributes.items()}
        (output,) = node.output
        node.output[0] = f"{output}/whole"
        bounds = [constant(f"{output}/{name}", np.array([limit], np.int64)) for name, limit in limits.items()]
        del node.attribute[:]
        return [node, helper.make_node("Slice", [node.output[0], *bounds], [output], f"{output}/Slice")]
    return [node]
