"""The Python API, as an application uses it."""

import io
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import detector
from detector.data.dataset import open_split
from detector.evaluation.detections import detect_split
from detector.evaluation.json_lines import read_json_lines
from detector.evaluation.scores import score
from detector.inference.onnx_engine import OnnxEngine
from detector.inference.pipeline import Pipeline
from detector.media.images import read_image
from detector.ops.boxes import xywh_to_xyxy
from tests.inference.helpers import script
from tests.support import write_video


@pytest.fixture
def model(learnt):
    return detector.load(learnt.onnx)


@pytest.fixture
def rgb(learnt):
    return read_image(learnt.data / "valid/0002.png")[:131].copy()


def encoded(pixels, kind):
    Image.fromarray(pixels).save(buffer := io.BytesIO(), kind)
    return buffer.getvalue()


def test_every_lossless_form_gives_the_same_boxes(model, rgb):
    Path("in").mkdir()
    Path("in/a.png").write_bytes(encoded(rgb, "png"))
    planes, image = torch.from_numpy(rgb).permute(2, 0, 1), Image.fromarray(rgb)
    forms = [
        "in/a.png",
        Path("in/a.png"),
        "in",
        "in/*.png",
        encoded(rgb, "bmp"),
        bytearray(encoded(rgb, "tiff")),
        image,
        image.convert("RGBA"),
        np.asarray(image.convert("RGBA")),
        rgb / 255,
        rgb.astype(int),
        np.asfortranarray(rgb),
        rgb.astype(np.uint16) * 257,
        rgb[None],
        planes,
        planes / 255,
        (planes / 255)[None].requires_grad_(),
        iter([rgb]),
    ]
    (wanted,) = model.predict(rgb)
    assert len(wanted.boxes) and [model.names[label] for label in wanted.class_ids] == [
        d.name for d in wanted.detections
    ]
    for form in forms:
        assert [own.detections for own in model.predict(form)] == [wanted.detections]
    assert model.predict(cv2.imread("in/a.png"), bgr=True) == [wanted] != model.predict(cv2.imread("in/a.png"))
    grey = rgb.max(2)
    greys = model.predict(
        [np.dstack([grey] * 3), grey, grey[..., None], Image.fromarray(grey), torch.tensor(grey)[None]]
    )
    assert greys[0].detections and all(own == greys[0] for own in greys)


@pytest.mark.parametrize(
    "thing",
    [
        None,
        3.5,
        {"a": 1},
        b"text",
        "nowhere.png",
        np.zeros(5),
        np.zeros((0, 4, 3)),
        np.zeros((8, 8, 5)),
        [[1, 2]],
        np.full((8, 8, 3), np.nan),
        np.full((8, 8, 3), -1.0),
        np.array([["a"]]),
        torch.tensor(1.0),
        Image.new("L", (0, 0)),
    ],
)
def test_what_is_no_picture(model, thing):
    with pytest.raises(detector.UserError):
        model.predict(thing)


def test_results_are_filtered_drawn_and_handed_to_supervision(learnt, model, rgb):
    (found,) = model.predict(rgb, conf=0.01)
    name = found.detections[0].name
    (only,) = model.predict(rgb, conf=0.01, classes=[name])
    assert found.filter(name) != found and {detection.name for detection in only.detections} == {name}
    np.testing.assert_allclose(only.scores, found.filter(name).scores, atol=1e-5)
    with pytest.raises(detector.UserError, match="Did you mean 'circle'"):
        model.predict(rgb, classes="cirle")
    assert (found.plot() != rgb).any()
    np.testing.assert_array_equal(model.predict(rgb[..., ::-1], 0.01, bgr=True)[0].plot()[..., ::-1], found.plot())
    np.testing.assert_array_equal(found.to_supervision().xyxy, found.boxes)
    assert len(model.predict(rgb, conf=1)[0].to_supervision()) == 0
    assert isinstance(detector.load(learnt.weights).module, torch.nn.Module)


def test_the_counting_example(learnt):
    frames = np.full((40, 160, 160, 3), 40, np.uint8)
    for number, frame in enumerate(frames):
        for x, y in ((20 + 3 * number, 26), (24 + 3 * number, 80), (140 - 3 * number, 134)):
            cv2.circle(frame, (x, y), 17, (255, 200, 90), cv2.FILLED)
    printed = script("count_objects.py", learnt.onnx, write_video("a.mkv", frames))
    assert printed == "2 crossed to the right, and 1 to the left.\n"


def test_an_endless_iterator_is_read_a_frame_at_a_time(model, rgb):
    taken = []
    stream = model.stream(taken.append(1) or rgb for _ in range(10**9))
    assert [next(stream).frame for _ in range(3)] == [0, 1, 2] and len(taken) == 3


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_predictions_read_back_as_a_data_set(cli, learnt, few, form):
    import supervision

    done = cli(
        "predict", "--weights", learnt.onnx, "--source", few / "valid", "--format", form, "--out", "set", "--json"
    )
    wanted = {Path(own["file"]).name: own["detections"] for own in map(json.loads, done.out.splitlines())}
    split, classes = open_split("set")
    if form == "coco":
        theirs = supervision.DetectionDataset.from_coco("set", "set/_annotations.coco.json")
    else:
        theirs = supervision.DetectionDataset.from_yolo("set/images", "set/labels", "set/data.yaml")
    assert len(split) == len(theirs) == 5 and "No problems" in cli("check", "--data", "set").out
    for position, file in enumerate(split.images.files):
        own, objects = wanted[Path(file).name], split.objects.of(position)
        (read,) = (found for path, found in theirs.annotations.items() if Path(path).name == Path(file).name)
        for boxes in (xywh_to_xyxy(objects.xywh), read.xyxy):
            np.testing.assert_allclose(boxes, [found["box"] for found in own], atol=0.011)
        names = [found["name"] for found in own]
        assert [classes[i].name for i in objects.labels] == [theirs.classes[i] for i in read.class_id] == names


def test_val_reads_our_json_lines(cli, learnt, few):
    cli(
        "predict", "--weights", learnt.onnx, "--source", few / "valid", "--conf", 0.001, "--draw", "false", "--out", "o"
    )
    split, classes = open_split(str(few), "val")
    read = read_json_lines(Path("o/predictions.jsonl"), split, classes)
    # The lines round corners to 0.01 px, which can move an IoU across a threshold, so boxes are compared and not mAP.
    direct = detect_split(Pipeline(OnnxEngine(learnt.onnx)), split, classes)
    for column, wanted, tolerance in zip(read, direct, (0, 0.011, 0, 0), strict=True):
        np.testing.assert_allclose(column, wanted, atol=tolerance)
    assert 0.2 < detector.validate(data=few, predictions="o/predictions.jsonl").ap == score(split, classes, read).ap
