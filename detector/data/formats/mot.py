"""MOTChallenge folders: a video is `NAME/img1/000001.jpg` and so on, with its boxes in `NAME/gt/gt.txt`."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from detector.data.formats.shapes import Annotation, Shape, ShapeSource, categories_of
from detector.data.formats.sources import Item, Layout, SetReader
from detector.data.formats.split_names import path_split, settle
from detector.data.formats.text import read_lines
from detector.data.formats.walk import files_in, is_image
from detector.data.records import Findings
from detector.errors import UserError, brief
from detector.ops.categories import class_name

# MOTChallenge's own classes (Milan et al. 2016). It scores pedestrians alone.
_PEDESTRIAN = 1
_RIDER = 2
_PRAM = 6  # any vehicle without a motor, which only MOT20 takes as a distractor
_LOOKALIKES = frozenset({7, 8, 12})  # static person, distractor, reflection
_LAST_CLASS = 13


class _Row(NamedTuple):
    frame: int
    xyxy: tuple[float, ...]
    considered: bool  # the flag is 0 for a box to ignore
    label: int
    visible: bool


class _Video(NamedTuple):
    labels: Path  # its gt.txt
    folder: Path
    name: str
    rows: list[_Row]
    class_names: list[str]  # from labels.txt, as CVAT writes it


def _is_mot(file: Path) -> bool:
    return file.name.lower() == "gt.txt" and file.absolute().parent.name == "gt"


def _open(data: Path, files: list[Path]) -> Layout:
    layout = Layout()
    videos = [_read_video(file) for file in files]
    challenge_classes = _has_challenge_classes(videos)
    by_split: dict[str, list[Item]] = defaultdict(list)
    annotations: dict[Path, Annotation] = {}
    lost: dict[str, list[str]] = defaultdict(list)
    for video in videos:
        split = path_split(Path(os.path.relpath(video.folder, data)).parts[:-1])
        frames = _annotate_frames(video, challenge_classes, layout.findings())
        annotations |= frames
        by_split[split] += [Item(image, video.labels) for image in frames]
        absent = {row.frame for row in video.rows} - {annotation.frame for annotation in frames.values()}
        lost[split] += [f"frame {frame} of {video.name}" for frame in sorted(absent)]

    frame_folders = sorted([*data.glob("*/img1"), *data.glob("*/*/img1")])
    labelled = {file.parent.parent for file in files}
    unlabelled = [folder.parent for folder in frame_folders if folder.parent not in labelled]
    layout.findings().add("unlisted_image", "videos with no gt/gt.txt, left out", unlabelled)

    categories = categories_of(annotations.values())
    for split, name in settle(by_split).items():
        layout.sources[name] = ShapeSource(
            origin=data, items=by_split[split], categories=categories, by_image=annotations
        )
        layout.lost_images[name] = lost[split]
    return layout


def _read_video(file: Path) -> _Video:
    names_file = file.with_name("labels.txt")
    class_names = [class_name(line) for line in read_lines(names_file)] if names_file.exists() else []
    rows = []
    for number, line in enumerate(read_lines(file), 1):
        cells = _cells(line)
        if not cells:
            continue
        row = _parse_row(cells)
        if row is None or (class_names and row.label > len(class_names)):
            columns = "`frame, id, x, y, width, height, flag, class, visibility`, with a class that exists"
            raise UserError(f"{file}, line {number}: {brief(line)} is not {columns}.")
        rows.append(row)
    if not any(row.visible for row in rows):  # then the tool that wrote them left that column unfilled
        rows = [row._replace(visible=True) for row in rows]
    folder = Path(os.path.normpath(file / "../.."))
    return _Video(labels=file, folder=folder, name=folder.resolve().name, rows=rows, class_names=class_names)


def _cells(line: str) -> list[str]:
    """A spreadsheet may add quotes, and where it parts the cells otherwise, a comma is a decimal point."""
    if re.search(r"\d\"?[;\t]\"?[-\d]", line):
        line = line.replace(",", ".")
    return re.findall(r'[^\s,;"]+', line)


def _parse_row(cells: list[str]) -> _Row | None:
    try:
        frame, _track, x, y, width, height, *rest = map(float, cells)
        if not all(abs(number) < 1e12 for number in (x, y, width, height)):
            return None
        has_class = len(rest) in (2, 3)  # MOT15's ten columns end in world coordinates instead
        return _Row(
            frame=int(frame),
            xyxy=(x, y, x + width, y + height),
            considered=not rest or rest[0] != 0,
            label=max(int(rest[1]), _PEDESTRIAN) if has_class else _PEDESTRIAN,
            visible=len(rest) != 3 or rest[2] != 0,
        )
    except (ValueError, OverflowError):
        return None


def _has_challenge_classes(videos: list[_Video]) -> bool:
    """Other data sets borrow the format, and number classes of their own from 1."""
    rows = [row for video in videos for row in video.rows]
    if any(video.class_names for video in videos) or any(row.label > _LAST_CLASS for row in rows):
        return False
    if all(re.match(r"MOT(16|17|20)-", video.name) for video in videos):
        return True
    considered = {row.label for row in rows if row.considered}
    return considered - _LOOKALIKES == {_PEDESTRIAN}


def _annotate_frames(video: _Video, challenge_classes: bool, findings: Findings) -> dict[Path, Annotation]:
    rows_by_frame = defaultdict(list)
    for row in video.rows:
        rows_by_frame[row.frame].append(row)
    images = _frame_images(video, findings)
    lost = [frame for frame in rows_by_frame if frame not in images]
    findings.add(
        "missing_image",
        "frames with boxes and no image, left out",
        [f"frame {frame} of {video.name}" for frame in lost],
        boxes=sum(len(rows_by_frame[frame]) for frame in lost),
    )
    annotations = {}
    for frame, image in sorted(images.items()):
        shapes = [_shape(row, video, challenge_classes) for row in rows_by_frame[frame]]
        annotations[image] = Annotation(
            shapes=[shape for shape in shapes if shape],
            left_out=["unscored_class"] * shapes.count(None),
            video=video.name,
            frame=frame,
        )
    return annotations


def _frame_images(video: _Video, findings: Findings) -> dict[int, Path]:
    folder = video.folder / "img1"
    images = list(filter(is_image, files_in([folder])))
    if not images and video.rows:  # they are reported as missing when they are needed
        return {row.frame: folder / f"{row.frame:06}.jpg" for row in video.rows}
    numbered = {int(image.stem): image for image in images if image.stem.isdecimal()}
    if not numbered:
        raise UserError(f"{video.folder} has MOT labels, but no frames named by their number, such as img1/000001.jpg.")
    unnumbered = [image for image in images if not image.stem.isdecimal()]
    findings.add("unlisted_image", "images with no frame number, left out", unnumbered)
    return numbered


def _shape(row: _Row, video: _Video, challenge_classes: bool) -> Shape | None:
    if challenge_classes and row.label != _PEDESTRIAN:
        is_pram = row.label == _PRAM and video.name.startswith("MOT20")
        if row.label == _RIDER or row.label in _LOOKALIKES or is_pram:
            return Shape(name="pedestrian", xyxy=row.xyxy, ignored_as="distractor")
        return None

    if video.class_names:
        name = video.class_names[row.label - 1]
    else:
        name = "pedestrian" if row.label == _PEDESTRIAN else f"class_{row.label}"
    if not row.considered:
        return Shape(name=name, xyxy=row.xyxy, ignored_as="difficult_box")
    return Shape(name=name, xyxy=row.xyxy, ignored_as="" if row.visible else "invisible_box")


READER = SetReader(recognises=_is_mot, open=_open, other_names=(("gt/gt.txt", "*/gt/gt.txt", "*/*/gt/gt.txt"),))
