"""Every command's settings, declared once for flags, config files and Python keywords."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, PrivateAttr
from pydantic.fields import FieldInfo

from detector.config.card import CardFlags, ModelCard, NewRunCardFlags
from detector.config.class_mapping import ClassMapping, ClassName
from detector.config.data_source import DataSource, MissingLabels, as_list as as_list
from detector.config.plan import Choice, shown
from detector.config.recipe import Fraction, Hyperparameters
from detector.config.schema import S, Schema, parse
from detector.config.yaml_files import read_yaml
from detector.errors import UserError
from detector.runtime import limits
from detector.runtime.files import find_config


def _listed(value: object) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _sources(value: object) -> object:
    """One source stays bare, as runs store it."""
    if not isinstance(value, list | tuple):
        return value
    if not value:
        raise ValueError("name at least one source")
    distinct = [item for position, item in enumerate(value) if item not in value[:position]]
    return distinct if len(distinct) > 1 else distinct[0]


def _sides(value: object) -> object:
    sides = _listed(value)
    if len(sides) == 1 and isinstance(sides[0], str):  # such as 480x640
        sides = sides[0].replace("x", ",").split(",")
    if len(sides) not in (1, 2) or isinstance(sides[0], bool):
        raise ValueError("give one side, or a height and a width")
    return None if value is None else (sides[0], sides[-1])


def _pairs(form: str, key: str) -> BeforeValidator:
    def as_mapping(value: object) -> object:
        if not isinstance(value, str | list | tuple):
            return value
        pairs = [str(item).partition("=") for item in _listed(value)]
        if not all(name and setting for name, _, setting in pairs):
            raise ValueError(f"write {form}")
        mapping = {name: setting for name, _, setting in pairs}
        if len(mapping) < len(pairs):
            raise ValueError(f"{key} is named twice")
        return mapping

    return BeforeValidator(as_mapping)


def _budget(value: object) -> object:
    """A ratio stays a number, and a time stays text."""
    is_time = isinstance(value, str) and value.strip().lower().endswith("ms")
    try:
        amount = float(str(value).strip().lower().removesuffix("ms" if is_time else "x"))
    except ValueError:
        amount = math.nan
    if not (math.isfinite(amount) and (amount > 0 if is_time else amount >= 1)):
        raise ValueError("give a ratio of 1 or more, such as 1.15, or a time such as 20ms")
    return f"{amount}ms" if is_time else amount


def _latency(value: object) -> object:
    if not str(value).strip().lower().endswith("ms"):
        raise ValueError("give a time such as 15ms")
    return _budget(value)


DEMOS = "demo", "demo-context", "demo-context-near", "demo-video"  # generated data, each with a config of its name

USUAL_IMGSZ = 640
# These concern one command. What a budget decides is stored in its place.
BUDGETS = "minutes", "budget"
NOT_STORED = "config", "resume", "out", "dry_run", *BUDGETS

Location = str | Path
Side = Annotated[int, Field(gt=0, le=limits.IMAGE_SIDE)]
Size = Annotated[tuple[Side, Side] | int | None, BeforeValidator(_sides)]  # always (height, width) once parsed
Locations = Annotated[Sequence[Location] | Location, BeforeValidator(_listed)]  # always a list once parsed
Sources = Annotated[Location | Sequence[Location], BeforeValidator(_sources)]  # a list only if there are several
Budget = Annotated[float | str, BeforeValidator(_budget)]
Latency = Annotated[str, BeforeValidator(_latency)]
Names = Annotated[Sequence[str], BeforeValidator(_listed)]
Loggers = Annotated[Sequence[Literal["tensorboard", "mlflow", "wandb"]], BeforeValidator(_listed)]
AttentionChanges = Annotated[Mapping[str, Any] | Sequence[str], _pairs("NODE=TYPE, such as p4=window", "a node")]
Renames = Annotated[Mapping[ClassName, ClassName] | Sequence[str], _pairs("OLD=NEW, such as van=car", "a class")]
ClassNames = Annotated[Sequence[ClassName], BeforeValidator(_listed)]
Options = Annotated[Mapping[str, Any] | Sequence[str], _pairs("KEY=VALUE, such as partition=gpu", "an option")]

_DATA = "one or more sources: a folder, a zip, a data YAML or an annotation file; or `demo` for generated shapes"
_DEVICE = "where to run: auto, cpu, mps, cuda, or a GPU's number"
MODEL_HELP = "the network: our or Ultralytics' YAML, a shipped name, or a weights file"
_SCALE = "model size: n, s, m, l or x, or t for YOLOX (default: n, or the weights' own)"
_PRETRAINED = "pretrained weights: our .safetensors, an Ultralytics .pt, a YOLOX .pth, or `none` to train from scratch"
_USUAL_WEIGHTS = "YOLOX's COCO weights, but none for a demo or a --model that names none"
_RUNNABLE = "our .safetensors or .onnx, an Ultralytics .pt or a YOLOX .pth"
_PREDICTIONS = "a COCO results list, or the predictions.jsonl of `predict`"
SIZE_HELP = "input size in pixels: one side, or a height and a width (default: what the weights store)"


class Settings(Schema):
    plugin: Locations = Field(
        default=(), description="Python files that register your own attention, blocks or box losses"
    )
    _from_config: frozenset[str] = PrivateAttr(default=frozenset())

    def stated(self, name: str) -> Choice | None:
        """A setting as a flag or a config gave it. Null leaves it to the run, as no value does."""
        value = getattr(self, name) if name in self.model_fields_set else None
        if value is None:
            return None
        if name in self._from_config:
            return Choice(value, "config", "The config sets it.")
        return Choice(value, "flag", "It was given.")


class DataFlags(Schema):
    """How `--data` is read."""

    missing_labels: MissingLabels | None = Field(
        default=None,
        description="what an image with no label file is: `background`, or one to `skip` "
        "(default: background, but a split is refused if most of its images have none)",
    )
    rename: Renames | None = Field(
        default=None, description="rename classes, such as van=car; those that get one name are merged"
    )
    classes: ClassNames | None = Field(default=None, description="keep only these classes, named as after --rename")
    single_class: bool | None = Field(default=None, description="make all classes one, named `object`")

    @property
    def class_mapping(self) -> ClassMapping:
        flags = {name: getattr(self, name) for name in ClassMapping.model_fields}
        return ClassMapping(**{name: value for name, value in flags.items() if value is not None})

    def data_source(self, location: Location | Sequence[Location], *cards: ModelCard) -> DataSource:
        """`cards` are those of the weights that the data is opened for. The flags are laid over their mapping."""
        stored = ClassMapping.shared_by([card.mapping for card in cards])
        return DataSource(location, self.missing_labels, mapping=self.class_mapping, stored_mapping=stored)


class LoadSettings(CardFlags, Settings):
    imgsz: Size = Field(default=None, description=SIZE_HELP)
    device: str | int = Field(default="auto", description=_DEVICE)
    threads: int | None = Field(
        default=None,
        gt=0,
        le=limits.THREADS,
        description="CPU threads to run the model on (default: one for each core)",
    )


class PredictorSettings(LoadSettings):
    batch: PositiveInt = Field(default=8, description="images in a batch")


class ModelSettings(Settings):
    model: Location | None = Field(
        default=None,
        description=f"{MODEL_HELP} (default: that of --weights, or else `pretrained`, which is YOLOX with attention)",
    )
    scale: str | None = Field(default=None, description=_SCALE)
    attention: AttentionChanges = Field(
        default={}, description="change the attention on the model's nodes, such as p4=window, p3=none or p5=c2psa+cbam"
    )
    weights: Location | None = Field(default=None, description=f"{_PRETRAINED} (default: {_USUAL_WEIGHTS})")


class Hardware(Schema):
    device: str | int = Field(default="auto", description=_DEVICE)
    amp: bool = Field(default=True, description="train in mixed precision, where the hardware supports it")
    compile: bool = Field(default=False, description="compile the network with torch.compile")
    channels_last: bool | None = Field(
        default=None,
        description="use the channels-last memory format "
        "(default: on, but off where a platform is slow or wrong with it)",
    )
    workers: NonNegativeInt | None = Field(
        default=None,
        description="data loader processes (default: 0 on a CPU, and one for each spare core, up to 16, on a GPU)",
    )
    cache: float | None = Field(
        default=None, ge=0, description="GiB of memory for decoded images (default: 2, or up to 8 with tiles)"
    )


class RunSettings(NewRunCardFlags, Hardware, Hyperparameters, DataFlags, Settings):
    """What `train` and `ablate` share."""

    data: Sources | None = Field(default=None, description=f"{_DATA} (required)")
    config: Location | None = Field(
        default=None, description="a YAML file of these settings, or a shipped name; flags override it"
    )
    imgsz: Side | None = Field(
        default=None,
        description="input size in pixels, of an image's longer side "
        "(default: automatic, from the sizes of the objects; your own --weights keep theirs)",
    )
    teacher: Location | None = Field(
        default=None, description="a model to distil from: `dinov2`, or a trained detector's weights"
    )
    unlabelled: Location | None = Field(
        default=None, description="a folder of unlabelled images, for --teacher to teach on as well"
    )
    freeze: Names = Field(default=(), description="nodes to freeze, or `backbone` for all up to p5")

    def require_data(self, *cards: ModelCard) -> DataSource:
        """`cards` are those of the weights that are fine-tuned. A run renames as they did, and may add any class."""
        if self.data is None:
            raise UserError(f"--data is required: {_DATA}.")
        data = self.data_source(self.data, *cards)
        return replace(data, stored_mapping=ClassMapping(rename=data.stored_mapping.rename))


class TrainSettings(ModelSettings, RunSettings):
    """Train a detector, score it and export it."""

    seed: int = Field(
        default=0, ge=0, lt=2**32, description="random seed, which fixes the initial weights and every batch"
    )
    out: Location | None = Field(default=None, description="the run's folder (default: runs/train, runs/train2, ...)")
    minutes: float | None = Field(
        default=None,
        gt=0,
        le=10**6,
        description="choose the input size and the epochs so that the whole run takes this long",
    )
    budget: Latency | None = Field(
        default=None,
        description="choose the input size so that the ONNX file takes at most this long here, such as 15ms",
    )
    dry_run: bool = Field(default=False, description="print the plan and the expected time, and write nothing")
    resume: bool = Field(default=False, description="continue the stopped run in --out")
    val_every: NonNegativeInt | None = Field(
        default=None, description="epochs between validations; 0 for no validation (default: a fifth of --epochs)"
    )
    patience: NonNegativeInt = Field(
        default=0, description="stop early after this many epochs with no better mAP; 0 for never"
    )
    logger: Loggers = Field(default=(), description="also log to any of tensorboard, mlflow and wandb")
    export: bool | None = Field(
        default=None, description="export best.onnx at the end (default: true, unless --val-every is 0)"
    )


class ManyRunsSettings(RunSettings):
    """What `ablate` and `search` share."""

    executor: Literal["local", "slurm"] = Field(default="local", description="where the runs train: local or slurm")
    slurm: Options = Field(
        default={}, description="options for sbatch under --executor slurm, such as partition=gpu time=600"
    )
    scale: str | None = Field(default=None, description=_SCALE)
    weights: Location | None = Field(default=None, description=f"{_PRETRAINED} (default: {_USUAL_WEIGHTS})")
    device: str | int = Field(default="auto", description=f"{_DEVICE}; a list such as 0,1 trains side by side")
    runs_per_device: int = Field(default=1, gt=0, le=64, description="runs that train at once on each device")


class AblateSettings(ManyRunsSettings):
    """Say whether attention helps on your data, with error bars."""

    data: Sources | None = Field(default=None, description=f"{_DATA} (required, unless the study lists `datasets`)")
    study: Location | dict[str, Any] = Field(
        description="the variants to compare: a study YAML, or a shipped name such as placement or kinds"
    )
    out: Location = Field(description="the study's folder, whose finished runs are reused")
    seeds: int = Field(
        default=5,
        gt=0,
        le=limits.SEEDS,
        description="runs of each variant (default: 5, but a factorial study takes about 20 runs in all)",
    )
    model: Location | None = Field(
        default=None,
        description="the network that the variants change (default: the study's own, or else as in `train`)",
    )
    split: str | None = Field(default=None, description="the split to score, such as test (default: val)")
    folds: int | None = Field(
        default=None, ge=2, le=100, description="cross-validate with this many folds of train and val together"
    )

    @property
    def study_name(self) -> str:
        """In messages. Python may give the study itself, as a dict."""
        return "study" if isinstance(self.study, dict) else str(self.study)


class SearchSettings(ManyRunsSettings):
    """Find where attention should go on your data, within a latency budget."""

    budget: Budget = Field(
        description="the latency allowed: a ratio to that with no attention, such as 1.15, or a time such as 20ms"
    )
    model: Location | None = Field(default=None, description="the network to add attention to (default: as in `train`)")
    kinds: Names | None = Field(
        default=None, description="the kinds of attention to try (default: all but temporal, a2 and ultralytics_cbam)"
    )
    nodes: Names | None = Field(
        default=None,
        description="the nodes to try attention on "
        "(default: the head's inputs, and the backbone's outputs at the same strides)",
    )
    runs_per_device: int = Field(
        default=1,
        gt=0,
        le=64,
        description="runs that train at once on each device (default: 1 on a GPU, and up to 4 on a CPU)",
    )
    runs: int = Field(default=36, ge=8, le=limits.SEARCH_RUNS, description="the largest number of runs to train")
    screen_epochs: PositiveInt | None = Field(
        default=None,
        description="epochs of each screening run (default: a third of --epochs, but at least 6 where --epochs allows)",
    )
    seed: int = Field(
        default=0,
        ge=0,
        le=10**6,
        description="random seed, which fixes the candidates' combinations and the seeds of all runs",
    )
    out: Location = Field(
        default="runs/search",
        description="the search's folder, whose finished runs are reused (default: runs/search, runs/search2, ...)",
    )


class CompareSettings(DataFlags, PredictorSettings):
    """Say whether models differ on your data, with error bars."""

    data: Sources = Field(description=_DATA)
    weights: Locations = Field(default=(), description=f"the models, of which the first is the baseline: {_RUNNABLE}")
    predictions: Locations = Field(
        default=(), description=f"saved detections to compare, after any --weights: {_PREDICTIONS}"
    )
    split: str | None = Field(default=None, description="the split to score (default: val, or the only one)")
    out: Location | None = Field(
        default=None, description="the report's folder (default: runs/compare, runs/compare2, ...)"
    )


class ValSettings(DataFlags, PredictorSettings):
    """Give the COCO scores (mAP) of weights, an ONNX file or a results list."""

    data: Sources | None = Field(
        default=None, description=f"{_DATA} (default: the data of the run that wrote --weights)"
    )
    weights: Location | None = Field(default=None, description=f"the model to score: {_RUNNABLE}")
    predictions: Location | None = Field(
        default=None, description=f"saved detections to score in place of --weights: {_PREDICTIONS}"
    )
    split: str | None = Field(default=None, description="the split to score (default: val, or the only one)")
    conf: Fraction | None = Field(
        default=None,
        description="the confidence threshold for precision, recall and F1 "
        "(default: each class's, as the weights store it; for --predictions, the one with the best F1)",
    )
    save_predictions: Location | None = Field(
        default=None, description="a file to write the detections to, as a COCO results list"
    )
    out: Location | None = Field(default=None, description="a folder to write the scores, plots and errors.html to")


class PredictSettings(PredictorSettings):
    """Detect objects in images, video, a camera's frames or a stream."""

    weights: Location = Field(description=f"the model to run: {_RUNNABLE}")
    source: Locations = Field(description="images, videos, folders, patterns, a camera's number or a stream's URL")
    conf: Fraction | None = Field(
        default=None,
        description="confidence threshold: the lowest score to keep (default: each class's, as the weights store it)",
    )
    classes: Names | None = Field(default=None, description="keep only the classes with these names")
    out: Location | None = Field(
        default=None, description="the results' folder (default: runs/predict, runs/predict2, ...)"
    )
    format: Literal["jsonl", "coco", "yolo"] = Field(
        default="jsonl", description="jsonl writes predictions.jsonl; coco and yolo also write labels in that format"
    )
    draw: bool = Field(default=True, description="write the images and video with their boxes drawn")
    attention_maps: bool = Field(default=False, description="also draw where each attention layer looks")
    detection: NonNegativeInt = Field(
        default=0, description="the detection that --attention-maps explains, counted from the highest score"
    )
    point: tuple[float, float] | None = Field(
        default=None, description="the x and y of a pixel for --attention-maps to explain, in place of a detection"
    )
    insecure: bool = Field(
        default=False,
        description="accept any certificate from an https or rtsps source, such as a camera's self-signed one",
    )


