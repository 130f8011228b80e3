"""`detector convert --data`: write a data set as it was read, for other tools."""

import logging
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from detector.commands.writers.dataset import write_coco, write_yolo
from detector.commands.writers.staging import Staging
from detector.config.data_source import DataSource
from detector.data.dataset import open_dataset, reported
from detector.data.formats.walk import is_image, walk
from detector.data.records import Dataset, Findings
from detector.errors import UserError, some
from detector.runtime.files import scratch_path, sole_writer
from detector.runtime.outputs import OutputFolder, OutputKind, open_out

log = logging.getLogger(__name__)

_WRITERS = {"coco": write_coco, "yolo": write_yolo}
_LABEL_SUFFIXES = (".json", ".txt", ".xml", ".yaml", ".yml")


@dataclass(frozen=True)
class ConvertedData:
    out: Path
    format: str
    classes: list[str]
    images: dict[str, int]  # by split
    boxes: dict[str, int]


def convert_data(data: DataSource, label_format: str | None, out: str | Path) -> ConvertedData:
    if label_format is None:
        raise UserError(f"--format is required with --data: {' or '.join(_WRITERS)}.")
    folder = open_out(out, OutputKind.DATA_SET)
    earlier = _earlier_files(folder)
    dataset = reported(open_dataset(data))
    _refuse_own_input(dataset, folder.path)
    dataset = replace(dataset, splits={name: split for name, split in dataset.splits.items() if len(split)})
    _warn_of_unknown_classes(dataset)

    with sole_writer(folder.path), scratch_path(folder.path) as claimed, closing(Staging(folder, claimed)) as staging:
        _WRITERS[label_format](dataset, staging)
        staging.commit(left_out=())
        _remove(earlier - staging.names, folder)
    return ConvertedData(
        out=folder.path,
        format=label_format,
        classes=[category.name for category in dataset.classes],
        images={name: len(split) for name, split in dataset.splits.items()},
        boxes={name: int(split.objects.usable.sum()) for name, split in dataset.splits.items()},
    )


def _earlier_files(folder: OutputFolder) -> set[str]:
    """Any image or label that stayed in the folder would be read as a part of the new data set."""
    files = walk(folder.path, Findings("")) if folder.path.is_dir() else []
    files = [file for file in files if is_image(file) or file.suffix.lower() in _LABEL_SUFFIXES]
    names = {file.relative_to(folder.path).as_posix() for file in files}
    if foreign := next(filter(folder.is_taken, sorted(names)), None):
        raise UserError(
            f"{folder.path} has files that `convert` did not write as they are now, such as {foreign}, and they would "
            "mix with the data set. Choose another --out."
        )
    return names


def _remove(names: set[str], folder: OutputFolder) -> None:
    """With the subfolders that they leave empty."""
    for name in names:
        folder.remove(name)
    for subfolder in sorted({above for name in names for above in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):
            (folder.path / subfolder).rmdir()


def _refuse_own_input(dataset: Dataset, out: Path) -> None:
    folders = {Path(file).parent for split in dataset.splits.values() for file in split.images.files.tolist()}
    if any(folder.resolve().is_relative_to(out.resolve()) for folder in folders):
        raise UserError(f"--out {out} holds images of --data, which would be replaced. Choose another --out.")


def _warn_of_unknown_classes(dataset: Dataset) -> None:
    masks = [split.images.unknown for split in dataset.splits.values() if split.images.unknown.any()]
    if not masks:
        return
    names = [category.name for label, category in enumerate(dataset.classes) if any(m[:, label].any() for m in masks)]
    images = sum(int(mask.any(axis=1).sum()) for mask in masks)
    log.warning(
        f"{images:,} images are not labelled for some of {some(names, 8)}. The format cannot say so, and whatever "
        "trains on it takes those objects for background. To train here, pass the sources themselves as --data."
    )
