"""Images without labels, which only a teacher can train on."""

import logging
from dataclasses import replace
from functools import reduce
from pathlib import Path

import numpy as np

from detector.data import audit
from detector.data.finding import find_sources
from detector.data.formats.walk import is_image, walk
from detector.data.records import Dataset, Findings, Images, Split
from detector.data.splitting.groups import find_groups
from detector.data.splitting.leaks import read_images
from detector.data.splitting.pairs import spread
from detector.errors import UserError
from detector.runtime.files import existing

log = logging.getLogger(__name__)


def open_unlabelled(folder: str | Path, dataset: Dataset) -> Images:
    """The images under a folder, less those that have labels, and the near copies of any that may be scored."""
    folder = existing(folder, "The --unlabelled folder")
    if not folder.is_dir():
        raise UserError(f"--unlabelled {folder} is a file. Name a folder of images.")
    findings = Findings("unlabelled")
    train = dataset.splits["train"]
    images = _read_folder(folder, train, findings)

    is_labelled = np.isin(images.pixel_digests, train.images.pixel_digests)
    findings.add("overlap", "copies of images in 'train', left out", images.files[is_labelled])
    images = images.take(~is_labelled)
    is_kept = np.ones(len(images.files), bool)
    for name, is_copy in _near_copies(images, train.images, _scored_splits(dataset)).items():
        findings.add("overlap", f"copies of images in '{name}', left out", images.files[is_copy & is_kept])
        is_kept &= ~is_copy

    for problem in findings.problems:
        log.warning(str(problem))
    if not is_kept.any():
        raise UserError(f"--unlabelled {folder} holds no images beyond those of --data. Check the path.")
    return replace(images.take(is_kept), pixel_range=dataset.pixel_range)


def _read_folder(folder: Path, train: Split, findings: Findings) -> Images:
    files = walk(folder, findings)
    findings.add("other_file", "files that are not images, left out", [file for file in files if not is_image(file)])
    images = Images.of_files([file for file in files if is_image(file)])
    if not len(images.files):
        return images
    split = Split(name="unlabelled", source=folder, images=images, objects=train.objects.take(slice(0)), categories=[])
    return audit.audit_images(split, findings, decode=True, viewer_frame=True).images


def _scored_splits(dataset: Dataset) -> dict[str, Images]:
    """`val`, and the splits such as `test` that training does not open."""
    scored = {name: split.images for name, split in dataset.splits.items() if name != "train"}
    found = find_sources(dataset.source)
    names = found.split_names
    for name in names if len(names) > 1 else ():
        if name not in dataset.splits and (images := read_images(found, name)) is not None:
            scored[name] = images
    return scored


def _near_copies(unlabelled: Images, training: Images, scored: dict[str, Images]) -> dict[str, np.ndarray]:
    """For each scored split, which of the unlabelled images belong with one of its own."""
    sets = [unlabelled, training, *scored.values()]
    grouping = find_groups(reduce(Images.joined, sets))
    owners = np.repeat(np.arange(len(sets)), [len(images.files) for images in sets])
    # From a fixed camera, every picture is like the scored ones, and the training images are no less so.
    is_camera = spread(owners == 1, grouping.groups) & grouping.is_large
    copies = {}
    for number, name in enumerate(scored, 2):
        is_scored = owners == number
        is_copy = np.where(is_camera, spread(is_scored, grouping.sources), spread(is_scored, grouping.groups))
        copies[name] = is_copy[owners == 0]
    return copies