class ConvertSettings(DataFlags, Settings):
    """Write data as COCO or YOLO, or another tool's network as our YAML."""

    data: Sources | None = Field(default=None, description=f"the data to convert, as {_DATA}")
    format: Literal["coco", "yolo"] | None = Field(default=None, description="the format for --data: coco or yolo")
    model: Location | None = Field(
        default=None, description="the network to convert: an Ultralytics YAML or .pt, or a name such as yolo11n.yaml"
    )
    out: Location = Field(description="the folder to write the data to, or the network's YAML file")


class CheckSettings(DataFlags):
    """Show what a data set holds, and what is wrong with it."""

    data: Sources = Field(description=_DATA)
    imgsz: Side = Field(default=640, description="the input size at which to count boxes that are too small")
    labels_only: bool = Field(default=False, description="check only the labels, and decode no image")
    out: Location | None = Field(
        default=None, description="a folder for sample images with their boxes (default: runs/check, runs/check2, ...)"
    )


def description_of(field: FieldInfo) -> str:
    """For help. A description states its own default where that is a rule, and no plain value."""
    if field.is_required():
        return f"{field.description} (required)"
    if field.default in (None, (), {}) or "(default: " in str(field.description):
        return str(field.description)
    return f"{field.description} (default: {shown(field.default)})"


