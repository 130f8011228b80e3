"""Label files read the same in any encoding."""

import json
from pathlib import Path

import numpy as np
import pytest

from detector import UserError
from detector.config.data_source import DataSource
from detector.data.dataset import open_dataset
from detector.runtime.text import decode
from tests.data.writers import BOX, boxes_of, coco, counts, labelme, picture, put, voc, yolo

NAME = "Fußgänger"
BOXES = [(NAME, *BOX[1:])]


def unescaped(text):
    return json.dumps(json.loads(text), ensure_ascii=False)


SETS = {
    "coco": {"export.json": coco({"a.png": [BOX]}).replace("dog", NAME)},
    "labelme": {"a.json": unescaped(labelme(BOXES))},
    "voc": {"a.xml": voc(BOXES), "ImageSets/Main/train.txt": "a\r\n"},
    "yaml": {"pets.yaml": f"train: .\nnames: [cat, {NAME}]\n", "a.txt": yolo()},
    "darknet": {"a.data": "train = t.txt\n", "t.txt": "a.png\r\n", "a.names": f"cat\r\n{NAME}\r\n", "a.txt": yolo()},
    "list": {"train.txt": "a.png\r\n", "classes.txt": f"cat\n{NAME}", "a.txt": yolo().replace(".", ",")},
    "mot": {"gt/gt.txt": "1,1,60,40,20,20,1,1,1\r\n", "gt/labels.txt": NAME},
}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("style", SETS)
def test_every_format_in_every_encoding(style, encoding):
    picture("set/img1/1.png" if style == "mot" else "set/a.png")
    for name, text in SETS[style].items():
        put(f"set/{name}", text.encode(encoding))
    (split,) = boxes_of("set").values()
    assert list(split.values()) == [BOXES]
    assert counts("set") == {}


@pytest.mark.parametrize(
    ("name", "declared", "encoding"),
    [
        ("łódź", "windows-1250", "cp1250"),
        ("安全帽", "GB2312", "gbk"),
        ("自動車", "Shift_JIS", "cp932"),
        ("猫", "UTF-8", "utf-16"),
    ],
)
def test_xml_that_declares_its_encoding(name, declared, encoding):
    picture("set/a.png")
    text = f'<?xml version="1.0" encoding="{declared}"?>\n' + voc([(name, *BOX[1:])])
    put("set/a.xml", text.encode(encoding))
    assert boxes_of("set") == {"all": {"a": [(name, *BOX[1:])]}}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("niño\ncamión\n", "cp1252"),
        ("человек\nмашина\nвелосипед\n", "cp1251"),  # noqa: RUF001
        ("ねこ\nいぬ\n", "cp932"),
        ("고양이\n강아지\n", "cp949"),
    ],
)
def test_a_guessed_code_page_is_named(cli, text, encoding):
    picture("set/a.png")
    put("set/a.txt", yolo())
    put(f"set/{encoding}/classes.txt", text.encode(encoding))
    result = cli("check", "--data", "set", "--labels-only", "--json")
    assert [category["name"] for category in result.json["classes"]] == text.split()
    assert f"read as {encoding}" in result.err


def test_utf_8_is_never_misread():
    random = np.random.default_rng(0)
    texts = ["", "°\n±\n", "~{ab~}", "+/v8 a", "coding: latin1\né", "№1\n№2"]
    for _ in range(400):
        last = random.choice([0x7F, 0xFF, 0x5FF, 0xD7FF])
        texts.append("".join(map(chr, random.integers(9, last, random.integers(1, 12)))))
    for text in texts:
        assert decode(text.encode(), Path("a.txt")) == text
        assert decode(text.encode("utf-8-sig"), Path("a.txt")) == text


@pytest.mark.parametrize(
    "line", ["1;1;60;40;20,0;20;1;1;0,5", '"1","1","60","40","20","20"', "1,\t1,\t60,40,20,20\n,,,"]
)
def test_mot_saved_from_a_spreadsheet(line):
    picture("set/img1/1.png")
    put("set/gt/gt.TXT", line)
    assert boxes_of("set") == {"all": {"1": [("pedestrian", *BOX[1:])]}}
    assert counts("set") == {}


@pytest.mark.parametrize("style", ["coco", "yaml", "darknet"])
def test_suffixes_in_capitals(style):
    picture("set/a.png")
    for name, text in SETS[style].items():
        put(Path("set", name).with_suffix(Path(name).suffix.upper()), text)
    assert [list(split.values()) for split in boxes_of("set").values()] == [[BOXES]]


def test_a_label_file_that_is_not_recognised_is_named():
    for stem, text in (("a", voc()), ("b", "<annot")):
        picture(f"set/{stem}.png")
        put(f"set/{stem}.xml", text)
    with pytest.raises(UserError, match=r"b\.xml has an image's name, but is damaged"):
        open_dataset("set")
    assert counts(DataSource("set", "background")) == {"unused_label_file": 1, "no_label_file": 1}
