"""COCO's JSON, as labelling tools write it: one annotation file a split."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from detector.data.formats.coco_file import read_coco
from detector.data.formats.foreign import refuse_foreign
from detector.data.formats.locate import locate_images, sample
from detector.data.formats.sources import Labels, Layout, SetReader, Source, unclear_splits
from detector.data.formats.split_names import UNSPLIT, file_split, settle
from detector.data.formats.text import clean_text, contains, head
from detector.data.records import Findings, Images, texts
from detector.errors import UserError

OTHER_NAMES = ("annotations/*.json", "*.json", "*/*.json", "*/[aA]nnotations/*.json")
_SAMPLED_BYTES = 2**20


@dataclass(frozen=True)
class CocoSource(Source):
    annotations: Path
    images: Path | None = None  # None: look in the usual places
    box_format: str | None = None  # None: COCO's, unless the numbers say otherwise

    def read(self, findings: Findings, labels_only: bool) -> Labels:
        """The labels alone need no image to be found."""
        coco = read_coco(self.annotations, findings)
        split = coco.split
        files: list[str] = []
        if not labels_only:
            files = locate_images(coco.namings, self.annotations, self.images)
            split = replace(split, images=replace(split.images, files=texts(files)))
        return Labels(
            split=split,
            box_format=self.box_format,
            has_images=not labels_only,
            has_areas=True,
            degrees=coco.degrees,
            listed=files,
        )

    def label_files(self) -> list[Path]:
        return [self.annotations]

    def is_absent(self) -> bool:
        """Judged by the first names, as parsing a large file takes long. What a user has described is never stale."""
        start = head(self.annotations, _SAMPLED_BYTES)
        namings = [names for key in (b"file_name", b"path") if (names := _sample_values(key, start))]
        if self.images or self.box_format or not namings:
            return False
        try:
            locate_images(namings, self.annotations)
        except UserError:
            return True
        return False

    def locate(self, images: Images) -> Images:
        located = self.read(Findings(""), labels_only=False).split.images
        files = dict(zip(located.ids, located.files.tolist(), strict=True))
        return replace(images, files=texts([files[image_id] for image_id in images.ids]))


def _sample_values(key: bytes, json_start: bytes) -> list[str]:
    """Some of the paths that a key has, in JSON that is cut off."""
    quoted = re.findall(b'"' + key + rb'"\s*:\s*("[^"]*")', json_start)
    paths = []
    for value in sample(quoted):
        with suppress(ValueError):
            paths.append(clean_text(json.loads(value)))
    return [path.replace("\\", "/") for path in paths if path]


def is_coco(file: Path) -> bool:
    return contains(file, rb'"images"\s*:\s*\[')


def _open(data: Path, files: list[Path]) -> Layout:
    if len(files) == 1:
        if not is_coco(files[0]):
            refuse_foreign(files)
        return Layout({file_split(files[0]): CocoSource(files[0])})
    by_split = defaultdict(list)
    for file in files:
        by_split[file_split(file)].append(file)
    used_as = settle(by_split)
    if UNSPLIT in used_as or any(len(by_split[split]) > 1 for split in used_as):
        raise UserError(unclear_splits(data, files))
    return Layout({name: CocoSource(by_split[split][0]) for split, name in used_as.items()})


READER = SetReader(
    recognises=is_coco,
    open=_open,
    usual_names=(
        ("_annotations.coco.json", "*/_annotations.coco.json"),  # Roboflow
        ("annotations/instances*.json", "*/annotations/instances*.json"),  # COCO and CVAT
        ("result.json", "*/result.json"),  # Label Studio
        ("labels.json", "*/labels.json"),  # FiftyOne
    ),
    other_names=tuple((pattern,) for pattern in OTHER_NAMES),
)
