"""The settings of `export` and `info`."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator

from detector.config.card import CardFlags
from detector.config.settings import (
    MODEL_HELP,
    SIZE_HELP,
    DataFlags,
    Latency,
    Location,
    ModelSettings,
    Settings,
    Size,
    Sources,
)
from detector.runtime import limits

Layout = Literal["detections", "raw", "yolov8", "split"]
ALL_CLASSES = ""  # in place of a class's name, in a parsed `conf`
Threads = Annotated[int | None, Field(gt=0, le=limits.THREADS)]
_THREADS = "CPU threads to measure the latency on (default: one for each core)"


def _by_class(value: object) -> dict[str, float]:
    """From a number, from a mapping, or from items such as `0.4` and `helmet=0.6`. A name may itself hold `=`."""
    if isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        items = value if isinstance(value, list | tuple) else [value]
        pairs = [str(item).rpartition("=")[::2] for item in items]
    thresholds = {name: _as_score(score) for name, score in pairs}
    if len(thresholds) < len(pairs):
        raise ValueError("a class has two thresholds")
    return thresholds


def _as_score(value: object) -> float:
    try:
        score = float(str(value))
    except ValueError:
        score = math.nan
    if not 0 <= score <= 1:
        raise ValueError("give a score from 0 to 1, such as 0.4, or NAME=SCORE for one class")
    return score


# Always a mapping once parsed.
Conf = Annotated[Mapping[str, float] | Sequence[str | float] | float, BeforeValidator(_by_class)]


class ExportSettings(CardFlags, DataFlags, Settings):
    """Write an ONNX file, and check it against the model."""

    weights: Location = Field(description="the model to export: our .safetensors, an Ultralytics .pt or a YOLOX .pth")
    out: Location | None = Field(default=None, description="the .onnx file to write (default: beside the weights)")
    imgsz: Size = Field(default=None, description=SIZE_HELP)
    dynamic: bool = Field(default=False, description="let the file take any batch size, height and width")
    precision: Literal["fp32", "fp16", "int8"] = Field(
        default="fp32", description="the file's precision: fp32, fp16, or int8, which needs --data"
    )
    data: Sources | None = Field(
        default=None, description="labelled data to score the file on, choose its thresholds on, and calibrate int8 on"
    )
    conf: Conf | None = Field(
        default=None,
        description="the confidence thresholds to store: one for all classes, or some such as helmet=0.6 "
        "(default: the weights' own, or those with the best F1 on --data)",
    )
    recall: float | None = Field(
        default=None, gt=0, le=1, description="store the thresholds at which each class has this recall on --data"
    )
    min_precision: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="store the thresholds with the most recall at which each class has this precision on --data",
    )
    raw: bool = Field(default=False, description="the same as --layout raw")
    layout: Layout = Field(
        default="detections",
        validate_default=True,
        description="the file's outputs: detections, which are final; yolov8, for clients of YOLOv8; "
        "split, with boxes and scores apart, for NPUs; or raw, with a row for every anchor",
    )
    opset: int | None = Field(
        default=None, gt=0, description="the ONNX opset; a lower one suits older converters (default: 18)"
    )
    budget: Latency | None = Field(
        default=None,
        description="choose the input size with the best mAP on --data whose file takes at most this long here, "
        "such as 15ms",
    )
    threads: Threads = Field(default=None, description=_THREADS)
    uint8: bool = Field(
        default=False, description="take uint8 input of [batch, height, width, 3], and scale it inside the file"
    )
    symmetric: bool = Field(
        default=False, description="give an int8 file signed, symmetric activations, as TensorRT requires"
    )

    @property
    def given_conf(self) -> Mapping[str, float]:
        return self.conf if isinstance(self.conf, Mapping) else {}

    @field_validator("layout")
    @classmethod
    def _raw_names_a_layout(cls, layout: Layout, info: ValidationInfo) -> Layout:
        if not info.data.get("raw"):
            return layout
        if layout not in ("detections", "raw"):
            raise ValueError("--raw is a layout too, so leave one out")
        return "raw"


class InfoSettings(ModelSettings):
    """Show a model's nodes, attention and cost, or what an ONNX file holds."""

    model: Location | None = Field(default=None, description=f"{MODEL_HELP} (default: that of --weights, or `default`)")
    weights: Location | None = Field(
        default=None, description="our .safetensors or .onnx, an Ultralytics .pt or a YOLOX .pth to describe"
    )
    imgsz: Size = Field(
        default=None,
        description="input size in pixels: one side, or a height and a width (default: the weights' own, or 640)",
    )
    latency: bool = Field(default=True, description="time each node in ONNX Runtime, which takes some seconds")
    threads: Threads = Field(default=None, description=_THREADS)
