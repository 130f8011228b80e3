"""The settings that the starting weights and the data decide. Each is announced, and a flag overrides each."""

import logging
import math
from typing import Any

import numpy as np

from detector.config.card import MIN_TILE, NEW_RUN_OPTIONS, USUAL_MAX_DET, ModelCard, PixelRange, given_flags
from detector.config.schema import flag_of
from detector.config.settings import TrainSettings
from detector.data.advice import LEFT_RIGHT, TOO_SMALL, needed_imgsz, opposite_classes
from detector.data.records import Dataset, Split
from detector.errors import UserError, some
from detector.model.spec import Architecture
from detector.postprocess.candidates import MAX_VOTERS
from detector.preprocess.pixel_range import describe, greys_kept
from detector.runtime import limits
from detector.stored.checkpoint import Checkpoint

log = logging.getLogger(__name__)

LARGEST_FITTED_IMGSZ = 1280  # past this, tiles need less memory than whole images
SMALLEST_REAL_BOX = 2  # in the image's own pixels. Smaller ones are a mistake of units, which no setting mends.
FEWEST_GREYS = 16  # that a typical image must keep under the starting weights' pixel range
CAP_HEADROOM = 1.5  # detections an object, as duplicates and guesses take rows too
VOTERS_AN_OBJECT = 10  # the anchors that the one2many branch learns an object from


def plain_card() -> ModelCard:
    """The options of a run that nothing changes, with the classes and the size still to come."""
    return ModelCard(classes=[], imgsz=(1, 1)).with_options(**NEW_RUN_OPTIONS)


def changed_flags(card: ModelCard) -> dict[str, Any]:
    """The flags that lead from `plain_card` to this one."""
    plain = _flags(plain_card())
    return {name: value for name, value in _flags(card).items() if value != plain.get(name)}


def _flags(card: ModelCard) -> dict[str, Any]:
    return given_flags([*card.preprocess, *card.postprocess])


def inherit_card(settings: TrainSettings, start: Checkpoint | None, architecture: Architecture) -> ModelCard:
    """Flags win over what the starting weights state. Another project's weights say only how that project runs them."""
    card = plain_card()
    if start and not start.foreign:
        card = card.with_options(**start.card.stated())
    if not architecture.spec.head_options.one2one:
        if settings.nms is False:
            raise UserError(
                "--nms false: this model's head has no one2one branch, so each object would get several boxes. "
                "Leave the flag out, or set `one2one: true` under `head` in the model's YAML."
            )
        card = card.with_options(nms=True)
    flagged = given_flags(settings).keys() | {"pixel_range"}  # which the data may yet overrule
    inherited = [f"{flag_of(name)} {value}" for name, value in changed_flags(card).items() if name not in flagged]
    if inherited:
        log.info(f"The run keeps {', '.join(inherited).lower()} from its starting weights.")
    card = card.with_flags(settings)
    return card.with_options(rect=False) if settings.rotate90 else card  # a turn needs a square


def fit_pixel_range(settings: TrainSettings, inherited: PixelRange, dataset: Dataset) -> PixelRange:
    pixel_range = settings.pixel_range or inherited or dataset.pixel_range
    extents = dataset.splits["train"].images.extents
    extents = extents[extents[:, 1] > extents[:, 0]]  # of images that have more than 8 bits, and are not blank
    if not len(extents):
        return pixel_range
    if inherited and not settings.pixel_range:
        if np.median(greys_kept(extents, inherited)) >= FEWEST_GREYS:
            log.info("The run keeps the pixel range of its starting weights.")
        else:
            log.info("The pixel range of the starting weights would leave these images flat, so they get their own.")
            pixel_range = dataset.pixel_range
    if pixel_range is not None:
        log.info(describe(pixel_range))
    return pixel_range


def fit_input(settings: TrainSettings, split: Split, imgsz: int, tile: int, stride: int) -> tuple[int, int]:
    """The input size and the tile. Where most boxes would be too small to learn, one of them changes."""
    if tile or settings.imgsz is not None:
        return imgsz, tile
    needed = needed_imgsz(split, imgsz, stride)
    if needed is None or np.median(split.objects.xywh[split.objects.usable, 2:].min(1)) < SMALLEST_REAL_BOX:
        return imgsz, tile
    reason = f"At --imgsz {imgsz} most boxes would have a side under {TOO_SMALL} px"
    if needed <= LARGEST_FITTED_IMGSZ:
        log.info(f"{reason}, so the run uses --imgsz {needed}.")
        return needed, tile
    if settings.tile is None:
        longer_side = np.median(split.images.sizes.max(1))
        tile = max(int(longer_side * imgsz / needed) // MIN_TILE, 1) * MIN_TILE
        log.info(f"{reason}, so the run uses --tile {tile}.")
    return imgsz, tile


def fit_flip(settings: TrainSettings, dataset: Dataset) -> float | None:
    """None leaves the recipe its usual chance."""
    pairs = opposite_classes([category.name for category in dataset.classes], LEFT_RIGHT)
    if settings.flip is not None or not pairs:
        return settings.flip
    log.info(f"A left-right flip would change classes into each other ({some(pairs)}), so the run uses --flip 0.")
    return 0.0


def fit_caps(settings: TrainSettings, card: ModelCard, splits: list[Split]) -> ModelCard:
    """Room for the objects of the most crowded image, or tile."""
    most = max(int(np.bincount(split.objects.images[~split.objects.crowd], minlength=1).max()) for split in splits)
    max_det = card.postprocess.max_det
    # Any other cap was chosen for the starting weights, and stays unless it would cut objects off.
    needed = most * CAP_HEADROOM if max_det == USUAL_MAX_DET else most
    if settings.max_det is None and max_det < min(needed, limits.MAX_DET):
        max_det = min(_up_to_hundreds(most * CAP_HEADROOM), limits.MAX_DET)
        unit = "A tile" if card.preprocess.tile else "An image"
        log.info(f"{unit} has up to {most:,} objects, so the run uses --max-det {max_det}.")
    voters = card.postprocess.voters
    if voters:
        voters = max(voters, min(_up_to_hundreds(min(most, max_det) * VOTERS_AN_OBJECT), MAX_VOTERS))
    return card.with_options(max_det=max_det, voters=voters)


def _up_to_hundreds(count: float) -> int:
    return math.ceil(count / 100) * 100
