"""A folder of images with no labels at all. Beside other sources, it shows what is no object of any class."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from detector.data.formats.shapes import ShapeSource
from detector.data.formats.sources import Item, Labels, Layout, Source
from detector.data.formats.split_names import IMAGE_WORDS, folder_split, path_split, settle
from detector.data.formats.stray_labels import find_labels
from detector.data.formats.walk import is_image, report_unused_images, walk
from detector.data.records import Findings
from detector.errors import UserError


@dataclass(frozen=True)
class BackgroundSource(Source):
    folder: Path
    images: list[Path]

    def read(self, findings: Findings, labels_only: bool) -> Labels:
        return _without_labels(self.folder, self.images).read(findings, labels_only)

    def label_files(self) -> list[Path]:
        return []

    def is_absent(self) -> bool:
        return False


def open_backgrounds(folder: Path, listed_by: Path | None = None) -> Layout:
    """Labels are also looked for around a data YAML that it is `listed_by`."""
    layout = Layout()
    files = walk(folder, layout.findings())
    images = list(filter(is_image, files))
    if not images:
        raise UserError(f"{folder} has no images and no annotations. Check the path.")
    _refuse_labelled(folder, images, listed_by or _data_set_of(folder))

    by_split = defaultdict(list)
    for image in images:
        by_split[path_split(image.parent.relative_to(folder).parts)].append(image)
    used = settle(by_split)
    for split, name in used.items():
        layout.sources[name] = BackgroundSource(folder, by_split[split])
    left_out = [image for split, split_images in by_split.items() if split not in used for image in split_images]
    report_unused_images([*left_out, *(file for file in files if not is_image(file))], layout.findings())
    return layout


def _without_labels(origin: Path, images: list[Path]) -> ShapeSource:
    items = [Item(image, None) for image in images]
    return ShapeSource(origin=origin, items=items, categories=[], by_image={}, viewer_frame=True)


def _data_set_of(folder: Path) -> Path:
    """Where the labels of `week1/images` or of `images/week1` would be."""
    folder = folder.absolute()
    for above in (folder.parent, folder):
        if above.name.lower() in IMAGE_WORDS or folder_split(above.name):
            return above.parent
    return folder


def _refuse_labelled(folder: Path, images: list[Path], origin: Path) -> None:
    found = find_labels(images, _without_labels(origin, images), Layout())
    opening = f"{folder} would be taken as backgrounds, but its images seem to have labels"
    files = [file for source in found.sources for file in source.label_files()]
    for file in [*files, *(stray.file for stray in found.strays.values())]:
        if not file.is_relative_to(folder.absolute()) and file.stat().st_size:
            raise UserError(f"{opening}, such as {file}. Pass the folder that contains both.")
    if found.strays:
        raise UserError(f"{opening}. {next(iter(found.strays.values())).cause}")
