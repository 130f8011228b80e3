"""Cross-validation. A video, or the copies of one image, always lies in one fold."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detector.data.records import Dataset, Split
from detector.data.splitting.groups import Parts, describe_cut, find_groups, free_parts
from detector.data.splitting.lineage import seen
from detector.data.splitting.pairs import spread
from detector.errors import UserError

log = logging.getLogger(__name__)

NO_FOLD = -1  # for images that train in every fold


def make_folds(dataset: Dataset, count: int, trained_on: Sequence[str] = ()) -> list[Dataset]:
    """Each validates on its own part of `train` and `val` together. The parts depend on the data alone.

    No fold validates on what weights that remember `trained_on` have seen.
    """
    pool = dataset.splits["train"].joined(dataset.splits["val"])
    grouping = find_groups(pool.images)
    is_seen = seen(pool.images, trained_on)
    if is_seen.mean() > 0.5:
        raise UserError(
            f"--folds {count} would leak: the weights were trained on {is_seen.sum():,} of the {len(pool):,} images, "
            "or on copies of them. Start from weights that have not seen this data, or leave --folds out."
        )

    for parts in grouping.ever_finer_parts():
        fold_numbers = _deal(pool, parts, spread(is_seen, parts.kept_with), count)
        folds_with_boxes = fold_numbers[pool.objects.images[pool.objects.usable]]
        is_filled = np.isin(np.arange(count), folds_with_boxes).all()
        # Videos are cut for the sake of a class that has only one, and never just to fill more folds.
        if is_filled or grouping.sources.max() + 1 < count:
            break
    if not is_filled:
        raise UserError(
            f"--folds {count}: {parts.numbers.max() + 1:,} images or videos leave a fold with no boxes. Use fewer."
        )

    if parts.is_cut.any():
        log.info(describe_cut(parts))
    if unscored := (fold_numbers == NO_FOLD).sum():
        log.info(
            f"{unscored:,} images train in every fold and are scored in none, as the weights have seen them "
            "or they hold all the boxes of a class."
        )
    masks = [fold_numbers == number for number in range(count)]
    return [replace(dataset, splits=pool.divided(is_scored)) for is_scored in masks]


def _deal(pool: Split, parts: Parts, is_barred: np.ndarray, count: int) -> np.ndarray:
    """Each image's fold. The largest parts go first, each to the emptiest fold that then has no whole class."""
    free, parts_by_class = free_parts(pool, parts, is_barred)
    parts_outside = np.tile(parts_by_class, (count, 1))  # [folds, classes]
    folds = np.full(len(pool), NO_FOLD)
    fold_sizes = np.zeros(count)
    for _, rows, labels in sorted(free, key=lambda part: (not part.labels, -len(part.rows))):
        allowed = (parts_outside[:, labels] > 1).all(axis=1)
        if allowed.any():
            fold = np.where(allowed, fold_sizes, np.inf).argmin()
            folds[rows] = fold
            fold_sizes[fold] += len(rows)
            parts_outside[fold, labels] -= 1
    return folds
