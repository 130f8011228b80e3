"""Choose the model and the weights that a run begins with. The rest of its plan depends on them."""

import logging
from collections.abc import Iterable

from detector.config.plan import Choice, Plan
from detector.config.settings import DEMOS, AblateSettings, TrainSettings
from detector.errors import UserError, unknown
from detector.model.spec import read_model
from detector.weights.architecture import SCRATCH_MODEL
from detector.weights.download import DownloadError, locate_weights
from detector.weights.families import FAMILIES
from detector.weights.families.family import Family
from detector.weights.loading import as_weights, weights_file

log = logging.getLogger(__name__)

USUAL_SCALE = "n"


def choose_model(given: TrainSettings) -> Plan:
    """`model`, `weights`, and `scale` if it is not left to the model's YAML or to the weights."""
    settings = as_weights(given)
    stated = {name: choice for name in ("model", "weights", "scale") if (choice := settings.stated(name))}
    if "weights" in stated and "model" not in stated:
        if weights_file(settings.weights):
            return stated | {"model": Choice(None, "weights", "The network is the one in the weights file.")}
        return stated | {"model": Choice(SCRATCH_MODEL, "default", "No pretrained weights were asked for.")}

    model = stated.get("model") or default_model(settings, [settings.scale], nms_free=settings.nms is False)
    if "model" not in stated and model.value == SCRATCH_MODEL:
        return stated | {"model": model, "weights": Choice(None, "default", model.reason)} | scratch_scale(settings)

    named = read_model(model.value)
    if named.family is None:
        return {"weights": Choice(None, "default", "The model names no pretrained weights.")} | stated
    families = {family.name: family for family in FAMILIES if family.model}  # which have one file for each scale
    if named.family not in families:
        raise UserError(f"{model.value}: 'weights': {unknown('family', named.family, families)}")
    return stated | {"model": model} | _released_weights(families[named.family], model.value, stated, named.scale)


def default_model(
    settings: TrainSettings | AblateSettings, scales: Iterable[str | None], nms_free: bool = False
) -> Choice:
    """The model for settings that name none: the first family's, if its weights can be had at all the `scales`."""
    # A config that states both as null asks for no weights, as the config.yaml of a run from scratch may.
    if {"model", "weights"} <= settings.model_fields_set or settings.weights is not None:
        return Choice(SCRATCH_MODEL, "default", "No pretrained weights were asked for.")
    if settings.data in DEMOS:
        return Choice(SCRATCH_MODEL, "default", "The demos download nothing.")
    family = FAMILIES[0]
    for scale in sorted({scale or USUAL_SCALE for scale in scales}):
        if scale not in family.file_by_scale:
            return _from_scratch(f"There are COCO weights at the scales {', '.join(family.file_by_scale)} only.")
        try:
            locate_weights(family.file_by_scale[scale])
        except DownloadError as error:
            return _from_scratch(error.problem, error.advice)
    model = family.nms_free_model if nms_free else family.model
    return Choice(model, "default", f"It is {family.name} with our attention, and has COCO weights.")


def _from_scratch(problem: str, advice: str = "") -> Choice:
    cost = "With no COCO weights the run trains from scratch, which on a small data set can cost over half of the AP."
    log.warning(f"{problem} {cost} {advice}".rstrip())
    return Choice(SCRATCH_MODEL, "default", problem)


def scratch_scale(settings: TrainSettings) -> dict[str, Choice]:
    """A scale that was meant for pretrained weights, which could not be had, may be one that `SCRATCH_MODEL` lacks."""
    scale = settings.scale
    if scale not in FAMILIES[0].file_by_scale or scale in read_model(SCRATCH_MODEL).spec.scales:
        return {}
    reason = f"`{SCRATCH_MODEL}` has no scale {scale}, so it trains at scale {USUAL_SCALE}."
    log.info(reason)
    return {"scale": Choice(USUAL_SCALE, "default", reason)}


def _released_weights(family: Family, model: str, stated: Plan, model_scale: str | None) -> dict[str, Choice]:
    """Make the scale and the released file agree, for a model that names its family."""
    weights = stated.get("weights")
    scale = stated.get("scale")
    asked_scale = scale.value if scale else model_scale
    released = family.file_by_scale.get(asked_scale or USUAL_SCALE)
    if weights is None:
        if released is None:
            raise UserError(
                f"{model} has COCO weights at the scales {', '.join(family.file_by_scale)}, and none at "
                f"{asked_scale}. Choose one of those, or give --weights a file or none."
            )
        return {"weights": Choice(released, "default", f"These are {family.name}'s COCO weights at this scale.")}

    file = family.files.get(str(weights.value))
    if file is None or asked_scale in (None, file.scale):
        return {}
    mismatch = f"{weights.value} has scale {file.scale}"
    if weights.source == "flag" and not (scale and scale.source == "flag"):
        return {"scale": Choice(file.scale, "weights", f"{mismatch}.")}
    if weights.source == "flag" or released is None:
        raise UserError(f"--weights {mismatch}, and --scale is {asked_scale}. Leave one of them out.")
    # A run's config.yaml names the file of that run's scale, and --scale may be laid over it.
    reason = f"{mismatch}, so the run uses {released} for scale {asked_scale}."
    log.info(reason)
    return {"weights": Choice(released, "default", reason)}
