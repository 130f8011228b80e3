import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import detector
from detector.model.attention import KINDS
from detector.ops.boxes import iou, xywh_to_xyxy
from detector.preprocess.letterbox import letterbox
from tests.support import ANNOTATIONS, liven, network, save


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def video(learnt, name, frames):
    writer = cv2.VideoWriter(name, cv2.VideoWriter.fourcc(*"MJPG"), 12, (160, 160))
    for number in range(frames):
        writer.write(cv2.imread(str(learnt.data / f"valid/{number % 30 + 1:04}.png")))
    writer.release()
    return name


def test_boxes_are_in_the_images_own_pixels(learnt):
    image = cv2.imread(str(learnt.data / "valid/0001.png"))[..., ::-1]
    wide = cv2.resize(cv2.copyMakeBorder(image, 0, 0, 20, 0, cv2.BORDER_CONSTANT, value=(50, 50, 50)), None, fx=3, fy=3)
    truth = [
        a["bbox"]
        for a in json.loads((learnt.data / "valid" / ANNOTATIONS).read_text())["annotations"]
        if a["image_id"] == 1
    ]
    (found,) = detector.load(learnt.weights).predict(wide)
    assert (found.width, found.height) == (540, 480)
    assert (
        iou(np.array([found.detections[0].box]), (xywh_to_xyxy(np.array(truth)) + np.array([20, 0, 20, 0])) * 3).max()
        > 0.7
    )


@pytest.mark.parametrize("seed", range(20))
def test_a_letterbox_is_undone_exactly(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 900, 2).tolist()
    canvas, placement = letterbox(np.zeros((height, width, 3), np.uint8), (96, 160))
    rows, columns = np.nonzero(canvas[..., 0] == 0)
    drawn = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    np.testing.assert_allclose(placement.to_image(drawn), [0, 0, width, height])


def test_folders_patterns_and_an_unreadable_file(cli, learnt):
    for name in ("in/a/x.png", "in/b/x.png", "other/é 1.PNG"):
        Path(name).parent.mkdir(parents=True)
        shutil.copy(learnt.data / "valid/0001.png", name)
    Path("in/a/broken.jpg").write_text("not an image")
    Path("in/broken.mp4").write_text("not a video")
    result = cli("predict", "--weights", learnt.onnx, "--source", "in", "other/*", "--batch", 2, "--json")
    assert result.status == 1 and "broken.jpg" in result.err and "broken.mp4" in result.err
    assert [line["file"] for line in lines(result)] == ["in/a/x.png", "in/b/x.png", "other/é 1.PNG"]
    assert set(lines(result)[0]["detections"][0]) == {"box", "score", "category_id", "name"}
    assert {path.name for path in Path("runs/predict").glob("[!.]*")} == {
        "x.png",
        "x-2.png",
        "é 1.PNG",
        "predictions.jsonl",
    }
    assert Path("runs/predict/predictions.jsonl").read_text() == result.out
    assert cli("predict", "--weights", learnt.onnx, "--source", "in/a/x.png", "--out", "in/a").refused("overwrite")


def test_video(cli, learnt):
    result = cli(
        "predict", "--weights", learnt.onnx, "--source", video(learnt, "a.avi", 11), video(learnt, "b.avi", 3), "--json"
    )
    assert result.status == 0 and [line["frame"] for line in lines(result)] == [*range(11), *range(3)]
    written = cv2.VideoCapture("runs/predict/a.mp4")
    assert (written.get(cv2.CAP_PROP_FRAME_COUNT), written.get(cv2.CAP_PROP_FPS)) == (11, 12)
    whole = Path(video(learnt, "cut.avi", 40)).read_bytes()
    Path("cut.avi").write_bytes(whole[: len(whole) // 2])
    cut = cli("predict", "--weights", learnt.onnx, "--source", "cut.avi")
    assert cut.status == 1 and "cut off" in cut.err


def test_attention_maps_for_every_kind(cli, few, monkeypatch):
    nodes = ["p3", "p4", "p5", "mid4", "out5"]
    kinds = list(KINDS)
    attention = {node: "+".join(kinds[first :: len(nodes)]) for first, node in enumerate(nodes)}
    # Rendering is most of the time, and the video test renders its maps.
    monkeypatch.setattr("detector.inference.attention_maps.render", lambda figure: str(len(figure.axes)).encode())
    weights = save(liven(network(attention=attention)), Path("w.safetensors"))
    predict = ["predict", "--weights", weights, "--source", few / "valid/0001.png", "--conf", 0, "--json"]
    explained = cli(*predict, "--attention-maps", "--point", 30, 40)
    drawn = {path.name: int(path.read_text()) for path in Path("runs/predict").glob("0001.*.png")}
    assert set(drawn) == {f"0001.{nodes[number % len(nodes)]}-{kind}.png" for number, kind in enumerate(kinds)}
    assert len(drawn) == len(KINDS) and all(drawn.values())
    assert explained.json == cli(*predict).json
