"""The training and validation images of a data set."""

import base64
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from detector.config.data_source import Data
from detector.data.dataset import open_dataset, reported
from detector.data.records import Dataset, Images, Split
from detector.data.splitting.groups import Parts, classes_by_part, describe_cut, find_groups
from detector.data.splitting.leaks import leak_problems, leaking
from detector.data.splitting.lineage import seen_in
from detector.errors import UserError, some

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2


@dataclass(frozen=True)
class TrainingData(Dataset):
    """A data set with exactly the splits `train` and `val`."""

    held_out: str | None = None  # what `name_hold_out` calls `val`; None where that is the user's own split


def open_for_training(data: Data, trained_on: Sequence[str] = (), held_out: str | None = None) -> TrainingData:
    """A test split is used for neither training nor validation. The other arguments are as in `train_and_val`."""
    dataset = reported(open_dataset(data, choose=lambda names: training_splits(names, data)))
    return train_and_val(dataset, trained_on, held_out)


def training_splits(names: list[str], data: Data) -> list[str]:
    if len(names) > 1 and "train" not in names:
        raise UserError(f"{data} has the splits {some(names)}, but no 'train'. Name it in a data YAML.")
    return [name for name in names if name in ("train", "val")] or names


def train_and_val(dataset: Dataset, trained_on: Sequence[str] = (), held_out: str | None = None) -> TrainingData:
    """Hold images out where there is only one split.

    None is held out that weights which remember `trained_on` have seen. `held_out` restores a stored hold-out instead.
    """
    train, *others = dataset.splits.values()
    _require_training_boxes(train, dataset)
    if others:
        val = others[0]
        for problem in leak_problems(val, train.images, leaking(val.images, train.images, trained_on)):
            log.warning(str(problem))
    else:
        held = _hold_out(train, trained_on) if held_out is None else _restore(train.images, held_out)
        val = train.subset(held, "val")
        train = train.subset(~held, "train")
        _require_training_boxes(train, dataset)
    if val.objects.crowd.all():
        raise UserError(f"{val.source}: the {len(val)} validation images have no boxes to score. Label more images.")
    fields: dict[str, Any] = vars(dataset).copy()
    fields["splits"] = {"train": train, "val": val}
    fields["held_out"] = None if others else name_hold_out(val.images)
    return TrainingData(**fields)


def hold_out_of_train(dataset: Dataset, trained_on: Sequence[str] = ()) -> TrainingData:
    """Split the training images again, for choices that the validation images must have no part in.

    These are the parts of the highest lots, as an earlier hold-out has taken those of the lowest.
    """
    train = dataset.splits["train"]
    held, _, _ = _draw(train, trained_on, from_the_top=True)
    log.info(f"{held.sum():,} of the {len(train):,} training images are held out to choose on.")
    splits = {"train": train.subset(~held, "train"), "val": train.subset(held, "val")}
    fields: dict[str, Any] = vars(dataset) | {"splits": splits, "held_out": None}
    return TrainingData(**fields)


def name_hold_out(images: Images) -> str:
    """By the files' content, so that it outlasts moving and renaming them."""
    return base64.b64encode(np.unique(images.digests).astype("<u8").tobytes()).decode()


def _restore(images: Images, held_out: str) -> np.ndarray:
    try:
        digests = np.frombuffer(base64.b64decode(held_out), "<u8")
    except ValueError:
        raise UserError("The run's record of its hold-out is damaged. Restore run.json, or start a new run.") from None
    return np.isin(images.digests, digests)


def _require_training_boxes(train: Split, dataset: Dataset) -> None:
    if not train.objects.usable.any():
        raise UserError(
            f"{train.source} has no boxes to train on. Run `detector check --data {dataset.source}` to see why."
        )


def _draw(split: Split, trained_on: Sequence[str], from_the_top: bool = False) -> tuple[np.ndarray, Parts, np.ndarray]:
    """Which images are held out, the parts that they were drawn in, and which images the weights have seen."""
    grouping = find_groups(split.images)
    seen = seen_in(grouping, trained_on)
    # Where each video has a class of its own, no whole one can be spared.
    for cut_all in (False, True):
        parts = grouping.parts(cut_all)
        held = _choose(split, parts._replace(draws=1 - parts.draws) if from_the_top else parts, seen)
        if held[split.objects.images[split.objects.usable]].any():
            return held, parts, seen
    raise _refusal(split, seen)


def _hold_out(split: Split, trained_on: Sequence[str]) -> np.ndarray:
    """It depends on the images alone, so every seed and variant is scored on the same ones."""
    held, parts, seen = _draw(split, trained_on)
    log.info(f"There is no validation split, so {held.sum():,} of the {len(split):,} images are held out for it.")
    if seen.any():
        log.info(f"The starting weights have seen {seen.sum():,} of the images, so none of those is held out.")
    if parts.is_cut.any():
        log.info(describe_cut(parts))
    return held


def _choose(split: Split, parts: Parts, seen: np.ndarray) -> np.ndarray:
    """Each part's own lot decides, so adding other parts changes nothing. Only a small set needs the exceptions."""
    # What was seen of a run is a part apart, which always trains.
    numbers = np.where(seen, parts.numbers.max() + 1, parts.numbers)
    sizes = np.bincount(numbers)
    classes = classes_by_part(split, numbers)
    parts_in_training = np.bincount(np.concatenate(classes))  # for each class
    draws = np.full(len(sizes), np.inf)
    draws[numbers[~seen]] = parts.draws[~seen]

    is_held = np.zeros(len(sizes), bool)
    room = len(split) / 2
    has_boxes = False
    for part in np.argsort(draws, kind="stable")[: np.isfinite(draws).sum()]:
        labels = classes[part]
        is_drawn = draws[part] < HELD_OUT_SHARE
        if has_boxes and not is_drawn:
            break
        takes_a_whole_class = (parts_in_training[labels] == 1).any()
        if (is_drawn or len(labels)) and not takes_a_whole_class and sizes[part] <= room:
            is_held[part] = True
            parts_in_training[labels] -= 1
            room -= sizes[part] if len(labels) or has_boxes else 0  # there must be room left for a part with boxes
            has_boxes = has_boxes or len(labels) > 0
    return is_held[numbers]


def _refusal(split: Split, seen: np.ndarray) -> UserError:
    if seen.any():
        return UserError(
            f"{split.source} has no validation split, and the starting weights were trained on {seen.sum():,} of its "
            f"{len(split):,} images or on near copies of them. That leaves none to hold out. Add new labelled images "
            "or a validation split, or start from other --weights."
        )
    what = "videos" if (split.images.videos != "").any() else "images"
    return UserError(
        f"{split.source} has too few {what} to train on and to validate: copies count as one, and every class must "
        "keep boxes for training. Add more, or a validation split."
    )
