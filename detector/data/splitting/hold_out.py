"""The training and validation images of a data set."""

import base64
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detector.data.dataset import open_dataset, reported
from detector.data.records import Dataset, Images, Split
from detector.data.videos import independent_groups
from detector.errors import UserError, some

log = logging.getLogger(__name__)

HELD_OUT_SHARE, HELD_OUT_MOST = 0.2, 5000


@dataclass(frozen=True)
class TrainingData(Dataset):
    held_out: str | None = None


def name_hold_out(images: Images) -> str:
    return base64.b64encode(np.unique(images.digests).astype("<u8").tobytes()).decode()


def open_for_training(data: str | Path, trained_on: Sequence[str] = (), held_out: str | None = None) -> TrainingData:
    """A data set with exactly the splits `train` and `val`. A test split is never used for either."""
    dataset = reported(open_dataset(data, choose=lambda names: training_splits(names, data)))
    return train_and_val(dataset, trained_on, held_out)


def training_splits(names: list[str], data: str | Path) -> list[str]:
    if len(names) > 1 and "train" not in names:
        raise UserError(f"{data} has the splits {some(names)}, but no 'train'. Name it in a data YAML.")
    return [name for name in names if name in ("train", "val")] or names


def train_and_val(dataset: Dataset, trained_on: Sequence[str] = (), held_out: str | None = None) -> TrainingData:
    """Hold images out where there is only one split."""
    train, *others = dataset.splits.values()
    if held_out is not None and not others:
        held = np.isin(train.images.digests, np.frombuffer(base64.b64decode(held_out), "<u8"))
        train, val = train.subset(~held, "train"), train.subset(held, "val")
    else:
        train, val = (train, others[0]) if others else _hold_out(train)
    if not train.objects.usable.any():
        raise UserError(
            f"{train.source} has no boxes to train on. Run `detector check --data {dataset.source}` to see why."
        )
    if val.objects.crowd.all():
        raise UserError(f"{val.source}: the {len(val)} validation images have no boxes to score. Label more images.")
    fields = vars(dataset) | {"splits": {"train": train, "val": val}}
    return TrainingData(**fields | {"held_out": None if others else name_hold_out(val.images)})


def _hold_out(split: Split) -> tuple[Split, Split]:
    """The part depends on the images alone, so that every seed and variant is scored on the same one."""
    groups = independent_groups(split.images)
    first = np.unique(groups)
    if len(first) < 2:
        what = "videos" if (split.images.videos != "").any() else "images"
        raise UserError(f"{split.source} has too few {what} to train on and to validate. Add more.")
    count = min(max(round(HELD_OUT_SHARE * len(first)), 1), HELD_OUT_MOST)
    held = np.isin(groups, np.random.default_rng(0).permutation(first)[:count])
    log.info(f"There is no validation split, so {held.sum():,} of the {len(split):,} images are held out for it.")
    return split.subset(~held, "train"), split.subset(held, "val")
