"""Every command's settings, declared once for flags, config files and Python keywords."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt

from detector.config.schema import S, Schema, parse
from detector.config.yaml_files import read_yaml
from detector.errors import UserError
from detector.runtime.files import find_config


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _sides(value: object) -> object:
    if value is None:
        return None
    sides = value.replace("x", ",").split(",") if isinstance(value, str) else _listed(value)
    if not isinstance(sides, list | tuple) or len(sides) not in (1, 2) or isinstance(sides[0], bool):
        raise ValueError("give one side, or a height and a width")
    return _sides(sides[0]) if len(sides) == 1 and sides[0] != value else (sides[0], sides[-1])


def _changes(value: object) -> object:
    if isinstance(value, str | list | tuple):
        pairs = [str(item).partition("=") for item in ([value] if isinstance(value, str) else value)]
        if not all(node and kind for node, _, kind in pairs):
            raise ValueError("write NODE=TYPE, such as p4=window or p3=none")
        if len({node for node, _, _ in pairs}) < len(pairs):
            raise ValueError("a node is named twice")
        return {node: kind for node, _, kind in pairs}
    return value


Location = str | Path
Fraction = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(gt=0, le=16384)]
Size = Annotated[tuple[Side, Side] | int | None, BeforeValidator(_sides)]  # always (height, width) once parsed
Locations = Annotated[Sequence[Location] | Location, BeforeValidator(_listed)]  # always a list once parsed
Names = Annotated[Sequence[str], BeforeValidator(_listed)]
AttentionChanges = Annotated[Mapping[str, Any] | Sequence[str], BeforeValidator(_changes)]

_DATA = "a data set's folder, a data YAML, one annotation file, or `demo`"
_DEVICE = "auto, cpu, mps, cuda, or a GPU's number"
_SIZE = "one side, or a height and a width (default: the size stored with the weights)"


class Settings(Schema):
    plugin: Locations = Field(default=(), description="Python files that register your own kinds of attention")


class ModelSettings(Settings):
    model: Location | None = Field(default=None, description="a model YAML or a shipped name (default: default)")
    scale: str | None = Field(default=None, description="n, s, m, l or x (default: the weights' own, or n)")
    attention: AttentionChanges = Field(default={}, description="changes such as p4=window or p3=none")
    weights: Location | None = Field(default=None, description="our .safetensors or a YOLO26 .pt")


class InfoSettings(ModelSettings):
    imgsz: Size = Field(default=None, description="one side, or a height and a width (default: the weights', or 640)")


class RecipeSettings(Settings):
    """What `train` and `ablate` share. None stands for a value that is fitted to the run."""

    data: Location | None = Field(default=None, description=_DATA)
    config: Location | None = Field(default=None, description="a YAML file of these settings; flags win over it")
    epochs: PositiveInt = Field(default=100, description="passes over the training images")
    imgsz: Side | None = Field(default=None, description="side of the square input (default: the weights', or 640)")
    batch: PositiveInt | None = Field(default=None, description="images a batch, over all processes (default: fitted)")
    accumulate: PositiveInt | None = Field(default=None, description="batches an optimiser step (default: fitted)")
    lr: PositiveFloat | None = Field(default=None, description="Muon's peak learning rate (default: fitted)")
    weight_decay: float | None = Field(default=None, ge=0, description="decoupled weight decay (default: fitted)")
    warmup: Fraction | None = Field(default=None, description="share of the run that warms up (default: fitted)")
    clip: PositiveFloat = Field(default=10.0, description="largest gradient norm")
    loaded_lr: Fraction = Field(default=0.3, description="share of the learning rate that pretrained layers get")
    freeze: Names = Field(default=(), description="nodes to hold fixed, or `backbone` for all up to p5")
    progressive: bool = Field(default=True, description="train on smaller images early on")
    mosaic: Fraction = Field(default=1.0, description="chance that a sample joins four images")
    mosaic_off: Fraction | None = Field(default=None, description="last share of epochs without it (default: fitted)")
    zoom: float = Field(default=0.5, ge=0, lt=1, description="images are scaled by 1 plus or minus up to this")
    shift: float = Field(default=0.1, ge=0, le=0.5, description="largest shift, as a share of the side")
    hue: float = Field(default=0.015, ge=0, le=0.5, description="largest turn of hue, as a share of the circle")
    saturation: Fraction = Field(default=0.5, description="saturation is scaled by 1 plus or minus up to this")
    brightness: Fraction = Field(default=0.3, description="brightness is scaled by 1 plus or minus up to this")
    flip: Fraction = Field(default=0.5, description="chance of a left-right flip")
    device: str | int = Field(default="auto", description=_DEVICE)
    amp: bool = Field(default=True, description="mixed precision, where the hardware has it natively")
    compile: bool = Field(default=False, description="compile the network with torch.compile")
    workers: NonNegativeInt | None = Field(default=None, description="loader processes (default: 0 on CPU, up to 8)")
    cache: float = Field(default=2.0, ge=0, description="GiB of memory for decoded images")


class TrainSettings(ModelSettings, RecipeSettings):
    seed: int = Field(default=0, ge=0, lt=2**32, description="fixes the first weights and every batch")
    out: Location | None = Field(default=None, description="the run's folder (default: runs/train, runs/train2, ...)")
    resume: bool = Field(default=False, description="continue the run in --out")
    val_every: NonNegativeInt | None = Field(default=None, description="epochs between validations; 0 for never")
    patience: NonNegativeInt = Field(default=0, description="stop after this many epochs with no better AP; 0: never")
    export: bool | None = Field(default=None, description="end with best.onnx (default: yes, unless --val-every 0)")


class AblateSettings(RecipeSettings):
    study: Location = Field(description="a study YAML or a shipped name")
    out: Location = Field(description="the study's folder; finished runs in it are reused")
    seeds: PositiveInt = Field(default=5, description="runs of each variant")
    scale: str | None = Field(default=None, description="n, s, m, l or x (default: the weights' own, or n)")
    weights: Location | None = Field(default=None, description="weights that every variant starts from")
    device: str | int = Field(default="auto", description=f"{_DEVICE}; a list such as 0,1 trains side by side")


class ValSettings(Settings):
    data: Location = Field(description=_DATA)
    weights: Location | None = Field(default=None, description="our .safetensors or .onnx, or a YOLO26 .pt")
    predictions: Location | None = Field(default=None, description="a COCO results list, in place of --weights")
    split: str | None = Field(default=None, description="the split to score (default: val, or the only one)")
    imgsz: Size = Field(default=None, description=_SIZE)
    batch: PositiveInt = Field(default=8, description="images a batch")
    device: str | int = Field(default="auto", description=_DEVICE)
    max_det: PositiveInt | None = Field(
        default=None, description="most detections to find and score in an image (default: COCO's 100 of each class)"
    )
    save_predictions: Location | None = Field(default=None, description="write a COCO results list here")
    out: Location | None = Field(default=None, description="a folder for the scores, curves and confusion matrix")


class PredictSettings(Settings):
    weights: Location = Field(description="our .safetensors or .onnx, or a YOLO26 .pt")
    source: Locations = Field(description="images, videos, folders, patterns, or a camera's number")
    conf: Fraction = Field(default=0.25, description="lowest score to keep")
    max_det: PositiveInt | None = Field(default=None, description="most detections an image (default: the weights')")
    imgsz: Size = Field(default=None, description=_SIZE)
    batch: PositiveInt = Field(default=8, description="images a batch")
    device: str | int = Field(default="auto", description=_DEVICE)
    out: Location | None = Field(default=None, description="where to write (default: runs/predict, runs/predict2, ...)")
    draw: bool = Field(default=True, description="write annotated images and video")
    attention_maps: bool = Field(default=False, description="also draw what each attention block looks at")
    detection: NonNegativeInt = Field(default=0, description="the detection that the maps explain, best first")
    point: tuple[float, float] | None = Field(default=None, description="x and y for the maps to explain instead")


class ExportSettings(Settings):
    weights: Location = Field(description="our .safetensors or a YOLO26 .pt")
    out: Location | None = Field(default=None, description="the .onnx file to write (default: beside the weights)")
    imgsz: Size = Field(default=None, description=_SIZE)
    dynamic: bool = Field(default=False, description="leave batch, height and width free")
    precision: Literal["fp32", "fp16", "int8"] = Field(default="fp32", description="fp32, fp16 or int8")
    data: Location | None = Field(default=None, description="data to calibrate int8 on, and to score before and after")
    raw: bool = Field(default=False, description="leave the top-k out, for runtimes that lack it")


class CheckSettings(Schema):
    data: Location = Field(description=_DATA)
    labels_only: bool = Field(default=False, description="check the annotations alone")
    out: Location | None = Field(default=None, description="where to draw samples (default: runs/check, ...)")


def resolve(schema: type[S], given: Mapping[str, Any]) -> S:
    """Validate flags or keywords, laid over the `config` file that they name."""
    stored: dict[str, Any] = {}
    config = given.get("config") or ("demo" if given.get("data") == "demo" else None)
    if config is not None and "config" in schema.model_fields:
        path = find_config(str(config), "train")
        written = read_yaml(path)
        stored = {str(key).replace("-", "_"): value for key, value in written.items()}
        if len(stored) < len(written):
            raise UserError(f"{path}: one setting is spelt both with - and with _. Keep one.")
        required = {key: given[key] for key, f in schema.model_fields.items() if f.is_required() and key in given}
        parse(schema, stored | required, str(path))
    return parse(schema, stored | dict(given), "Settings")


def as_pair(size: tuple[int, int] | int | None, default: tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size or default


def as_list(locations: Sequence[Location] | Location) -> list[str]:
    return [str(locations)] if isinstance(locations, str | Path) else [str(item) for item in locations]
