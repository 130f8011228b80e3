"""The body in float16."""

import copy

import onnx
from onnxruntime.transformers.float16 import DEFAULT_OP_BLOCK_LIST, convert_float_to_float16
from onnxruntime.transformers.onnx_model import OnnxModel

from detector.runtime.console import quiet


def to_half(body: onnx.ModelProto) -> onnx.ModelProto:
    """The inputs and outputs stay float32."""
    blocked = [kind for kind in DEFAULT_OP_BLOCK_LIST if kind != "Resize"]
    with quiet():  # it warns of each weight that is too small for float16
        converted = convert_float_to_float16(
            copy.deepcopy(body), keep_io_types=True, op_block_list=blocked, max_finite_val=65504
        )
    half = OnnxModel(converted)
    half.topological_sort(is_deterministic=True)
    return half.model
