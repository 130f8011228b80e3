"""Open a run's data again, and make sure that it is what the run started with."""

import logging
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from detector.data.advice import shorter_sides
from detector.data.dataset import read_dataset
from detector.data.formats.release_1 import find_released_splits, released_images
from detector.data.records import Dataset
from detector.data.splitting.hold_out import open_for_training, train_and_val, training_splits
from detector.errors import UserError

log = logging.getLogger(__name__)


def open_to_resume(
    data: str | Path, fingerprint: str, *, released: bool, imgsz: int, opened: Dataset | None = None
) -> Dataset | None:
    """The data set that has the run's fingerprint, or None if the data has changed.

    `released` says that release 0.1 started the run. It read some files differently, and such a run keeps that
    reading, as its classes, steps and hold-out depend on it. `opened` is `data`, for a caller that has opened it.
    """
    refusal, dataset = None, opened
    try:
        dataset = dataset or open_for_training(data)
    except UserError as error:
        refusal = error
    if dataset and dataset.fingerprint() != fingerprint:
        dataset = None
    if dataset is None and released and (dataset := _as_released(data, fingerprint)):
        log.warning(
            f"{data} now reads differently from how the release that started this run read it. The run resumes with "
            "the earlier reading. Start a new run to train on what `detector check` shows."
        )
    if dataset is None and refusal:
        raise refusal
    if dataset and released and (thin := int((shorter_sides(dataset.splits["train"], imgsz) <= 2).sum())):
        log.warning(
            f"The data now reads differently: the release that started this run dropped {thin:,} boxes of 2 px or "
            "less at the input size. They are trained on from here."
        )
    return dataset


def _as_released(data: str | Path, fingerprint: str) -> Dataset | None:
    with suppress(UserError):  # then the release cannot have read these files
        path, layout = find_released_splits(data)
        dataset = read_dataset(path, layout, training_splits(list(layout.sources), path))
        splits = {name: released_images(split) for name, split in dataset.splits.items()}
        dataset = train_and_val(replace(dataset, splits=splits).with_pixel_range(None))
        if dataset.fingerprint() == fingerprint:
            return dataset
    return None
