"""Name the label formats that are not read, with the way to one that is."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from detector.data.formats.text import head
from detector.errors import UserError

_SAMPLED_FILES = 20


class _Format(NamedTuple):
    name: str
    suffixes: str
    pattern: str  # found in the file's start
    conversion: str


READ_FORMATS = "The formats that are read are COCO JSON, YOLO text, Pascal VOC XML, labelme JSON and MOT."
YOLO_LINE = "`class x_centre y_centre width height`, with a class number and fractions of the image's size"
_TO_YOLO = f"Rewrite each line as YOLO's {YOLO_LINE}"
_DATUMARO = "Convert it to COCO with Datumaro (`datum convert`)"
_SCRIPT = "Write its boxes as COCO JSON, or as YOLO .txt files"
_MOT = "Put it at NAME/gt/gt.txt, with the frames in NAME/img1"
_NUMBER = r"-?\d+(\.\d*)?"
_FOUR_NUMBERS = rf"{_NUMBER}([ \t,]+{_NUMBER}){{3}}"
_NAME = r"[^\d\s,#{<][^\r\n,:=]*"
_LINE_END = r"[ \t]*(\r|\n|\Z)"
_VOTT_KEYS = r'"asset"\s*:\s*\{|"(securityToken|inputTags|visitedFrames)"|"frames"\s*:\s*\{[\s\S]*"x1"'
# The first that matches decides.
_FORMATS = (
    _Format("an archive", ".zip .tar .gz .tgz .bz2 .xz .7z .rar", "", "Unpack it, and pass the folder"),
    _Format("in CVAT's XML format", ".xml", r"<annotations>", "Export it from CVAT as COCO 1.0"),
    _Format("in MIT LabelMe's XML format", ".xml", r"<annotation[\s>][\s\S]*<(pt|segm|imagesize)>", _DATUMARO),
    _Format("in dlib's XML format", ".xml", r"<dataset>[\s\S]*<images>", _SCRIPT),
    _Format("in Label Studio's own JSON format", ".json", r'"rectanglelabels"|"from_name"', "Export it as COCO"),
    _Format("in CreateML's format", ".json", r'\A\s*\[[\s\S]*"coordinates"', "Export it as COCO, or use Datumaro"),
    _Format("in VIA's format", ".json .csv", r"_via_|shape_attributes", "Export it from VIA as COCO"),
    _Format("in VoTT's format", ".json .vott", _VOTT_KEYS, "Export it from VoTT as Pascal VOC"),
    _Format("in Supervisely's format", ".json", r'"classTitle"|"geometryType"', "Export it from there as COCO"),
    _Format("in BDD100K's format", ".json", r'"box2d"', "Convert it to COCO with FiftyOne or bdd100k's `to_coco`"),
    _Format("GeoJSON", ".json .geojson", r'"FeatureCollection"', f"{_SCRIPT}, in pixels"),
    _Format("in Datumaro's format", ".json", r'"dm_format_version"|"items"\s*:\s*\[', _DATUMARO),
    _Format("in JSON Lines", ".jsonl .ndjson .odgt .manifest", "", _SCRIPT),
    _Format("in TensorFlow's TFRecord format", ".tfrecord .tfrecords .record", "", _DATUMARO),
    _Format("a Parquet or Arrow table", ".parquet .arrow", "", f"Save its images as files. {_SCRIPT}"),
    _Format("in Open Images' CSV format", ".csv", r"ImageID.*LabelName", _DATUMARO),
    _Format("a CSV table", ".csv .tsv", "", _SCRIPT),
    _Format("in KITTI's format", ".txt", rf"\A[A-Za-z_]+( {_NUMBER}){{14}}", _DATUMARO),
    _Format("in DOTA's format", ".txt", rf"(?m)^({_NUMBER} ){{8}}[A-Za-z]", _DATUMARO),
    _Format("in MOT's format outside its folders", ".txt", rf"\A({_NUMBER}, ?){{8,9}}{_NUMBER}", _MOT),
    _Format("in VisDrone's format", ".txt", r"\A(\d+,){7}\d+", _SCRIPT),
    _Format("in the format of Keras YOLO and YOLOv4 PyTorch", ".txt", r"\A.+\.\w+ (\d+,){4}\d+", _SCRIPT),
    _Format("in WIDER FACE's format", ".txt", r"\A.+\.jpg\s+\d+\s+(\d+ ){9}", _DATUMARO),
    _Format("text of the form `x0,y0,x1,y1,class`", ".txt", rf"\A({_NUMBER}, ?){{4}}\d+{_LINE_END}", _TO_YOLO),
    _Format("text of the form `x0 y0 x1 y1 name`", ".txt", rf"\A{_FOUR_NUMBERS}[ \t,]+{_NAME}{_LINE_END}", _TO_YOLO),
    _Format("text with a class name before each box", ".txt", rf"\A{_NAME}[ \t,]{_FOUR_NUMBERS}{_LINE_END}", _TO_YOLO),
)


def describe_foreign(file: Path) -> str | None:
    """What the file seems to be and how to convert it, if it is in one of these formats."""
    candidates = [known for known in _FORMATS if file.suffix.lower() in known.suffixes.split()]
    start = head(file, 2**13) if candidates else b""
    for known in candidates:
        if re.search(known.pattern.encode(), start):
            return f"{file} seems to be {known.name}, which is not read. {known.conversion}."
    return None


def refuse_foreign(files: Iterable[Path]) -> None:
    """Returns if no file is in one of these formats."""
    for file in first_of_each(files, lambda file: file.suffix.lower()):
        if description := describe_foreign(file):
            raise UserError(f"{description} {READ_FORMATS}")


def first_of_each(files: Iterable[Path], kind_of: Callable[[Path], Hashable]) -> Iterator[Path]:
    """Enough files of each kind to tell their format."""
    taken: Counter[Hashable] = Counter()
    for file in files:
        kind = kind_of(file)
        taken[kind] += 1
        if taken[kind] <= _SAMPLED_FILES:
            yield file