def resolve(schema: type[S], given: Mapping[str, Any]) -> S:
    """Validate flags or keywords, laid over the `config` file that they name."""
    stored: dict[str, Any] = {}
    sources = _listed(given.get("data"))
    config = given.get("config") or (sources[0] if len(sources) == 1 and sources[0] in DEMOS else None)
    if config is not None and "config" in schema.model_fields:
        path = find_config(str(config), "train")
        written = read_yaml(path)
        stored = {str(key).replace("-", "_"): value for key, value in written.items()}
        if len(stored) < len(written):
            raise UserError(f"{path}: one setting is spelt both with - and with _. Keep one.")
        required_keys = [key for key, field in schema.model_fields.items() if field.is_required()]
        required = {key: given[key] for key in required_keys if key in given}
        parse(schema, stored | required, str(path))
    settings = laid_over(schema, stored, given, "Settings")
    _check_max_det(getattr(settings, "max_det", None))
    return settings


def laid_over(schema: type[S], config: Mapping[str, Any], flags: Mapping[str, Any], where: str) -> S:
    """Flags win over the config, and the settings remember which came from where."""
    settings = parse(schema, {**config, **flags}, where)
    if isinstance(settings, Settings):
        settings._from_config = frozenset(config.keys() - flags.keys())
    return settings


def _check_max_det(max_det: int | None) -> None:
    """The limit is on what is asked for now. A stored file opens with whatever maximum it has."""
    if max_det is not None and max_det > limits.MAX_DET:
        raise UserError(
            f"--max-det {max_det} is past the limit of {limits.MAX_DET:,}. For more objects than that in one image, "
            "use --tile, as the maximum applies to each tile."
        )


def as_pair(size: tuple[int, int] | int | None, default: tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size or default
