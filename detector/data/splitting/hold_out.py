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
from detector.data.splitting.groups import (
    LARGE_GROUP,
    MIN_LARGE,
    Grouping,
    Parts,
    describe_cut,
    find_groups,
    free_parts,
)
from detector.data.splitting.leaks import leak_problems, leaking
from detector.data.splitting.lineage import is_incomplete, seen
from detector.data.splitting.pairs import spread
from detector.errors import UserError, some

log = logging.getLogger(__name__)

HELD_OUT = 0.2  # of the images
LEEWAY = 0.05  # by which a hold-out may miss that, as each group is drawn on its own


@dataclass(frozen=True)
class TrainingData(Dataset):
    """A data set with exactly the splits `train` and `val`."""

    held_out: str | None = None  # what `name_hold_out` calls the images held out; None where no source needs any


def open_for_training(data: Data, trained_on: Sequence[str] = (), held_out: str | None = None) -> TrainingData:
    """A test split is used for neither training nor validation. The other arguments are as in `train_and_val`."""
    dataset = reported(open_dataset(data, choose=lambda names: training_splits(names, data)))
    return train_and_val(dataset, trained_on, held_out)


def training_splits(names: list[str], data: Data) -> list[str]:
    if len(names) > 1 and "train" not in names:
        raise UserError(f"{data} has the splits {some(names)}, but no 'train'. Name it in a data YAML.")
    return [name for name in names if name in ("train", "val")] or names


def train_and_val(dataset: Dataset, trained_on: Sequence[str] = (), held_out: str | None = None) -> TrainingData:
    """Hold images out of each source that has no validation split.

    None is held out that weights which remember `trained_on` have seen. `held_out` restores a stored hold-out instead.
    """
    train, *others = dataset.splits.values()
    _require_training_boxes(train, dataset)
    own_val = others[0] if others else None
    if own_val is not None and not dataset.unsplit_sources:
        val = own_val
        held_out = None
    else:
        if held_out is not None:
            held = _restore(train.images, held_out)
        elif dataset.unsplit_sources:
            held = _draw_by_source(train, own_val, dataset.unsplit_sources, trained_on)
        else:
            held = _draw(train, trained_on)
        train, val = train.divided(held).values()
        _require_training_boxes(train, dataset)
        held_out = name_hold_out(val.images)
        val = val if own_val is None else own_val.joined(val)
    if own_val is not None:
        for problem in leak_problems(val, train.images, leaking(val.images, train.images, trained_on)):
            log.warning(str(problem))
    if val.objects.crowd.all():
        raise UserError(f"{val.source}: the {len(val)} validation images have no boxes to score. Label more images.")
    return _with_splits(dataset, {"train": train, "val": val}, held_out)


def hold_out_of_train(dataset: Dataset, trained_on: Sequence[str] = ()) -> TrainingData:
    """Split the training images again, for choices that the validation images must have no part in.

    These are the parts of the highest draws, as an earlier hold-out has taken those of the lowest.
    """
    train = dataset.splits["train"]
    held = _draw(train, trained_on, to_choose_on=True)
    return _with_splits(dataset, train.divided(held), None)


def _with_splits(dataset: Dataset, splits: dict[str, Split], held_out: str | None) -> TrainingData:
    fields: dict[str, Any] = vars(dataset) | {"splits": splits, "held_out": held_out}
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


def _draw(split: Split, trained_on: Sequence[str], to_choose_on: bool = False) -> np.ndarray:
    """Which images are held out. It depends on the images alone, so every seed and variant is scored on the same."""
    is_seen = seen(split.images, trained_on)
    held, parts = _draw_parts(split, find_groups(split.images), is_seen, to_choose_on)
    if not held.any():
        raise _refusal(split, is_seen)

    if to_choose_on:
        log.info(f"{held.sum():,} of the {len(split):,} training images are held out to choose on.")
        return held
    log.info(f"There is no validation split, so {held.sum():,} of the {len(split):,} images are held out for it.")
    _report_seen(is_seen, trained_on)
    if parts.is_cut.any():
        log.info(describe_cut(parts))
    return held


