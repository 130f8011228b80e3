"""Open weights of any family, and choose the weights and the network that a command starts from."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from detector.config.settings import DEMOS, AblateSettings, ModelSettings, SearchSettings, TrainSettings
from detector.config.yaml_files import read_yaml
from detector.errors import UserError
from detector.model.architecture import Architecture, ModelSpec
from detector.model.spec import NamedModel, change_attention, read_model, swapped_out
from detector.runtime.files import existing, find_config
from detector.stored.checkpoint import Checkpoint, load_checkpoint
from detector.weights.download import DownloadError, locate_weights
from detector.weights.families import FAMILIES
from detector.weights.families.yolox import FILE_BY_SCALE
from detector.weights.transfer import changed_attention, inherited_widths
from detector.weights.unpickle import read_pickle

log = logging.getLogger(__name__)

DEFAULT_IMGSZ = 640
NO_WEIGHTS = "none"
_PICKLE_SUFFIXES = ".pt", ".pth", ".pth.tar"
_FROM_SCRATCH = "So `default` trains from scratch, which on a small data set can cost more than half of the AP."

S = TypeVar("S", bound=ModelSettings | AblateSettings | SearchSettings)


class Start(NamedTuple):
    checkpoint: Checkpoint | None
    architecture: Architecture
    name: str  # in messages
    imgsz: int  # where no flag gives one


def open_weights(path: str | Path) -> Checkpoint:
    path = existing(locate_weights(path), "The weights file")
    if not (path.is_file() and names_weights(path)):
        hint = " An ONNX file serves only val and predict." if path.suffix.lower() == ".onnx" else ""
        raise UserError(
            f"{path} is not a weights file. Pass a run's best.safetensors, an Ultralytics .pt or a YOLOX .pth.{hint}"
        )
    checkpoint = load_checkpoint(path) if path.suffix.lower() == ".safetensors" else _read_foreign(path)
    checkpoint.refuse_non_finite()
    return checkpoint


def _read_foreign(path: Path) -> Checkpoint:
    stored = read_pickle(path)
    for family in FAMILIES.values():
        if family.recognises(stored):
            return family.read(stored, path)
    raise UserError(f"{path} holds no detection model of a family that can be read: {' or '.join(FAMILIES)}.")


def names_weights(name: str | Path) -> bool:
    return str(name).lower().endswith((".safetensors", *_PICKLE_SUFFIXES))


def weights_file(weights: str | Path | None) -> Path | None:
    """The file that `--weights` stands for, if any. A released name is downloaded."""
    if not weights or str(weights).lower() == NO_WEIGHTS:
        return None
    return locate_weights(weights)


def as_weights(settings: S) -> S:
    """Take a weights file that was given as `--model`, as Ultralytics' users do, for `--weights`."""
    if settings.model is None or not names_weights(settings.model):
        return settings
    if settings.weights is not None and str(settings.weights) != str(settings.model):
        raise UserError(
            f"--model {settings.model} is a weights file, and --weights is {settings.weights}. Give one of them. "
            "For that file's network alone, `detector convert` writes it as a model YAML."
        )
    return cast(S, settings.model_copy(update={"model": None, "weights": settings.model}))


def settle_start(settings: TrainSettings) -> TrainSettings:
    """Name the model and the weights that a new run starts from. Settling the result again changes nothing."""
    settings = as_weights(settings)
    if settings.model is None and settings.weights is None:
        model = default_model(settings, [settings.scale], nms_free=settings.nms is False)
        settings = settings.model_copy(update={"model": model})
        if model == "default" and settings.scale == "t":
            log.info("`default` has no scale t, so it trains at scale n.")
            settings = settings.model_copy(update={"scale": "n"})
    if settings.model is None or not _builds_on_pretrained(settings.model):
        return settings

    scale = settings.scale or read_model(settings.model).scale
    released = FILE_BY_SCALE.get(scale or "n")
    if settings.weights is None:
        if released is None:
            raise UserError(
                f"{settings.model} has COCO weights at the scales {', '.join(FILE_BY_SCALE)}, and none at "
                f"{scale}. Choose one of those, or give --weights a file or none."
            )
        return settings.model_copy(update={"weights": released, "imgsz": settings.imgsz or DEFAULT_IMGSZ})
    # A run's config.yaml names the file of that run's scale, and --scale may be laid over it.
    if scale and released and settings.weights in set(FILE_BY_SCALE.values()) - {released}:
        log.info(f"{settings.weights} does not fit scale {scale}, so the run starts from {released}.")
        return settings.model_copy(update={"weights": released})
    return settings


