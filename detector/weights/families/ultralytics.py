"""An Ultralytics checkpoint: the network of the YAML inside it, with its tensors under our names."""

import logging
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from detector.config.card import ModelCard
from detector.errors import UserError, brief, some
from detector.model.builder import build, errors_at
from detector.model.detector import Detector
from detector.model.ultralytics_rows import MODULES, Part, Row, registered
from detector.model.ultralytics_yaml import (
    ACTIVATIONS,
    Conversion,
    Parts,
    TheirModel,
    assemble,
    at_every_scale,
    read_rows,
    unused_rows,
    without_values,
)
from detector.ops.categories import Category, class_name
from detector.runtime import limits
from detector.runtime.plugins import is_built_in
from detector.stored.checkpoint import Checkpoint
from detector.weights.families.family import AS_RELEASED, Family, ReleasedFile
from detector.weights.families.ultralytics_layers import (
    Match,
    changed_network,
    check_inputs,
    is_rows_module,
    match_head,
    match_row,
)
from detector.weights.families.ultralytics_modules import Layer, plain, read_layers
from detector.weights.families.ultralytics_stand_ins import stand_ins
from detector.weights.unpickle import Inert

log = logging.getLogger(__name__)

_USUAL_IMGSZ = 640
_OTHER_MODELS = {
    "SegmentationModel": "a segmentation model",
    "PoseModel": "a pose model",
    "OBBModel": "an oriented-box (OBB) model",
    "ClassificationModel": "a classification model",
    "RTDETRDetectionModel": "an RT-DETR model",
    "WorldModel": "a YOLO-World model",
    "YOLOEModel": "a YOLOE model",
    "YOLOESegModel": "a YOLOE model",
    "YOLOv10DetectionModel": "a YOLOv10 model",
}
# A network that has all the modules of a line is of another family, and too little of it would load.
_OTHER_FAMILIES = {
    "YOLOv5": {"C3", "SPPF"},
    "YOLOv9": {"RepNCSPELAN4", "SPPELAN"},
    "YOLOv10": {"SCDown", "v10Detect"},
}
_OUR_FAMILIES_BLOCKS = {"C2f", "C3k2", "C3Ghost", "A2C2f"}


def is_ultralytics(stored: Any) -> bool:
    return _model_of(stored) is not None


def _model_of(stored: Any) -> Inert | None:
    """The averaged weights, where the file has both."""
    candidates = [stored.get("ema"), stored.get("model")] if isinstance(stored, dict) else [stored]
    return next((model for model in candidates if isinstance(model, Inert) and "_modules" in vars(model)), None)


def read_ultralytics(stored: Any, path: Path) -> Checkpoint:
    module = _model_of(stored)
    assert module is not None
    with errors_at(str(path)):
        layers = _read_rows_layers(module)
        classes = _read_classes(vars(module).get("names"))
        model = _read_yaml(module, layers)
        parts, unknown = _translate(model, layers)
        conversion = assemble(model, parts)
        with without_values(conversion.architecture.spec):
            network = build(conversion.architecture, len(classes), name="its network")
        tensors, mismatched = _match(model, layers, conversion, network, set(parts) - set(unknown))
        imgsz = _read_imgsz(stored, network.stride)
    if unused := unused_rows(model):
        log.info(f"{path}: nothing on the way to the head reads {some(unused)}, so it is left out.")
    # These are the settings of Ultralytics' own `predict`.
    options = {"nms": not model.head_options.one2one, "iou": 0.7, **AS_RELEASED}
    return Checkpoint(
        architecture=conversion.architecture,
        card=ModelCard(classes=classes, imgsz=(imgsz, imgsz)).with_options(**options),
        tensors=tensors,
        source=path,
        unknown_layers=tuple(text for _, text in sorted((unknown | mismatched).items())),
    )


def _read_rows_layers(module: Inert) -> list[Layer]:
    """The layer of each row."""
    kind = type(module).__name__
    if kind != "DetectionModel":
        _refuse(_OTHER_MODELS.get(kind, f"a {brief(kind)}"))
    rows = read_layers(module).find("model")
    if rows is None or not rows.children:
        raise UserError("it is damaged: its model has no layers.")
    if not any("running_mean" in layer.tensors for layer in rows.walk()):
        raise UserError("it is a fused model, whose BatchNorm layers are gone. Use the file that training saved.")
    return list(rows.children.values())


def _refuse(what: str) -> None:
    raise UserError(f"it is {what}. Of Ultralytics' files, YOLO26, YOLO12, YOLO11 and YOLOv8 detectors can be read.")


def _read_classes(stored: Any) -> list[Category]:
    names = plain(stored)
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[number] for number in range(len(names))]
    if not isinstance(names, list) or not names:
        raise UserError("it is damaged: its model lacks its class names.")
    names = [class_name(str(name)) for name in names]
    uses = Counter(names)  # classes are matched by name, so each needs its own
    return [Category(number, name if uses[name] == 1 else f"{name} ({number})") for number, name in enumerate(names)]


def _read_imgsz(stored: Any, stride: int) -> int:
    arguments = stored.get("train_args") if isinstance(stored, dict) else None
    written = plain(arguments.get("imgsz")) if isinstance(arguments, dict) else None
    sides = written if isinstance(written, list) and written else [written or _USUAL_IMGSZ]
    if not all(isinstance(side, int | float) and 0 < side <= limits.IMAGE_SIDE for side in sides):
        raise UserError(f"it is damaged: its image size is {brief(written)}.")
    return math.ceil(max(sides) / stride) * stride


