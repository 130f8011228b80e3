"""What a run stores of its data, so that it can refuse to resume on other data."""

import hashlib
from collections.abc import Iterable
from typing import Self

import numpy as np

from detector import __version__
from detector.config.schema import Schema
from detector.data.records import Dataset, Images
from detector.data.splitting.hold_out import TrainingData
from detector.data.videos import sequences
from detector.runtime.files import file_digest


class Files(Schema):
    """The bytes of some files, whatever their names, their order and the code that reads them."""

    count: int
    digest: str

    @classmethod
    def of(cls, digests: Iterable[object]) -> Self:
        ordered = sorted(map(str, digests))
        return cls(count=len(ordered), digest=hashlib.sha256(" ".join(ordered).encode()).hexdigest())


class DataRecord(Schema):
    # How the data was read.
    fingerprint: str
    unlabelled: str | None = None  # the fingerprint of those images
    videos: str | None = None  # the fingerprint of the frames' order, where the model depends on it
    held_out: str | None = None  # the validation images, where the data has no such split
    # What it was read from, and by which release.
    files: dict[str, Files] = {}
    release: str | None = None

    @property
    def fingerprints(self) -> tuple[str, str | None, str | None]:
        return self.fingerprint, self.unlabelled, self.videos


def record_data(dataset: Dataset, unlabelled: Images | None, ordered: bool) -> DataRecord:
    """`ordered` says that the model depends on the order of frames."""
    image_digests = np.concatenate([split.images.digests for split in dataset.splits.values()])
    files = {
        "images": Files.of(image_digests.tolist()),
        "annotations": Files.of(map(file_digest, dataset.annotation_files)),
    }
    if unlabelled is not None:
        files["unlabelled"] = Files.of(unlabelled.digests.tolist())
    return DataRecord(
        fingerprint=dataset.fingerprint(),
        unlabelled=None if unlabelled is None else hashlib.sha256(unlabelled.digests.tobytes()).hexdigest(),
        videos=_order_fingerprint(dataset.splits["train"].images) if ordered else None,
        held_out=dataset.held_out if isinstance(dataset, TrainingData) else None,
        files=files,
        release=__version__,
    )


def _order_fingerprint(images: Images) -> str:
    videos = sorted(video.tolist() for video in sequences(images))
    return hashlib.sha256(repr(videos).encode()).hexdigest()
