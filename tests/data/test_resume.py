"""A run of release 0.1 resumes where its data now reads differently. The fingerprints are that release's own."""

import json
import os
from pathlib import Path

import pytest

from detector.data.resume import open_to_resume
from tests.data.test_accounting import HEIC
from tests.data.writers import BOX, coco, put, yolo
from tests.support import ROOT

YAML = "train: images/train\nnames: [cat, dog]\n"


def pgm(path, level, deep=False):
    """Written by hand, as an encoder's bytes may change with its version."""
    pixels = b"".join(bytes([30] * deep + [level + 5 * row]) * 20 for row in range(16))
    put(path, f"P5 20 16 {65535 if deep else 255}\n".encode() + pixels)


def base(line=None, deep=False, yaml=YAML):
    for number in range(5):
        pgm(f"set/images/train/{number}.pgm", number, deep)
        put(f"set/labels/train/{number}.txt", line or yolo())
    put("set/data.yaml", yaml)


def pose():
    base("1 0.7 0.7 0.2 0.2 0.65 0.65 0.75 0.75", yaml=f"{YAML}kpt_shape: [2, 2]")


def pose_now_refused():
    base("1 0.7 0.7 0.2 0.2 0.65 0.65 0.75 0.75")


def thermal():
    base(deep=True)


def validation_key():
    base(yaml=f"{YAML}validation: images/val")
    pgm("set/images/val/9.pgm", 9)
    put("set/labels/val/9.txt", yolo())


def passed_over_files():
    base()
    put("set/images/train/phone.heic", HEIC)
    pgm("set/images/train/.old/7.pgm", 7)
    pgm("outside/8.pgm", 8)
    os.symlink("../../../outside", "set/images/train/link")


def moved_list():
    base(yaml=YAML.replace("images/train", "list.txt"))
    pgm("set/images/more/7.pgm", 7)
    put("set/list.txt", "".join(f"images/train/{number}.pgm\n" for number in range(5)) + "data/images/more/7.pgm")


def coco_with_heic():
    base()
    put("set/images/phone.heic", HEIC)
    files = ["phone.heic", *(f"train/{number}.pgm" for number in range(5))]
    put("set/labels.json", coco({file: [(BOX[0], 2, 2, 9, 9)] for file in files}))


RELEASED = {
    pose: "4e441a1c2372325ee24a5e6c97433d5972d1cad6422c6d31bfa3b6640d701cc4",
    pose_now_refused: "4e441a1c2372325ee24a5e6c97433d5972d1cad6422c6d31bfa3b6640d701cc4",
    thermal: "e567414680e5e98193ab65361f64a92bbfaa6d0676d9ff7364739597733d93cf",
    validation_key: "2c606c0af80a2a68a679d81339e463b1ee745c322f06d4cf605975aadb1c61f9",
    passed_over_files: "77aa5cf08ca0ed2f15e97e2ba6247fe5fb34919949f20a1e92ce4171b6d8c499",
    moved_list: "2c606c0af80a2a68a679d81339e463b1ee745c322f06d4cf605975aadb1c61f9",
    coco_with_heic: "ceecf5ac2d93f63bde3198ed71e53765eaa37f76689b2e0448ab6682596a1ea2",
}


@pytest.mark.parametrize("write", RELEASED)
def test_a_released_run_keeps_its_reading_and_says_so(write, caplog):
    write()
    dataset = open_to_resume("set", RELEASED[write], released=True, imgsz=640)
    assert dataset.fingerprint() == RELEASED[write] and dataset.pixel_range is None
    assert "now reads differently" in caplog.text
    if write is not pose_now_refused:
        assert open_to_resume("set", RELEASED[write], released=False, imgsz=640) is None
        pgm("set/images/train/0.pgm", 50)
        assert open_to_resume("set", RELEASED[write], released=True, imgsz=640) is None


@pytest.mark.parametrize(("imgsz", "thin"), [(640, False), (8, True)])
def test_data_that_reads_the_same_is_remarked_on_only_for_thin_boxes(caplog, imgsz, thin):
    stored = Path(ROOT, "tests/stored/1")
    fingerprint = json.loads((stored / "run/run.json").read_text())["data"]
    assert open_to_resume(stored / "data", fingerprint, released=True, imgsz=imgsz)
    assert ("reads differently" in caplog.text) == thin
