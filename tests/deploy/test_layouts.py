"""Each layout, in our own commands and in the runtimes that this environment has. `make fresh` runs the others."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import detector
from detector.deploy import onnx_graph
from detector.deploy.equalisation import equalised
from detector.deploy.int8_errors import OutputError
from detector.deploy.verify import made_up_images
from detector.inference.onnx_engine import as_input, make_feed, open_session
from detector.media.images import read_image
from detector.ops.boxes import iou
from tests.deploy.converter_rules import refused_by_rknn, refused_by_tensorrt
from tests.deploy.eight_bits import rounded_to_8_bits
from tests.support import MINI, ROOT, all_anchors_of, liven, network, run, save
from tools.clients import run_client
from tools.runtimes import RUNTIMES, Scorer, as_rows, export_layouts


@pytest.fixture(scope="module")
def files(learnt, tmp_path_factory):
    return export_layouts(learnt.weights, tmp_path_factory.mktemp("layouts"))


@pytest.fixture(scope="module")
def scorer(learnt):
    return Scorer(learnt.data, (128, 128))


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_outputs_are_what_the_docs_say(dynamic):
    model = liven(network(MINI, {"p3": "se"}))
    weights = save(model, Path("w.safetensors"))
    images = made_up_images(2, (96, 160)) if dynamic else made_up_images(1, (64, 64))
    x0, y0, x1, y1, *scores = all_anchors_of(model, torch.from_numpy(as_input(images))).numpy().transpose(2, 0, 1)
    height, width = images.shape[1:3]
    wanted = {
        "yolov8": {"output0": [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0, *scores]},
        "split": {"boxes": [x0.clip(0), y0.clip(0), x1.clip(max=width), y1.clip(max=height)], "scores": scores},
    }
    for layout, outputs in wanted.items():
        session = open_session(detector.export(weights=weights, layout=layout, dynamic=dynamic).file)
        assert [value.name for value in session.get_outputs()] == list(outputs)
        for found, rows in zip(session.run(None, make_feed(session, images)), outputs.values(), strict=True):
            np.testing.assert_allclose(found, np.stack(rows, axis=1), rtol=1e-3, atol=1e-3 * found.max())
    assert sorted(path.name for path in Path().glob("*.onnx")) == ["w-split.onnx", "w.onnx"]


@pytest.mark.parametrize("rect", [True, False])
@pytest.mark.parametrize("layout", ["yolov8", "split", "raw"])
def test_predict_gives_the_same_detections_from_each_layout(learnt, files, layout, rect):
    image = read_image(learnt.data / "valid/0002.png")[:140]
    found, wanted = (detector.load(files[name], rect=rect).predict(image)[0] for name in (layout, "detections"))
    assert len(wanted.boxes)
    np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-4)
    np.testing.assert_allclose(found.boxes, wanted.boxes, atol=1 if layout == "split" else 0.02)  # it votes clipped


def test_a_split_file_with_a_frame_memory_carries_it_from_frame_to_frame():
    weights = save(liven(network(MINI, {"p4": "temporal"})), Path("w.safetensors"))
    file = detector.export(weights=weights, layout="split").file
    frames = list(made_up_images(3, (64, 64)))
    found, wanted = (list(detector.load(model).stream(frames, conf=0))[-1] for model in (file, weights))
    alone = detector.load(file).predict(frames[-1], conf=0)[0]
    np.testing.assert_allclose(found.scores, wanted.scores, rtol=1e-3)
    assert not np.allclose(found.scores, alone.scores, rtol=1e-3, atol=0)


@pytest.mark.parametrize(
    ("name", "layout"),
    [(name, layout) for name in ("opencv", "openvino", "ultralytics") for layout in RUNTIMES[name].layouts],
)
def test_other_runtimes_score_as_we_do(files, scorer, monkeypatch, name, layout):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)
    result = scorer.compare(RUNTIMES[name], files[layout], run_client(name, files[layout], scorer.images))
    assert result.our_ap > 0.3
    assert result.found > 0.95
    # OpenVINO picks bf16 on newer processors, and one box is a third of a point in so small a set.
    assert result.ap == pytest.approx(result.our_ap, abs=0.015 if name == "openvino" else 0.002)


@pytest.mark.parametrize(("layout", "advice"), [("raw", "without --raw"), ("split", "--layout yolov8")])
def test_ultralytics_client_refuses_what_it_would_misread(files, scorer, layout, advice):
    with pytest.raises(ValueError, match=advice):
        run_client("ultralytics", files[layout], scorer.images[:1])


def test_the_opencv_example(learnt, files):
    image = learnt.data / "valid/0002.png"
    printed = run([sys.executable, ROOT / "docs/example_opencv.py", files["yolov8"], image, 128, 0.5]).stdout
    rows = np.array([line.split("\t") for line in printed.splitlines()], float)
    ours = detector.load(learnt.onnx, rect=False).predict(image, 0.5)[0]
    assert len(rows)
    np.testing.assert_array_equal(rows[:, 0], ours.class_ids)
    assert iou(rows[:, 2:], ours.boxes).diagonal().min() > 0.8  # ours are voted on


def test_tensorrt_takes_every_layout_and_rknn_all_but_the_default(files):
    for layout, file in files.items():
        model = onnx.load(file)
        assert refused_by_tensorrt(model) == set()
        assert refused_by_rknn(model) == (
            {"GatherND", "NonMaxSuppression", "TopK"} if layout == "detections" else set()
        )


def test_tensorrt_takes_a_dynamic_file_of_bytes_with_many_rows():
    weights = save(liven(network(MINI, {"p3": "se"})), Path("w.safetensors"))
    file = detector.export(weights=weights, dynamic=True, nms=True, uint8=True, max_det=500).file
    assert refused_by_tensorrt(onnx.load(file)) == set()


def test_only_a_split_file_keeps_its_scores_in_8_bits(files, scorer):
    rows = {}
    for layout in ("split", "yolov8"):
        rounded = Path(f"{layout}.onnx").absolute()
        onnx.save(rounded_to_8_bits(onnx.load(files[layout])), rounded)
        rows[layout] = as_rows(rounded, scorer.our_outputs(rounded))
    exact = as_rows(files["split"], scorer.our_outputs(files["split"]))
    assert scorer.ap(rows["split"]) == pytest.approx(scorer.ap(exact), abs=0.02)
    assert rows["split"][0][0, 4] == pytest.approx(exact[0][0, 4], abs=0.02)
    assert len(np.unique(rows["yolov8"][0][:, 4])) <= 3


@pytest.mark.parametrize("activation", ["silu", "relu"])
def test_equalising_uneven_channels_keeps_the_outputs_and_saves_them_in_8_bits(activation):
    Path("model.yaml").write_text(f"base: {MINI}\nactivation: {activation}")
    model = liven(network("model.yaml"))
    first, second = (next(model.named_nodes[name].block.children()) for name in ("stem", "down"))
    with torch.no_grad():  # as in YOLOX-Nano, one channel is a hundred times the size of the others
        first.norm.weight[0] *= 100
        first.norm.bias[0] *= 100
        second.conv.weight[:, 0] /= 100
    body, _ = onnx_graph.trace_body(model, (64, 64), True, False)
    even = equalised(body, (64, 64))
    error = OutputError(body, made_up_images(8, (64, 64))[4:])
    assert error.of(even) < 1e-7
    assert error.of(rounded_to_8_bits(even)) < error.of(rounded_to_8_bits(body)) / 2