def _draw_by_source(train: Split, val: Split | None, sources: Sequence[int], trained_on: Sequence[str]) -> np.ndarray:
    """Each source gives its own share, so that a batch which is added leaves the earlier ones' hold-outs alone.

    An image that belongs with those of an earlier source, or of one with its own splits, goes to their side.
    """
    images = train.images if val is None else train.images.joined(val.images)
    grouping = find_groups(images)
    is_scored = np.arange(len(images.files)) >= len(train)
    is_open = np.isin(images.sources, sources) & ~is_scored
    is_trained = ~is_open & ~is_scored
    is_seen = seen(train.images, trained_on)
    shares = []
    for source in sources:
        is_own = is_open & (images.sources == source)
        if not is_own.any():
            continue
        in_source = is_own[: len(train)]
        numbering = _belonging(grouping, is_own)
        must_train = spread(is_trained, numbering)[is_own] | is_seen[in_source]
        follows_scored = spread(is_scored, numbering)[is_own] & ~must_train
        own_grouping = grouping.take(is_own)
        held, parts = _draw_parts(train.subset(in_source), own_grouping, must_train)
        held |= spread(follows_scored, parts.kept_with) & ~spread(must_train, parts.kept_with)
        is_scored[is_own] = held
        is_trained[is_own] = ~held
        name = train.source_names[source]
        shares.append(f"{held.sum():,} of the {len(held):,} of {name}")
        if parts.is_cut.any() and held.any():
            log.info(f"{name}: {describe_cut(parts)}")

    held = is_scored[: len(train)]
    if val is None and not held[train.objects.images].any():
        raise _refusal(train, is_seen)
    if shares:
        log.info(f"Images are held out of each source that has no validation split: {some(shares, 12)}.")
    _report_seen(is_seen & is_open[: len(train)], trained_on)
    return held


def _belonging(grouping: Grouping, is_own: np.ndarray) -> np.ndarray:
    """A numbering of what stays together across sources. A camera that took much of this source ties nothing to it."""
    own_counts = np.bincount(grouping.groups, is_own)[grouping.groups]
    is_camera = own_counts >= max(LARGE_GROUP * is_own.sum(), MIN_LARGE)
    return np.where(is_camera, grouping.sources, -1 - grouping.groups)


def _draw_parts(
    split: Split, grouping: Grouping, must_train: np.ndarray, to_choose_on: bool = False
) -> tuple[np.ndarray, Parts]:
    """The images that are held out, if any can be, and the parts that they were chosen from."""
    # A large group that is not cut is trained on, unless that leaves too little else.
    is_kept = grouping.is_large & (grouping.is_large.mean() <= 0.5)
    for attempt, parts in enumerate(grouping.ever_finer_parts()):
        is_barred = spread(must_train, parts.kept_with) | (is_kept & (attempt == 0))
        held = _choose(split, parts._replace(draws=1 - parts.draws) if to_choose_on else parts, is_barred)
        if held.sum() > (HELD_OUT / 2 * (~must_train).sum() if attempt == 0 else 0):
            break
    return held, parts


def _report_seen(is_seen: np.ndarray, trained_on: Sequence[str]) -> None:
    if is_seen.any():
        log.info(f"The weights have seen {is_seen.sum():,} of the images, so none of those is held out.")
    if is_incomplete(trained_on):
        log.warning("The weights were trained on unknown images. Those may be held out, and flatter the scores.")


def _choose(split: Split, parts: Parts, is_barred: np.ndarray) -> np.ndarray:
    """Hold out the parts with the lowest draws. In a large set, adding other parts then changes nothing.

    What is held out has boxes, unless all are backgrounds, and leaves every class some for training.
    """
    free, parts_in_training = free_parts(split, parts, is_barred)
    # Of a few new images for fine-tuning, half must be left to train on.
    least = min((HELD_OUT - LEEWAY) * len(split), (~is_barred).sum() / 2)
    held: set[int] = set()
    has_boxes = not split.objects.usable.any()
    for most in ((HELD_OUT + LEEWAY) * len(split), len(split) / 2):
        for draw, rows, labels in free:
            is_wanted = draw < HELD_OUT or (len(held) < least if has_boxes else bool(labels))
            takes_a_whole_class = (parts_in_training[labels] == 1).any()
            if is_wanted and len(held) + len(rows) <= most and not takes_a_whole_class and rows[0] not in held:
                held.update(rows)
                parts_in_training[labels] -= 1
                has_boxes = has_boxes or bool(labels)
        if has_boxes and len(held) >= least / 2:
            break
    return np.isin(np.arange(len(split)), list(held)) & has_boxes


def _refusal(split: Split, is_seen: np.ndarray) -> UserError:
    if is_seen.any():
        return UserError(
            f"{split.source} has no validation split, and the weights were trained on {is_seen.sum():,} of its "
            f"{len(split):,} images or on copies of them. That leaves none to hold out. Add new labelled images "
            "or a validation split, or start from other --weights."
        )
    what = "videos" if (split.images.videos != "").any() else "images"
    return UserError(
        f"{split.source} has too few {what} to train on and to validate: copies count as one, and every class must "
        "keep boxes for training. Add more, or a validation split."
    )