def default_model(
    settings: TrainSettings | AblateSettings, scales: Iterable[str | None], nms_free: bool = False
) -> str:
    """The model for settings that name none: `pretrained` if its weights can be had at all the `scales`."""
    # A config that states both as null asks for no start, as the config.yaml of a run from scratch may.
    is_stated = {"model", "weights"} <= settings.model_fields_set
    if is_stated or settings.weights is not None or settings.data in DEMOS:
        return "default"
    for scale in sorted({scale or "n" for scale in scales}):
        if scale not in FILE_BY_SCALE:
            log.warning(f"There are COCO weights at the scales {', '.join(FILE_BY_SCALE)} only. {_FROM_SCRATCH}")
            return "default"
        try:
            locate_weights(FILE_BY_SCALE[scale])
        except DownloadError as error:
            log.warning(f"The COCO start {error.problem} {_FROM_SCRATCH} {error.advice}")
            return "default"
    return "pretrained-nms-free" if nms_free else "pretrained"


def _builds_on_pretrained(model: str | Path) -> bool:
    """Whether a model is the shipped `pretrained`, or has it among its bases."""
    pretrained = find_config("pretrained", "models").resolve()
    visited: set[Path] = set()
    base: object = model
    folder = Path()
    while isinstance(base, str | Path):
        try:
            path = find_config(base, "models", folder)
            base = read_yaml(path).get("base")
        except UserError:  # It is a name of another kind, or a mistake that `read_model` will word.
            break
        if path.resolve() in visited:
            break
        visited.add(path.resolve())
        folder = path.parent
    return pretrained in visited


def choose_start(settings: ModelSettings) -> Start:
    """Open the weights that the settings name, and describe the network to load them into."""
    settings = as_weights(settings)
    file = weights_file(settings.weights)
    checkpoint = open_weights(file) if file else None
    return Start(
        checkpoint=checkpoint,
        architecture=choose_architecture(settings, checkpoint),
        name=str(settings.model or (settings.weights if file else "default")),
        imgsz=checkpoint.imgsz if checkpoint else DEFAULT_IMGSZ,
    )


def choose_architecture(settings: ModelSettings, start: Checkpoint | None) -> Architecture:
    """Attention that trained weights do not already have is gated, so that it starts as the identity."""
    if start and settings.model is None:
        model = NamedModel(spec=start.architecture.spec, scale=None)
    else:
        model = read_model(settings.model or "default")
    scale = settings.scale or model.scale
    spec = change_attention(model.spec, dict(settings.attention), "--attention")  # type: ignore[arg-type]
    # A stack that is written out in full leaves no doubt of what is meant.
    named_briefly = [node for node, change in dict(settings.attention).items() if not isinstance(change, list)]  # type: ignore[arg-type]
    for note in swapped_out(model.spec, spec, named_briefly):
        log.warning(note)
    if start is None:
        return Architecture(spec=spec, scale=scale or spec.usual_scale, gated=_pretrained_taps(spec))

    stored = start.architecture
    if spec.activation != stored.spec.activation:
        log.warning(
            f"{start.source} was trained with another activation than {spec.activation}, and must relearn much."
        )
    architecture = Architecture(spec=spec, scale=scale or stored.scale)
    changed = changed_attention(architecture, stored, str(settings.model or settings.weights))
    already_gated = [key for key in spec.all_attention() if stored.is_gated(key)]
    architecture = architecture.with_gates([*changed, *already_gated])
    return architecture.model_copy(update={"inherited": inherited_widths(architecture, start)})


def _pretrained_taps(spec: ModelSpec) -> list[str]:
    """The nodes with attention that are maps of a pretrained timm backbone."""
    if spec.backbone is None or not spec.backbone.pretrained:
        return []
    return [node for node in spec.attention if spec.nodes[node].get("type") == "backbone"]
