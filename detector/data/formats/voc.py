"""Pascal VOC's XML: one file an image."""

import math
import re
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from detector.data.formats.attributes import attributes_of, is_ignored, rotation
from detector.data.formats.foreign import refuse_foreign
from detector.data.formats.paths import parts_of
from detector.data.formats.shapes import Annotation, Shape, shape_reader
from detector.data.formats.text import head, stated_size, to_number
from detector.errors import UserError
from detector.ops.categories import class_name
from detector.runtime import limits
from detector.runtime.files import read_bounded
from detector.runtime.text import decode

_SIDES = ("xmin", "ymin", "xmax", "ymax")
_SHAPE_TAGS = ("bndbox", "robndbox", "polygon", "part")
_XML_ERRORS = (ElementTree.ParseError, ValueError, LookupError)  # the last two come from a declared encoding


def _is_voc(file: Path) -> bool:
    return file.suffix.lower() == ".xml" and re.search(rb"<annotation[\s/>]", head(file)) is not None


def _read(path: Path) -> Annotation:
    root = _parse(path)
    _refuse_unread_boxes(root, path)
    shapes = []
    left_out = []
    for number, element in enumerate(root.iterfind("object"), 1):
        left_out += ["part_box"] * len(element.findall("part/bndbox"))
        if shape := _shape(element, f"{path}, object number {number}"):
            shapes.append(shape)
        else:
            left_out.append("not_a_box")
    size = stated_size(root.findtext("size/height"), root.findtext("size/width"))
    return Annotation(shapes=shapes, left_out=left_out, image=_stated_image(root), size=size)


def _parse(path: Path) -> Element:
    content = read_bounded(path, limits.ANNOTATION_BYTES, "The label file")
    with suppress(*_XML_ERRORS):
        return ElementTree.fromstring(content)
    # The parser knows no East Asian code page, and scripts on Windows save one without declaring it.
    declaration = re.match(rb"\s*<\?xml[^>]*encoding=.(?!(?i:utf))([-\w]+)", content)
    text = decode(content, path, declaration[1].decode() if declaration else None)
    try:
        return ElementTree.fromstring(text.lstrip())
    except _XML_ERRORS as error:
        raise UserError(f"{path} is not valid XML: {error}. Fix it there, or export it again.") from None


def _refuse_unread_boxes(root: Element, path: Path) -> None:
    """Other formats have an <annotation> too. With their boxes passed over, the image would be background."""
    if any(root.find(tag) is not None for tag in ("object/polygon/pt", "object/segm")):
        refuse_foreign([path])
    for child in root:
        if child.tag == "object" and any(child.find(tag) is not None for tag in _SHAPE_TAGS):
            continue
        if any(element.tag.lower() == "xmin" for element in child.iter()):
            holders = [element.tag for element in child.iter() if len(element)]
            found = "".join(f"<{tag}>" for tag in holders[:3])
            raise UserError(f"{path} has a box in {found}, but Pascal VOC's are in <object><bndbox>. Rename the tags.")


def _stated_image(root: Element) -> str:
    """With its folder, which tells it from a namesake."""
    name = root.findtext("filename", "").strip()
    if len(parts_of(name)) != 1:
        return name
    folders = parts_of(root.findtext("path", ""))[:-1] or parts_of(root.findtext("folder", "").strip())
    return "/".join([*folders, name])


def _shape(element: Element, where: str) -> Shape | None:
    """Corners are taken as written: the challenge counted pixels from 1, but a file does not say whether it does."""
    name = class_name(element.findtext("name", ""))
    if not name:
        raise UserError(f"{where} has no <name>. Give it a class.")
    attributes = _attributes(element)
    degrees = 0.0
    if element.find("bndbox/xmin") is None and (corners := _around_points(element)):
        xyxy = corners
    elif (box := element.find("bndbox")) is not None:
        xyxy = _numbers(box, _SIDES, where)
        degrees = rotation(attributes)
    elif (box := element.find("robndbox")) is not None:  # roLabelImg's
        x, y, width, height, radians = _numbers(box, ("cx", "cy", "w", "h", "angle"), where)
        xyxy = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        degrees = math.degrees(radians)
    else:
        return None
    return Shape(name=name, xyxy=xyxy, ignored_as="difficult_box" if is_ignored(attributes) else "", degrees=degrees)


def _attributes(element: Element) -> dict[str, object]:
    listed = {entry.findtext("name", ""): entry.findtext("value") for entry in element.iterfind("attributes/attribute")}
    children = {child.tag: child.text for child in element}
    return attributes_of(children | {"attributes": listed})


def _numbers(box: Element, tags: tuple[str, ...], where: str) -> tuple[float, ...]:
    numbers = tuple(to_number(box.findtext(tag)) for tag in tags)
    if not all(abs(number) < 1e12 for number in numbers):
        raise UserError(f"{where} needs a number in each of {', '.join(tags)}. Fix its <{box.tag}>.")
    return numbers


def _around_points(element: Element) -> tuple[float, ...] | None:
    """For a rotated box or a polygon that is given as <x1>, <y1>, <x2> and so on."""
    coordinates = element.findall("bndbox/*") or element.findall("polygon/*")
    xs = [to_number(child.text) for child in coordinates if re.fullmatch(r"x\d+", child.tag)]
    ys = [to_number(child.text) for child in coordinates if re.fullmatch(r"y\d+", child.tag)]
    if len(xs) < 2 or len(xs) != len(ys) or not all(abs(number) < 1e12 for number in xs + ys):
        return None
    return min(xs), min(ys), max(xs), max(ys)


READER = shape_reader("Pascal VOC", _is_voc, _read)
