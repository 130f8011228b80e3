"""Cross-validation. A video, or the copies of one image, always lies in one fold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detector.data.records import Dataset, Objects
from detector.data.videos import independent_groups
from detector.errors import UserError


def make_folds(dataset: Dataset, count: int, trained_on: Sequence[str] = ()) -> list[Dataset]:
    """Each validates on its own part of `train` and `val` together. The parts depend on the data alone."""
    train, val = dataset.splits["train"], dataset.splits["val"]
    later = replace(val.objects, images=val.objects.images + len(train))
    columns = zip(vars(train.objects).values(), vars(later).values(), strict=True)
    pool = replace(train, images=train.images.joined(val.images), objects=Objects(*map(np.concatenate, columns)))
    firsts, groups = np.unique(independent_groups(pool.images), return_inverse=True)
    parts = (np.random.default_rng(0).permutation(len(firsts)) % count)[groups]
    folds = []
    for number in range(count):
        splits = {"train": pool.subset(parts != number, "train"), "val": pool.subset(parts == number, "val")}
        if not all(split.objects.usable.any() for split in splits.values()):
            raise UserError(f"--folds {count}: {len(firsts):,} images or videos leave a fold with no boxes. Use fewer.")
        folds.append(replace(dataset, splits=splits))
    return folds
