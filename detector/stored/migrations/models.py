"""Upgrades of weights, resume state and the metadata of ONNX files. A file's tensors are under the key `tensors`."""

import re

from detector.stored.versions import Format, Header, unchanged

_OLD_VOTERS = 500
# What a file means where it does not say.
_OLD_PREPROCESS = {"rect": False, "reduce_jpeg": False, "tile": 0, "pixel_range": None}
_OLD_POSTPROCESS = {"nms": False, "iou": 0.7, "agnostic": False, "max_det": 300, "multi_label": True, "voters": 0}


def _as_card(header: Header) -> Header:
    """`framing`, `pixel_levels` and `decoding` became the card's `preprocess` and `postprocess`."""
    header = dict(header)
    preprocess = dict(header.pop("framing", {}))
    if "tile" in preprocess:
        preprocess["tile"] = preprocess["tile"] or 0
    if "pixel_levels" in header:
        preprocess["pixel_range"] = header.pop("pixel_levels")
    postprocess = dict(header.pop("decoding", {}))
    if "voting" in postprocess:
        postprocess["voters"] = _OLD_VOTERS if postprocess.pop("voting") else 0
    return header | {"preprocess": preprocess, "postprocess": postprocess}


def _with_every_option(header: Header) -> Header:
    preprocess = _OLD_PREPROCESS | header["preprocess"]
    postprocess = _OLD_POSTPROCESS | header["postprocess"]
    return header | {"preprocess": preprocess, "postprocess": postprocess}


def _branch_renamed(name: str) -> str:
    """The head's branches were stored as `many` and `one`."""
    return re.sub(r"(^|/)(many|one)\.", r"\1head.one2\2.", name)


def _with_branches_renamed(named: dict[str, object]) -> dict[str, object]:
    return {_branch_renamed(name): value for name, value in named.items()}


def _weights_2_to_3(header: Header) -> Header:
    side = header["imgsz"]
    header = _as_card(header)
    stated = header["preprocess"] | header["postprocess"]
    return _with_every_option(header) | {
        "imgsz": [side, side],
        "assumed": [name for name in _OLD_PREPROCESS | _OLD_POSTPROCESS if name not in stated],
        "tensors": _with_branches_renamed(header["tensors"]),
    }


def _onnx_1_to_2(header: Header) -> Header:
    return _with_every_option(_as_card(header))


def _onnx_2_to_3(header: Header) -> Header:
    return header | {"layout": "raw" if header.get("raw") else "detections"}


def _resume_1_to_2(header: Header) -> Header:
    return {
        "tensors": _with_branches_renamed(header["tensors"]),
        "history": header["history"],
        "lr_scales": _with_branches_renamed(header["shares"]),
        "frozen": [_branch_renamed(name) for name in header["frozen"]],
    }


WEIGHTS = Format([unchanged, _weights_2_to_3, unchanged])
RESUME = Format([_resume_1_to_2])
ONNX = Format([_onnx_1_to_2, _onnx_2_to_3])
