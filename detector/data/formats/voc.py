"""Read one image's labels in Pascal VOC's XML."""

import math
import re
from pathlib import Path
from xml.etree import ElementTree

from detector.data.formats.sources import Annotation, Shape
from detector.data.formats.text import head
from detector.errors import UserError
from detector.ops.categories import class_name
from detector.runtime import limits
from detector.runtime.files import read_bounded

_SIDES = "xmin", "ymin", "xmax", "ymax"


def is_voc(file: Path) -> bool:
    return file.suffix.lower() == ".xml" and re.search(r"<annotation[\s/>]", head(file)) is not None


def read_voc(path: Path) -> Annotation:
    """xyxy is taken as written: the challenge counted pixels from 1, but a file does not say whether it does."""
    try:
        root = ElementTree.fromstring(read_bounded(path, limits.ANNOTATION_BYTES, "The label file"))
    except (ElementTree.ParseError, ValueError, LookupError) as error:  # the last two come from its stated encoding
        raise UserError(f"{path} is not valid XML: {error}. Fix it there, or export it again.") from None
    shapes, left_out = [], []
    for number, element in enumerate(root.iterfind("object"), 1):
        where = f"{path}, object number {number}"
        name = class_name(element.findtext("name", ""))
        if not name:
            raise UserError(f"{where} has no <name>. Give it a class.")
        left_out += ["part_box"] * len(element.findall("part/bndbox"))
        if element.find("bndbox") is None:
            left_out.append("not_a_box")
            continue
        xyxy = tuple(_number(element.findtext(f"bndbox/{side}")) for side in _SIDES)
        if not all(abs(value) < 1e12 for value in xyxy):
            raise UserError(f"{where} needs a number in each of {', '.join(_SIDES)}. Fix its <bndbox>.")
        difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        shapes.append(Shape(name, xyxy, difficult))
    height, width = (_number(root.findtext(f"size/{side}")) for side in ("height", "width"))
    size = (round(height), round(width)) if 0 < height < 2**31 and 0 < width < 2**31 else (0, 0)
    return Annotation(root.findtext("filename", "").strip(), size, shapes, left_out)


def _number(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return math.nan
