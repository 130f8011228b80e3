"""What TensorRT and RKNN take, from reading their makers' files. Neither runtime is run.

TensorRT: onnxOpImporters.cpp and onnxOpCheckers.cpp of onnx/onnx-tensorrt at 0137504, and its issue 957 for ScatterND.
RKNN: doc/RKNNToolKit2_OP_Support-2.3.0.md of airockchip/rknn-toolkit2.
"""

import onnx
from onnx import TensorProto, helper, numpy_helper

_PLAIN = """Add And Div Equal Erf Exp Expand Floor GatherND GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual
    HardSwish Identity Less LessOrEqual MatMul Max Min Mish Mul Neg NonMaxSuppression Not Or Pad Pow Range Reciprocal
    Relu Reshape ScatterND Sigmoid Slice Softplus Sqrt Sub Tanh Tile Where Clip"""
_WINDOW = {"auto_pad", "dilations", "kernel_shape", "pads", "strides"}
# Only the operators and attributes that our files use. Read the parser before you add one.
TENSORRT = {kind: set() for kind in _PLAIN.split()} | {
    **{kind: {"axis"} for kind in ("Concat", "Flatten", "Gather", "GatherElements", "Softmax", "TopK")},
    **{kind: {"axes", "keepdims"} for kind in ("ReduceMax", "ReduceMean", "ReduceSum")},
    **{kind: {"axes"} for kind in ("Squeeze", "Unsqueeze")},
    "ArgMax": {"axis", "keepdims"},
    "Cast": {"to"},
    "Conv": {"group", *_WINDOW},
    "Elu": {"alpha"},
    "Gemm": {"alpha", "beta", "transA", "transB"},
    "GridSample": {"align_corners", "mode", "padding_mode"},
    "HardSigmoid": {"alpha"},
    "LayerNormalization": {"axis", "epsilon", "stash_type"},
    "MaxPool": {"ceil_mode", "storage_order", *_WINDOW},
    "Resize": {"coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "mode"}
    | {"nearest_mode"},
    "ScatterElements": {"axis"},
    "Shape": {"start", "end"},
    "Split": {"axis", "num_outputs", "split"},
    "Transpose": {"perm"},
}
_RESIZE_COORDINATES = (b"align_corners", b"asymmetric", b"half_pixel", b"pytorch_half_pixel")
_CONSTANT_SECOND_INPUT = ("ReduceMax", "ReduceMean", "ReduceSum", "Squeeze", "Unsqueeze", "TopK")

_RKNN = """Add And ArgMax ArgMin AveragePool BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv
    ConvTranspose Cos DepthToSpace DequantizeLinear Div Dropout Elu Equal Erf Exp Expand Flatten Floor Gather
    GatherElements Gemm GlobalAveragePool GlobalMaxPool Greater GreaterOrEqual HardSigmoid HardSwish Identity
    InstanceNormalization LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min Mish Mod
    Mul Pad Pow PRelu QuantizeLinear ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize ScatterND Shape
    Sigmoid Sin Size Slice Softmax Softplus SpaceToDepth Split Sqrt Squeeze Sub Tanh Tile Transpose Unsqueeze Where"""


def refused_by_rknn(model):
    return {node.op_type for node in model.graph.node} - set(_RKNN.split())


def refused_by_tensorrt(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    bytes_ = {value.name for value in (*graph.input, *graph.value_info) if _is_uint8(value)}
    refused = set()
    for node in graph.node:
        kind = node.op_type
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        rules = {
            "is unknown": kind not in TENSORRT,
            f"has one of {sorted(attributes)}": not attributes.keys() <= TENSORRT.get(kind, attributes.keys()),
            "reads uint8": kind != "Cast" and bytes_.intersection(node.input),
            "needs a constant": kind in _CONSTANT_SECOND_INPUT and not constants.keys() >= set(node.input[1:2]),
            "is dilated": kind == "MaxPool" and set(attributes.get("dilations", [1])) != {1},
            "is sized twice": kind == "Split" and len(node.input) > 1 and "num_outputs" in attributes,
            "places pixels otherwise": attributes.get("coordinate_transformation_mode", b"half_pixel")
            not in _RESIZE_COORDINATES,
            "takes too many": kind == "TopK" and numpy_helper.to_array(constants[node.input[1]]).item() > 3840,
        }
        refused |= {f"{kind} {rule}" for rule, is_broken in rules.items() if is_broken}
    return refused


def _is_uint8(value):
    return value.type.tensor_type.elem_type == TensorProto.UINT8
