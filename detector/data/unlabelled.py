"""Images without labels, which only a teacher can train on."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from detector.data import audit
from detector.data.formats.walk import is_image, walk
from detector.data.records import Dataset, Findings, Images, Split
from detector.errors import UserError
from detector.runtime.files import existing

log = logging.getLogger(__name__)


def open_unlabelled(folder: str | Path, dataset: Dataset) -> Images:
    """All the images under a folder, less those that are validated on and those that have labels."""
    folder, train = existing(folder, "The --unlabelled folder"), dataset.splits["train"]
    if not folder.is_dir():
        raise UserError(f"--unlabelled {folder} is a file. Name a folder of images.")
    findings = Findings("unlabelled")
    files = walk(folder, findings)
    findings.add("other_file", "files that are not images, left out", [file for file in files if not is_image(file)])
    images = Images.of_files([file for file in files if is_image(file)])
    if len(images.files):
        split = Split("unlabelled", folder, images, train.objects.take(slice(0)), [])
        images = audit.audit_images(split, findings, decode=True, viewer_frame=True).images
    for name, split in dataset.splits.items():
        copies = np.isin(images.digests, split.images.digests)
        findings.add("overlap", f"copies of images in '{name}', left out", images.files[copies])
        images = images.take(~copies)
    for problem in findings.problems:
        log.warning(str(problem))
    if not len(images.files):
        raise UserError(f"--unlabelled {folder} holds no images beyond those of --data. Check the path.")
    return replace(images, pixel_range=dataset.pixel_range)