def _read_yaml(module: Inert, layers: list[Layer]) -> TheirModel:
    """Releases of Ultralytics have built one YAML in different ways. Where they did, the file's layers decide."""
    values = plain(vars(module).get("yaml"))
    model = read_rows(values, scale=None, where="its YAML")
    if len(layers) != len(model.rows) + 1:
        raise UserError(changed_network(f"its number of layers: {len(layers)}, not {len(model.rows) + 1}"))
    modules = {row.module for row in (*model.rows, model.head)}
    for family, marks in _OTHER_FAMILIES.items():
        if marks <= modules and (family == "YOLOv10" or not modules & _OUR_FAMILIES_BLOCKS):
            _refuse(f"a {family} model")
    channels = values.get("channels", values.get("ch", 3))
    if channels not in (1, 3):
        raise UserError(f"it takes images of {brief(channels)} channels. Only models of 1 or 3 can be read.")
    for row, layer in zip((*model.rows, model.head), layers, strict=True):
        check_inputs(layer, row)

    head = layers[-1]
    if is_rows_module(head, model.head):
        is_separable = head.find("cv3.0.0.0") is not None
        built = {"class_tower": "separable" if is_separable else "dense", "one2one": "one2one_cv2" in head.children}
        model = replace(model, head_options=model.head_options.model_copy(update=built))
    first_activation = layers[0].find("act")
    if first_activation and first_activation.kind in ACTIVATIONS:
        model = replace(model, activation=ACTIVATIONS[first_activation.kind])
    return model


def _translate(model: TheirModel, layers: list[Layer]) -> tuple[dict[int, Parts], dict[int, str]]:
    """The parts of each row that the head depends on, and a description of each that only has a stand-in."""
    parts: dict[int, Parts] = {}
    unknown = {}
    for row, layer in zip(model.rows, layers, strict=False):
        claimant = registered(row.module)
        is_known = not is_built_in(claimant) if claimant else row.module in MODULES
        if not is_known:
            unknown[row.number] = str(row)
        elif not is_rows_module(layer, row):
            unknown[row.number] = f"row {row.number} ({layer.kind}, which is not Ultralytics' own {row.module})"
        else:
            try:
                parts[row.number] = _as_built(at_every_scale(row, model), model.scale, row, layer)
            except UserError as error:
                unknown[row.number] = str(error).removesuffix(".")
    if unknown:
        known = {number: by_scale[model.scale] for number, by_scale in parts.items()}
        parts |= {number: {model.scale: part} for number, part in stand_ins(model, known, layers).items()}
    unused = {row.number for row in unused_rows(model)}
    used_parts = {number: parts[number] for number in sorted(parts) if number not in unused}
    return used_parts, {number: text for number, text in unknown.items() if number not in unused}


def _as_built(parts: Parts, scale: str, row: Row, layer: Layer) -> Parts:
    node = parts[scale].node or {}
    built: dict[str, Any] = {}
    if node.get("type") == "sppf":
        activation = layer.find("cv1.act")
        built["activate"] = activation is not None and activation.kind != "Identity"
        built["shortcut"] = layer.settings.get("add") is True
    elif node.get("type") == "c3k2" and (unit := layer.find("m.0")):
        built["unit"] = "c3k" if unit.kind == "C3k" else "bottleneck"
    changes = {key: value for key, value in built.items() if value != node[key]}
    return {name: Part(part.node and part.node | changes, part.attention) for name, part in parts.items()}


def _match(
    model: TheirModel, layers: list[Layer], conversion: Conversion, network: Detector, known: set[int]
) -> tuple[dict[str, Tensor], dict[int, str]]:
    """The tensors of the `known` rows and of the head, and a description of each of those that is not as we know it."""
    matches: dict[int, Match] = {}
    unknown = {}
    for number in sorted(known):
        matches[number] = match_row(layers[number], model.rows[number], conversion.places.get(number), network)
    if model.head.module == "Detect" and layers[-1].kind == "Detect" and layers[-1].is_stock:
        matches[model.head.number] = match_head(layers[-1], model.head, network)
    else:
        unknown[model.head.number] = f"row {model.head.number} ({layers[-1].kind})"

    tensors = {}
    for number, match in matches.items():
        if match.unknown:
            unknown[number] = f"row {number} ({layers[number].kind}, with {match.unknown[0]})"
        elif match.differences:
            raise UserError(changed_network(match.differences[0]))
        for name, tensor in match.tensors.items():
            tensors[name] = tensor if name.endswith("num_batches_tracked") else tensor.float()
    return tensors, unknown


FAMILY = Family(
    name="Ultralytics",
    suffixes=(".pt",),
    recognises=is_ultralytics,
    read=read_ultralytics,
    url="https://github.com/ultralytics/assets/releases/download/v8.4.0",
    files={
        f"yolo{version}{scale}.pt": ReleasedFile(f"YOLO{version}{scale}", scale)
        for version in ("26", "12", "11", "v8")
        for scale in "nsmlx"
    },
    licence="AGPL-3.0, which Ultralytics applies to fine-tunes too",
    cache_folder="ultralytics",
)
