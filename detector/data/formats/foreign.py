"""Name the label formats that are not read, with the way to one that is."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from detector.data.formats.text import head
from detector.errors import UserError

SAMPLED_FILES = 20  # of each suffix


class _Format(NamedTuple):
    name: str
    suffixes: str
    pattern: str  # found in the file's start
    conversion: str


_DATUMARO = "Convert it to COCO with Datumaro (`datum convert`)"
_SCRIPT = "Write its boxes as COCO JSON, or as YOLO .txt files"
_MOT = "Put it at NAME/gt/gt.txt, with the frames in NAME/img1"
_NUMBER = r"-?\d+(\.\d*)?"
# The first that matches decides.
_FORMATS = (
    _Format("an archive", ".zip .tar .gz .tgz .bz2 .xz .7z .rar", "", "Unpack it, and pass the folder"),
    _Format("in CVAT's XML format", ".xml", r"<annotations>", "Export it from CVAT as COCO 1.0"),
    _Format("in dlib's XML format", ".xml", r"<dataset>[\s\S]*<images>", _SCRIPT),
    _Format("in Label Studio's own JSON format", ".json", r'"rectanglelabels"|"from_name"', "Export it as COCO"),
    _Format("in CreateML's format", ".json", r'\A\s*\[[\s\S]*"coordinates"', "Export it as COCO, or use Datumaro"),
    _Format("in VIA's format", ".json .csv", r"_via_|shape_attributes", "Export it from VIA as COCO"),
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
)


def refuse_foreign(files: Iterable[Path]) -> None:
    """Returns if no file is of a known format."""
    tried: Counter[str] = Counter()
    for file in files:
        suffix = file.suffix.lower()
        candidates = [known for known in _FORMATS if suffix in known.suffixes.split()]
        tried[suffix] += 1
        if not candidates or tried[suffix] > SAMPLED_FILES:
            continue
        start = head(file, 2**13)
        for known in candidates:
            if re.search(known.pattern.encode(), start):
                raise UserError(f"{file} is {known.name}, which is not read. {known.conversion}.")
